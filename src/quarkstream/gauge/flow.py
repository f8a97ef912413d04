"""The gradient flow, and the scales t0 and w0 that it defines."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, isclose

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.devices import Program
from quarkstream.errors import InputError
from quarkstream.gauge.clover_density import Meter, Readings
from quarkstream.gauge.descent import LARGEST_LOOP, Memory, plaquette_step, symanzik_step
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.links import Links, check_gauge, join, split
from quarkstream.gauge.plaquettes import empty_plaquettes
from quarkstream.gauge.su3 import ALGEBRA, squarings_for
from quarkstream.lattice import GaugeField, blas

# Lüscher's third-order scheme (arXiv:1006.4518): each exponent is `weight` forces plus `keep` times the last one.
_STAGES = ((1 / 4, 0.0), (8 / 9, -17 / 9), (3 / 4, -1.0))
_LARGEST_EXPONENT = 3 / 4 + 8 / 9 + 17 / 36
# For each action, the summed weights of a link's loops, and the step past which the shortest waves grow.
_ACTIONS = {"wilson": (6, 0.15), "symanzik": (11.5, 0.11)}
_MOST_STEPS = 10**6
_STEPS_QUEUED = 8
_REFERENCE = 0.3


@dataclass(frozen=True, kw_only=True)
class Flow(Readings):
    """The flowed field, and `energy`, its two parts and `charge` at each `time` from 0, in lattice units.

    On an open field, E is the mean over the central time slices. The arrays by slice have axes [flow time, t], and
    are None unless they were measured: E is a slice's mean, from clovers or from plaquettes, and Q its sum.
    """

    U: GaugeField
    time: np.ndarray

    @property
    def t0(self) -> float | None:
        """The time at which t² E = 0.3, or None if the flow ended sooner."""
        return self._scales[0]

    @property
    def w0(self) -> float | None:
        """The root of the time at which t d(t² E)/dt = 0.3, or None if the flow ended sooner."""
        return self._scales[1]

    @cached_property
    def _scales(self) -> tuple[float | None, float | None]:
        return flow_scales(self.time, self.energy)


def flow_scales(time: np.ndarray, energy: np.ndarray) -> tuple[float | None, float | None]:
    """t0 and w0 from E(t), which may be an ensemble's mean. A scale that is not reached is None."""
    from scipy.interpolate import CubicSpline

    time, energy = np.asarray(time), np.asarray(energy)
    if time.ndim != 1 or time.shape != energy.shape or not np.isfinite(energy).all() or not (np.diff(time) > 0).all():
        raise InputError("flow_scales needs rising times, and a finite energy for each")
    if len(time) < 2:
        return None, None
    curve = CubicSpline(time, time**2 * energy)
    slope = CubicSpline(time, time * curve(time, 1))
    t0, w0_squared = (spline.solve(_REFERENCE, extrapolate=False) for spline in (curve, slope))
    return float(t0[0]) if len(t0) else None, float(np.sqrt(w0_squared[0])) if len(w0_squared) else None


def flow_times(step: float, until: float, action: str) -> np.ndarray:
    """0, step, 2 step and so on. The last step is shortened to end at `until`."""
    if action not in _ACTIONS:
        raise InputError(f"action must be {' or '.join(_ACTIONS)}, not {action!r}")
    step, until = real_number("step", step, 1e-9), real_number("until", until)
    if step > (limit := _ACTIONS[action][1]):
        raise InputError(f"step must be at most {limit} for the {action} flow to be stable, not {step:g}")
    if until > _MOST_STEPS * step:
        raise InputError(f"until {until:g} with step {step:g} is more than {_MOST_STEPS:,} steps")
    return np.append(np.round(step * np.arange(ceil(until / step - 1e-9)), 15), until)


def gradient_flow(
    U: GaugeField,
    step: float,
    until: float,
    action: str = "wilson",
    measure_every: int = 1,
    *,
    by_slice: bool = False,
    margin: int | None = None,
) -> Flow:
    """Integrate the "wilson" or "symanzik" flow. E and Q are measured at both ends and every so many steps.

    They are also given for each time slice if the field is open, or with `by_slice`. On an open field, E, t0 and w0
    leave out `margin` slices at each end: by default a quarter of all.
    """
    times, measure_every = flow_times(step, until, action), whole_number("measure_every", measure_every, 1)
    check_gauge(U, 186, "the gradient flow")
    step = float(step)
    squarings = squarings_for(step * _LARGEST_EXPONENT * _ACTIONS[action][0] * LARGEST_LOOP)
    last = len(times) - 1
    measured = [*range(0, last, measure_every), last]
    meter = Meter(U.boundary, len(measured), by_slice, margin)
    flowing = _Flowing(U, action, squarings, meter)
    rest = float(times[-1] - times[last - 1])
    last_step = step if isclose(rest, step, rel_tol=1e-12) else rest  # another length needs another recording
    for done in range(last):
        measures = done % measure_every == 0
        flowing.step(step if done + 1 < last else last_step, measures)
        if measures:
            meter.read()
        if done % _STEPS_QUEUED == 0:
            U.device.synchronize()  # so that progress is true and Ctrl-C is prompt
        progress.report("gradient flow", (done + 1) / last)
    meter.measure(links := flowing.links, flowing.plaquettes)
    meter.read()
    del flowing  # frees its memory for the result
    return Flow(U=join(U.like(), links), time=times[measured], **vars(meter.readings()))


class _Flowing:
    """The links as they flow, and the room to do it in."""

    def __init__(self, U: GaugeField, action: str, squarings: int, meter: Meter) -> None:
        self.device, self.action, self.squarings, self.meter = U.device, action, squarings, meter
        self.links, self.spare = split(U), Links(U.lattice, U.precision)
        self.memory, self.plaquettes = Links(U.lattice, U.precision, ALGEBRA), empty_plaquettes(U)
        self._programs: dict[tuple[Links, float, bool], Program] = {}
        for field in self.memory if action == "symanzik" else ():
            blas.clear(field)

    def step(self, length: float, measures: bool) -> None:
        """If asked, it measures the field from which it starts. Small lattices outrun Python, so steps are replayed."""
        key = (self.links, length, measures)
        if key not in self._programs:
            with self.device.record() as self._programs[key]:
                self._stages(length, measures)
        self._programs[key]()
        self.links, self.spare = self.spare, self.links

    def _stages(self, length: float, measures: bool) -> None:
        """From `links` to `spare`."""
        if measures and self.action == "symanzik":
            self.meter.measure(self.links, self.plaquettes)
        old, new = self.links, self.spare
        for stage, (weight, keep) in enumerate(_STAGES):
            move = (self.meter.boundary, weight * length, self.squarings)
            if self.action == "symanzik":
                symanzik_step(new, old, *move, self.memory, keep)
            else:
                memory = Memory(self.memory if stage > 0 else None, keep, self.memory if stage < 2 else None)
                meter = self.meter if measures and stage == 0 else None
                plaquette_step(ALL_DIRECTIONS, new, old, self.plaquettes, *move, memory, meter)
            old, new = new, old
