"""Chooses the plan during thermalisation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isfinite
from statistics import median

from quarkstream import progress
from quarkstream.hmc import model
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.ordinary import on_an_ordinary_field
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.plan import Plan
from quarkstream.hmc.probing import Probe, probe
from quarkstream.hmc.splitting import best_splitting

# Terms are probed after these numbers of trajectories, and an automatic thermalisation ends at one of them.
STAGES = (0, 4, 10, 20, 40, 60, 90, 120, 160, 220, 300, 400, 550, 750, 1000)
_TRIAL = 20  # trajectories in which the last choice of levels is tried, if there are enough
_SAMPLES, _KEPT = 40, 6  # of dH: at most, and from before the latest probes
_MARGIN = 0.85  # on the spread: a few dozen trajectories tell it only so well
_LARGEST_DH = 6.0  # any more is as surely rejected
_PRIOR = (0.8,)  # the mean size of a unit Gaussian: the model as it stands
_MEAN_TO_MEDIAN = 1.18  # of that size


@dataclass(frozen=True)
class Tuner:
    """What has been learnt so far.

    The model's `probes` are those `measured` at the latest stage, less any near-zero mode. `ratios` are those of |dH|
    to its spread, in the latest trajectories.
    """

    length: float
    acceptance: float
    probes: tuple[Probe, ...] = ()
    ratios: tuple[float, ...] = ()
    measured: tuple[Probe, ...] = ()

    @property
    def allowed(self) -> float:
        """A short history is filled up with ordinary trajectories, or one spike would pass for a high rate of them."""
        ratios = self.ratios + _PRIOR * max(3 - len(self.ratios), 0)
        ordinary = (_MEAN_TO_MEDIAN * median(ratios),) * max(_TRIAL - len(ratios), 0)
        return _MARGIN * model.allowed_spread(ratios + ordinary, self.acceptance)

    def is_due(self, done: int, thermalisation: int | None) -> bool:
        room = thermalisation is None or done <= thermalisation - min(_TRIAL, thermalisation / 2)
        return not self.probes or (done in STAGES and room)

    def probed(self, dynamics: Dynamics, draws: Draws, quenched: bool = False) -> tuple[Tuner, Plan]:
        """Each quark is split in turn, given those before it."""
        measured, chosen, allowed = [probe(dynamics, dynamics.gauge, draws)], {}, self.allowed

        def merit(more: list[Probe]) -> float:
            every = on_an_ordinary_field([*measured, *more], self.measured)
            return model.merit(model.best_levels(every, self.length, allowed), every, self.length, allowed)

        for done, (name, flavours) in enumerate(() if quenched else dynamics.quarks.items()):
            progress.report("tuning", done / len(dynamics.quarks))
            chosen[name], own = best_splitting(dynamics, flavours, draws, merit)
            measured += own
        progress.report("tuning", 1)
        probes = on_an_ordinary_field(measured, self.measured)
        plan = Plan(model.best_levels(probes, self.length, allowed), chosen)
        return replace(self, probes=probes, ratios=self.ratios[-_KEPT:], measured=tuple(measured)), plan

    def after(self, plan: Plan, delta_h: float, done: int) -> Tuner:
        """Early trajectories are far from equilibrium, and soon forgotten."""
        size = min(abs(delta_h), _LARGEST_DH) if isfinite(delta_h) else _LARGEST_DH
        ratio = size / max(model.spread(plan.levels, self.probes, self.length), 1e-300)
        return replace(self, ratios=(*self.ratios, ratio)[-min(max(done // 2, 4), _SAMPLES) :])

    def steps(self, plan: Plan) -> Plan:
        """The same levels, with the steps that the latest trajectories call for."""
        return replace(plan, levels=model.fewest_steps(plan.levels, self.probes, self.length, self.allowed))
