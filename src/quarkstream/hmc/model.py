"""The spread of dH and the cost of a trajectory, from probes of its terms, and the levels that cost least.

To first order in a term, an integrator is a quadrature rule for dS/dτ = F·P along the trajectory. P is a unit Gaussian,
so the spread of F·P is |F|, and each further derivative brings a factor of the rate at which F changes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import sqrt
from typing import NamedTuple

import numpy as np

from quarkstream.hmc.plan import Level
from quarkstream.hmc.probing import Probe
from quarkstream.hmc.schemes import SCHEMES, SchemeName
from quarkstream.hmc.terms import GAUGE

Levels = tuple[Level, ...]
_DETOUR_COST = 0.6  # in forces: its solves are rough, and give the next ones a good guess
_DRIFT_COST = 0.5  # in gauge forces
_SCHEMES: tuple[SchemeName, ...] = ("force-gradient", "omf4", "omf2")
_MOST_STEPS = 2000


class _Law(NamedTuple):
    """The error of a step h is `size` h^order ω^(order - 1) |F|, and more once h ω nears `reach`."""

    size: float
    reach: float

    def error(self, amplitude: float, turn: float) -> float:
        return self.size * amplitude * (1 + (turn / self.reach) ** 4)


# Fitted to runs with the Wilson and Iwasaki actions, and with clover quarks in several splittings. A quark force holds
# long loops, and so more overtones than its rate shows.
_GAUGE_LAWS = {"omf2": _Law(0.013, 1.5), "omf4": _Law(7e-5, 0.9), "force-gradient": _Law(2.9e-3, 1.35)}
_QUARK_LAWS = {"omf2": _Law(0.013, 1.0), "omf4": _Law(5.6e-4, 0.7), "force-gradient": _Law(5e-3, 0.55)}
_STIFF_LAWS = {"omf2": _Law(0.013, 1.5), "omf4": _Law(3e-4, 1.5), "force-gradient": _Law(4e-3, 2.2)}


def _variance(probe: Probe, scheme: SchemeName, h: float) -> float:
    order, turn = SCHEMES[scheme].order, h * probe.rate
    smooth = probe.force * h * turn ** (order - 1)
    if probe.name == GAUGE:
        return _GAUGE_LAWS[scheme].error(smooth, turn) ** 2
    # Low modes of a light quark are a few stiff springs, which the rate of the whole force hides.
    stiff = probe.stiffness * h**4 / (h * probe.frequency or 1) ** (4 - order)
    return _QUARK_LAWS[scheme].error(smooth, turn) ** 2 + _STIFF_LAWS[scheme].error(stiff, h * probe.frequency) ** 2


def spread(levels: Levels, probes: Sequence[Probe], length: float) -> float:
    """The standard deviation of dH, but for a factor that the run measures."""
    by_name, variance, time = {probe.name: probe for probe in probes}, 0.0, length
    for level in levels:
        h = time / level.steps
        variance += sum(_variance(by_name[name], level.scheme, h) for name in level.terms)
        time = h * max(SCHEMES[level.scheme].drifts)
    return sqrt(variance)


def cost(levels: Levels, probes: Sequence[Probe]) -> float:
    by_name, total, drifts = {probe.name: probe for probe in probes}, 0.0, 1
    for level in levels:
        scheme, own = SCHEMES[level.scheme], [by_name[name] for name in level.terms]
        steps = drifts * level.steps
        drifts, detours = steps * len(scheme.drifts), steps * bool(scheme.detour)
        force, shared = sum(probe.cost for probe in own), max(probe.shared_cost for probe in own)
        if GAUGE in level.terms:
            total += (drifts + detours * 1.5) * force * (1 + _DRIFT_COST)
        else:
            total += (drifts + 1) * (force + shared) + detours * (force * _DETOUR_COST + shared)
    return total


def arrangements(probes: Sequence[Probe]) -> Iterator[Levels]:
    """The gauge force is innermost. The quarks have one level or two, and what is dear but mild goes outside."""
    quarks = [probe for probe in probes if probe.name != GAUGE]
    quarks.sort(key=lambda probe: _variance(probe, "force-gradient", 0.1) / max(probe.cost, 1))
    names = tuple(probe.name for probe in quarks)
    for cut in range(max(len(names), 1)):
        groups = [group for group in (names[:cut], names[cut:], (GAUGE,)) if group]
        for schemes in product(_SCHEMES, repeat=len(groups)):
            yield tuple(Level(group, 1, scheme) for group, scheme in zip(groups, schemes))


def fewest_steps(levels: Levels, probes: Sequence[Probe], length: float, allowed: float) -> Levels:
    """The steps of these levels that cost least, with a spread of at most `allowed`."""

    def with_steps(steps: Sequence[int]) -> Levels:
        return tuple(replace(level, steps=count) for level, count in zip(levels, steps))

    found = []
    for inner in product((1, 2, 3), repeat=len(levels) - 1):
        low, high = 0, _MOST_STEPS
        while high - low > 1:
            middle = min(2 * low + 4, (low + high) // 2)
            fits = spread(with_steps((middle, *inner)), probes, length) <= allowed
            low, high = (low, middle) if fits else (middle, high)
        found.append(with_steps((high, *inner)))
    return min(found, key=lambda levels: cost(levels, probes))


def merit(levels: Levels, probes: Sequence[Probe], length: float, allowed: float) -> float:
    """The cost, less what could be saved if steps came in fractions. Less is better."""
    return float(cost(levels, probes) * max(spread(levels, probes, length) / allowed, 0.01) ** (1 / 8))


def best_levels(probes: Sequence[Probe], length: float, allowed: float) -> Levels:
    tried = (fewest_steps(levels, probes, length, allowed) for levels in arrangements(probes))
    return min(tried, key=lambda levels: merit(levels, probes, length, allowed))


def allowed_spread(ratios: Sequence[float], acceptance: float) -> float:
    """The model's spread that gives this acceptance, where trajectories had these `ratios` of |dH| to it.

    In equilibrium the acceptance is the mean of 2 / (1 + exp |dH|), which rare spikes cannot upset.
    """
    low, high = 1e-12, 1e12
    for _ in range(50):
        middle = sqrt(low * high)
        accepted = np.mean(1 - np.tanh(np.asarray(ratios) * middle / 2))
        low, high = (middle, high) if accepted > acceptance else (low, middle)
    return low
