"""Discounts the luck of one probed field, which shows in the lightest rung of a ladder.

A near-zero mode is gone within a trajectory, and a rejection now and then costs less than steps that resolve it. A
field with no low mode at all misleads too: the long steps that suit it would make spikes in dH on the next.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from quarkstream.hmc.probing import Probe

_MOST_EXCESS = {"force": 1.0, "rate": 2.5, "frequency": 2.5, "stiffness": 10.0}  # factors, over the next rung


def on_an_ordinary_field(probes: Sequence[Probe], earlier: Sequence[Probe]) -> tuple[Probe, ...]:
    """A lightest rung differs from the next only as far as the `earlier` probes, of another field, agree."""
    before, tamed = _lowest_rungs(earlier), {}
    for name, rungs in _lowest_rungs(probes).items():
        values = {}
        for quantity, most in _MOST_EXCESS.items():
            own, beside = (getattr(rung, quantity) for rung in rungs)
            was, was_beside = (getattr(rung, quantity) for rung in before.get(name, rungs))
            values[quantity] = min(median([own, beside, beside * was / (was_beside or 1)]), most * beside)
        tamed[name] = replace(rungs[0], **values)
    return tuple(tamed.get(one.name, one) for one in probes)


def _lowest_rungs(probes: Sequence[Probe]) -> dict[str, tuple[Probe, Probe]]:
    return {one.name: (one, after) for one, after in pairwise(probes) if after.name.endswith(".1")}
