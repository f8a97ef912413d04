"""Plans a launch: whole, for running or exporting it, or a sample of its steps, for predicting its time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow import Machine, Run
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.simulated.blocks import Domain, Shape
from quarkstream.devices.simulated.operands import host_reason, tiled
from quarkstream.devices.simulated.pipeline import Pipeline
from quarkstream.devices.simulated.schedule import Schedule
from quarkstream.devices.simulated.search import ranked_shapes, room_for_a_buffer
from quarkstream.errors import InputError
from quarkstream.kernel.trace import Trace

_SAMPLE_TRANSFERS = 60_000  # a prediction simulates about this many, and a launch of twice as many in whole
_LEAST_STEPS = 4
_FINALISTS = 4
MAX_TRANSFERS = 4_000_000
_BYTES_PER_TRANSFER = 1500  # of the host's memory, with its regions and checks
_TOO_LARGE = "needs more than half a scratchpad for one site"


class Untileable(InputError):
    """The cores cannot run this kernel."""

    def __init__(self, trace: Trace, machine: Machine, reason: str) -> None:
        super().__init__(f"{machine.name} cannot tile the kernel {trace.name}: it {reason}")
        self.reason = reason


class Prediction(NamedTuple):
    """A launch's cycles and bytes of main memory, from `run`, which simulated `simulated_steps` of its `steps`."""

    cycles: float
    bytes_read: float
    bytes_written: float
    shape: Shape
    steps: int
    simulated_steps: int
    run: Run


def sites_held(buffer: Buffer) -> range:
    """An array that is read at computed indices, such as a halo, may hold more than its `sites`."""
    stored = buffer.data.size // (buffer.element.components * buffer.columns)
    return range(buffer.sites.start, buffer.sites.start + max(buffer.sites.count, stored))


def parity_of(sites: Sites) -> int | None:
    """Also of the interior or the boundary of a split lattice."""
    return getattr(getattr(sites, "whole", sites), "parity", None)


class Planner:
    def __init__(
        self,
        machine: Machine,
        trace: Trace,
        sites: Sites,
        held: Sequence[range],
        groups: int | None = None,
        addresses: Sequence[np.ndarray] = (),
    ) -> None:
        """Without the `addresses` of its gathers, a kernel that has some may be the host's work."""
        self._machine, self._trace, self._held, chip = machine, trace, held, machine.chip
        if reason := host_reason(trace, chip, parity_of(sites) is not None, bool(addresses)):
            raise Untileable(trace, machine, reason)
        self._kernel, self._domain = (
            tiled(trace, bool(addresses)),
            Domain(sites, groups or chip.cores.groups, chip.group_size, addresses),
        )
        if sum(self._kernel.site_bytes(s) * len(held[s]) for s in self._kernel.lookups) > room_for_a_buffer(chip) / 2:
            raise Untileable(trace, machine, "reads a large array at computed places")
        self._candidates = ranked_shapes(self._kernel, self._domain, held, chip)
        if not self._candidates:
            raise Untileable(trace, machine, _TOO_LARGE)

    def _plan(self, sample: bool) -> Schedule:
        """Blocks at the lattice's edges may need more room than the one that the search tried."""
        for shape in self._shapes():
            steps, transfers = self._steps(shape), len(self._schedule(shape, 1).transfers)
            if sample and steps * transfers > 2 * _SAMPLE_TRANSFERS:
                steps = max(_SAMPLE_TRANSFERS // transfers, _LEAST_STEPS)
            if steps * transfers > MAX_TRANSFERS:
                raise InputError(
                    f"simulating {self._trace.name} on {self._domain.sites.count:,} sites takes about "
                    f"{steps * transfers:,} transfers, and the limit is {MAX_TRANSFERS:,}: use a smaller lattice"
                )
            self._domain.sites.device.require(_BYTES_PER_TRANSFER * steps * transfers, f"simulating {self._trace.name}")
            schedule = self._schedule(shape, steps)
            if schedule.buffer_bytes <= room_for_a_buffer(self._machine.chip):
                return schedule
        raise Untileable(self._trace, self._machine, _TOO_LARGE)

    def _shapes(self) -> list[Shape]:
        """Fastest first. Estimates are poor for a stencil of few steps, so its finalists are timed in the simulator."""
        shapes, times = self._candidates, {}
        if self._trace.displacements and self._steps(shapes[0]) <= _LEAST_STEPS:
            transfers = len(self._schedule(shapes[0], 1).transfers) * self._steps(shapes[0])
            finalists = shapes[: min(_SAMPLE_TRANSFERS // transfers, _FINALISTS)]
            for shape in finalists if len(finalists) > 1 else ():
                schedule = self._schedule(shape, 2 * _LEAST_STEPS)
                is_whole = schedule.size.sum() == self._domain.sites.count
                if is_whole and schedule.buffer_bytes <= room_for_a_buffer(self._machine.chip):
                    times[shape] = Pipeline(self._machine, schedule).program.time().cycles
        return sorted(shapes, key=lambda shape: times.get(shape, np.inf))

    def _steps(self, shape: Shape) -> int:
        return len(self._domain.corners(shape)[0])

    def _schedule(self, shape: Shape, steps: int) -> Schedule:
        """If there are more than `steps`, a random sample: evenly spaced blocks can all lie on an edge."""
        corners = [
            own[np.sort(np.random.default_rng(group).permutation(len(own))[:steps])]
            for group, own in enumerate(self._domain.corners(shape))
        ]
        return Schedule(self._kernel, self._domain, self._held, shape, self._domain.blocks(shape, corners))

    def schedule(self) -> Schedule:
        return self._plan(sample=False)

    def predict(self, whole: bool = False) -> Prediction:
        """Time the launch without values. Unless `whole`, a long one is extrapolated from a sample of its steps.

        The work of the busiest kind of engine grows with the sites of the group that has most. Its idle time grows as
        it does from half the sample to all of it, which leaves out the filling and draining of the pipeline.
        """
        schedule = self._plan(sample=not whole)
        run, shape = Pipeline(self._machine, schedule).program.time(), schedule.shape
        steps, simulated = self._steps(shape), int(schedule.step.max()) + 1
        cycles, scale = run.cycles, self._domain.sites.count / int(schedule.size.sum())
        if simulated < steps:
            half = Pipeline(self._machine, self._schedule(shape, simulated // 2)).program.time()
            busiest = max(run.use, key=run.use.__getitem__)
            idle, half_idle = (each.cycles - each.busy(busiest).max() for each in (run, half))
            idle += max(idle - half_idle, 0) / (simulated - simulated // 2) * (steps - simulated)
            longest_over_mean = steps / np.mean(list(map(len, self._domain.corners(shape))))
            cycles = float(run.busy(busiest).mean() * scale * longest_over_mean + idle)
        return Prediction(cycles, run.bytes_read * scale, run.bytes_written * scale, shape, steps, simulated, run)
