"""The Markov chain of hybrid Monte Carlo."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import exp, fsum, inf, isfinite
from typing import NamedTuple

from numpy.linalg import LinAlgError

from quarkstream.arguments import real_number, require_type, whole_number
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.gauge import GaugeAction, plaquette
from quarkstream.gauge.links import check_gauge
from quarkstream.hmc.cold_start import roughened
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.plan import Plan
from quarkstream.hmc.quarks import SeaQuark
from quarkstream.hmc.settling import flowed_energy, has_settled, repeats
from quarkstream.hmc.tuner import Tuner
from quarkstream.lattice import GaugeField

# In equilibrium dH < -30 has a probability below 1e-13. Refusing both signs alike keeps detailed balance.
HUGE_DH = 30.0
_HUGE_DH_PER_SITE = 0.01  # out of equilibrium, dH grows with the volume
_WARM_UP = 10  # trajectories with no accept step, at most
_UNIT_PLAQUETTE = 0.999
_RETRIES = 4
_MOST_REJECTIONS, _MOST_HUGE = 100, 10  # in a row


@dataclass(frozen=True)
class Trajectory:
    """`number` counts from 1 in thermalisation, and again after it. `plaquette` is that after the accept step.

    `forces` are root-mean-square for a link, and `iterations` those of all solves, by term.
    """

    number: int
    thermalising: bool
    plaquette: float
    delta_h: float
    accepted: bool
    seconds: float
    forces: dict[str, float] = field(default_factory=dict)
    iterations: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class Reversibility(NamedTuple):
    """What is left after a trajectory there and back: of H, and of a link in the root-mean-square norm."""

    delta_h: float
    links: float


@dataclass(frozen=True)
class State:
    """With the field, all that the rest of the chain depends on. `tuner` is dropped when the plan is frozen."""

    done: int = 0  # trajectories, with those of thermalisation
    thermalised_after: int | None = None
    plan: Plan | None = None
    tuner: Tuner | None = None
    plaquettes: tuple[float, ...] = ()  # these two during an automatic thermalisation
    flowed_energies: tuple[float, ...] = ()
    rejections: int = 0  # in a row
    huge: int = 0


class HMC:
    """A chain from the field U, whose boundary it keeps. `step` makes a trajectory, and `U` is the latest field.

    The first `thermalisation` trajectories tune the `plan` for this `acceptance`, unless one is given. By default they
    are long ones, and go on until the field has settled. `length` is in openQCD's units.
    """

    def __init__(
        self,
        U: GaugeField,
        gauge: GaugeAction,
        quarks: Mapping[str, SeaQuark] | None = None,
        *,
        seed: int,
        length: float = 1.0,
        thermalisation: int | None = None,
        acceptance: float = 0.85,
        plan: Plan | None = None,
    ) -> None:
        check_gauge(U, 400, "HMC")
        require_type(gauge, GaugeAction, "HMC")
        self.U, self.seed = U, whole_number("seed", seed, 0, 2**64 - 1)
        self.length = real_number("length", length, 1e-6, 100)
        self.thermalisation = None if thermalisation is None else whole_number("thermalisation", thermalisation)
        self.dynamics = Dynamics(U, gauge, quarks or {})
        tuner = Tuner(self.length, real_number("acceptance", acceptance, 0.3, 0.999))
        self.state = State(0, 0 if thermalisation == 0 else None, plan, None if plan else tuner)
        self._watched: Plan | None = None  # the plan whose ranges are known to hold the spectra
        if plan is not None:
            require_type(plan, Plan, "HMC")
            self.dynamics.follow(plan, self.length)

    @property
    def plan(self) -> Plan | None:
        return self.state.plan

    @property
    def is_thermalised(self) -> bool:
        return self.state.thermalised_after is not None

    @property
    def trajectories(self) -> int:
        """How many have been made since thermalisation."""
        before = self.state.thermalised_after
        return 0 if before is None else self.state.done - before

    def thermalise(self) -> list[Trajectory]:
        return [self.step() for _ in iter(lambda: self.is_thermalised, True)]

    def run(self, trajectories: int) -> Iterator[Trajectory]:
        """Thermalise if that is still to do, and then make so many trajectories."""
        trajectories = whole_number("trajectories", trajectories)
        self.thermalise()
        return (self.step() for _ in range(trajectories))

    def step(self) -> Trajectory:
        """If this raises, the chain is as it was."""
        started, state, thermalising = time.perf_counter(), self.state, not self.is_thermalised
        draws = Draws(self.seed, state.done)
        notes: list[str] = []
        U, plan, tuner = self._prepared(draws)
        limit = max(HUGE_DH, _HUGE_DH_PER_SITE * U.lattice.volume * thermalising)
        for term in self.dynamics.terms:
            term.iterations = 0
        for retry in range(_RETRIES + 1):
            delta_h, plan = self._evolve(U, plan, draws, notes, limit)
            if abs(delta_h) < limit or not (thermalising and tuner) or retry == _RETRIES:
                break
            notes.append(f"dH was {delta_h:.3g}, so the trajectory was made again in smaller steps")
            tuner, plan = tuner.after(plan, delta_h, state.done), _finer(plan)
        is_sane = abs(delta_h) < limit
        warming_up = thermalising and state.done < min(_WARM_UP, (self.thermalisation or inf) / 3)
        accepted = is_sane and (warming_up or draws.uniform() < exp(-max(delta_h, 0)))
        rejections, huge = (state.rejections + 1) * (not accepted), (state.huge + 1) * (not is_sane)
        if huge >= _MOST_HUGE or rejections >= _MOST_REJECTIONS:
            raise ConvergenceError(
                f"{rejections} trajectories in a row were rejected, the last with dH = {delta_h:.3g}: "
                f"the field is not thermalised, or the integrator ({plan}) needs more steps"
            )
        U = self.dynamics.space.gauge_field() if accepted else U
        value = plaquette(U)
        state = replace(state, done=state.done + 1, plan=plan, tuner=None, rejections=rejections, huge=huge)
        if thermalising:
            if tuner and not warming_up:
                tuner = tuner.after(plan, delta_h, state.done)
                plan = tuner.steps(plan)
            state = self._settling(replace(state, plan=plan, tuner=tuner), U, value)
        self.U, self.state, self._watched = U, state, state.plan
        iterations = {term.name: term.iterations for term in self.dynamics.terms if term.solves}
        number, seconds = state.done if thermalising else self.trajectories, time.perf_counter() - started
        forces = self.dynamics.forces
        return Trajectory(number, thermalising, value, delta_h, accepted, seconds, forces, iterations, tuple(notes))

    def reversibility(self) -> Reversibility:
        """Integrate the next trajectory there and back. The chain is untouched."""
        dynamics, draws = self.dynamics, Draws(self.seed, self.state.done)
        dynamics.begin(self._prepared(draws)[0])
        start, before = dynamics.space.gauge_field(), dynamics.draw(draws)
        for _ in range(2):
            dynamics.integrate()
            dynamics.space.reverse()
            dynamics.forget()
        distance = (dynamics.space.gauge_field() - start).norm2()[0] / (4 * start.lattice.volume)
        return Reversibility(_difference(dynamics.energies(), before), float(distance**0.5))

    def _prepared(self, draws: Draws) -> tuple[GaugeField, Plan, Tuner | None]:
        """What the next trajectory starts from."""
        U, plan, tuner = self.U, self.state.plan, self.state.tuner
        if self.state.done == 0 and (tuner or not self.is_thermalised) and plaquette(U) > _UNIT_PLAQUETTE:
            U = roughened(self.dynamics, U, draws)
        self.dynamics.begin(U)
        if tuner and tuner.is_due(self.state.done, self.thermalisation):
            with self.dynamics.timing("tuning"):
                tuner, plan = tuner.probed(self.dynamics, draws)
        elif plan and plan != self._watched:
            plan = self.dynamics.covering(plan)[0]
        assert plan
        self.dynamics.follow(plan, self.length)
        return U, plan, tuner

    def _settling(self, state: State, U: GaugeField, value: float) -> State:
        """After a trajectory of thermalisation, which has led to U with this plaquette."""
        if self.thermalisation is None:
            plaquettes, energies = (*state.plaquettes, value), (*state.flowed_energies, flowed_energy(U))
            if not has_settled(plaquettes, energies):
                return replace(state, plaquettes=plaquettes, flowed_energies=energies)
        elif state.done < self.thermalisation:
            return state
        return replace(state, tuner=None, plaquettes=(), flowed_energies=(), thermalised_after=state.done)

    def _evolve(self, U: GaugeField, plan: Plan, draws: Draws, notes: list[str], limit: float) -> tuple[float, Plan]:
        """dH, and the plan with any wider ranges. Every try has the same random numbers, and so the same trajectory."""
        dynamics, failure = self.dynamics, None
        is_settling = self.thermalisation is None and not self.is_thermalised
        for _ in range(_RETRIES):
            dynamics.begin(U)
            dynamics.follow(_surer(plan) if failure else plan, self.length)
            try:
                before = dynamics.draw(draws)
                dynamics.integrate(repeats(self.length) if is_settling else 1)
                if abs(delta_h := _difference(dynamics.energies(), before)) >= limit:
                    return delta_h, plan
                wider, was_covered = dynamics.covering(plan)
            except (ConvergenceError, InputError, LinAlgError) as error:  # solvers refuse what is not finite
                U.lattice.ranks.recover(error)
                if dynamics.has_blown_up():
                    return inf, plan
                if failure:
                    raise ConvergenceError(
                        f"a solve failed twice in one trajectory, which was not kept: {error}"
                    ) from None
                failure = error
                notes.append(f"a solve failed, so the trajectory was made again with surer settings: {error}")
                continue
            notes += [
                f"the range of {name} is now {new.range}"
                for name, new in wider.quarks.items()
                if new != plan.quarks.get(name)
            ]
            plan = wider
            if was_covered:
                return delta_h, plan
        raise ConvergenceError("the spectrum of a single flavour keeps leaving its range: the quark is too light")


def _difference(after: list[float], before: list[float]) -> float:
    changes = [new - old for new, old in zip(after, before)]
    return fsum(changes) if all(map(isfinite, changes)) else inf


def _finer(plan: Plan) -> Plan:
    return replace(plan, levels=(replace(plan.levels[0], steps=2 * plan.levels[0].steps), *plan.levels[1:]))


def _surer(plan: Plan) -> Plan:
    return replace(plan, quarks={name: replace(own, multigrid=0) for name, own in plan.quarks.items()})
