"""Molecular dynamics: the terms of an action, and a trajectory through them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby

from quarkstream import progress
from quarkstream.errors import InputError
from quarkstream.gauge.action import GaugeAction
from quarkstream.hmc.phase_space import Draws, PhaseSpace, copy_all
from quarkstream.hmc.plan import Plan, Splitting
from quarkstream.hmc.quarks import Flavours, SeaQuark, flavours_of
from quarkstream.hmc.schemes import Kick, Move, moves
from quarkstream.hmc.terms import GAUGE, GaugeTerm, Term
from quarkstream.lattice import GaugeField

# The force that aims a detour counts that much less than one that kicks. A smaller slack softens the spikes in dH from
# a passing low mode, but costs as much time as it gains acceptance.
DETOUR_SLACK = 30.0
_MOST_MOVES = 10**6


class Dynamics:
    """It keeps account of the `seconds` of each part, and of the root-mean-square `forces` of the last trajectory."""

    def __init__(self, U: GaugeField, gauge: GaugeAction, quarks: Mapping[str, SeaQuark]) -> None:
        self.space = PhaseSpace(U)
        self.gauge = GaugeTerm(self.space, gauge)
        self.seconds: dict[str, float] = defaultdict(float)
        self.forces: dict[str, float] = {}
        self.quarks: dict[str, Flavours] = flavours_of(quarks, self.space, self.timing)
        self._levels: list[list[Term]] = []
        self._integrated: tuple[object, ...] = ()
        self._stretches: list[tuple[str, Callable[[], None]]] = []
        self._inner_seconds = 0.0

    @property
    def terms(self) -> list[Term]:
        """Those that the plan integrates."""
        return [term for level in self._levels for term in level]

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        """Time within another part is not counted for the outer one."""
        start, outer, self._inner_seconds = time.perf_counter(), self._inner_seconds, 0.0
        try:
            yield
            self.space.device.synchronize()
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[part] += elapsed - self._inner_seconds
            self._inner_seconds = outer + elapsed

    def follow(self, plan: Plan, length: float, quenched: bool = False) -> None:
        """Integrate by this plan from now on."""
        known: dict[str, Term] = {GAUGE: self.gauge}
        for name, flavours in () if quenched else self.quarks.items():
            known |= {term.name: term for term in flavours.split(plan.quarks.get(name, Splitting()))}
        listed = [name for level in plan.levels for name in level.terms]
        if sorted(listed) != sorted(known):
            raise InputError(
                f"the levels must hold each of {', '.join(known)} once, not {', '.join(listed) or 'nothing'}"
            )
        if strays := plan.quarks.keys() - self.quarks.keys():
            raise InputError(f"the integrator has settings for {', '.join(sorted(strays))}, but there is no such quark")
        self._levels = [[known[name] for name in level.terms] for level in plan.levels]
        if (wanted := (plan.levels, length, self.terms)) != self._integrated:
            self._integrated, self._stretches = wanted, list(self._prepare(plan, length))

    def begin(self, U: GaugeField) -> None:
        """Start from U, with nothing left of earlier solves. So a trajectory is the same after a restart."""
        self.space.load(U)
        self.space.time = 0.0
        self.forget()

    def forget(self) -> None:
        for sea in {flavours.sea: None for flavours in self.quarks.values()}:
            sea.forget()
        for flavours in self.quarks.values():
            flavours.forget()

    def covering(self, plan: Plan) -> tuple[Plan, bool]:
        """The plan with ranges that hold the spectra with room to spare, and whether its own held them at all."""
        quarks, held = dict(plan.quarks), True
        for name, flavours in self.quarks.items():
            if flavours.needs_range:
                with self.timing("spectral ranges"):
                    own = quarks.get(name, Splitting())
                    wider, holds = flavours.watch(own.range)
                    quarks[name], held = replace(own, range=wider), held and holds
        return replace(plan, quarks=quarks), held

    def has_blown_up(self) -> bool:
        """In equilibrium the kinetic energy is 16 for each site."""
        limit = 1000 * self.space.lattice.volume
        return not (self.space.kinetic_energy() < limit and sum(U.norm2()[0] for U in self.space.links) < limit)

    def draw(self, draws: Draws, name: str = "momenta") -> list[float]:
        """New momenta and pseudofermions. It returns `energies`."""
        with self.timing("random fields"):
            self.space.draw_momenta(draws, name)
            return [self.space.kinetic_energy(), *(term.draw(draws) for term in self.terms)]

    def energies(self) -> list[float]:
        with self.timing("action"):
            return [self.space.kinetic_energy(), *(term.action() for term in self.terms)]

    def integrate(self, repeats: int = 1) -> None:
        self.forces, stretches = {}, self._stretches * repeats
        for done, (part, stretch) in enumerate(stretches, 1):
            with self.timing(part):
                stretch()
            progress.report("trajectory", done / len(stretches))

    def _prepare(self, plan: Plan, length: float) -> Iterator[tuple[str, Callable[[], None]]]:
        """What lies between two kicks that solve is recorded, and equal stretches share their recording."""
        count = 1
        for level in plan.levels:
            if (count := count * level.steps * 2) > _MOST_MOVES:
                raise InputError(f"the levels take more than {_MOST_MOVES:,} steps a trajectory")
        sequence = moves([(level.scheme, level.steps) for level in plan.levels], length)
        for kick in sequence[: len(plan.levels)]:
            assert isinstance(kick, Kick)
            yield "quark links and gradients", partial(self._measured_kick, kick)
        recordings: dict[tuple[Move, ...], Callable[[], None]] = {}
        for recordable, group in groupby(sequence[len(plan.levels) :], self._is_recordable):
            stretch = tuple(group)
            if not recordable:
                yield "quark links and gradients", partial(self._make, stretch)
                continue
            if stretch not in recordings:
                with self.space.device.record() as program:
                    self._make(stretch)
                recordings[stretch] = partial(self._replay, program, sum(m for m in stretch if not isinstance(m, Kick)))
            yield "gauge force and drifts", recordings[stretch]

    def _is_recordable(self, move: Move) -> bool:
        return not isinstance(move, Kick) or all(term.sector.recordable for term in self._levels[move.level])

    def _replay(self, program: Callable[[], None], time: float) -> None:
        program()
        self.space.time += time
        self.space.version += 1

    def _make(self, stretch: Sequence[Move]) -> None:
        space = self.space
        for move in stretch:
            if not isinstance(move, Kick):
                space.drift(move)
            elif move.detour:
                space.set_momenta_aside()
                self.kick(self._levels[move.level], move.detour, DETOUR_SLACK)
                space.detour()
                self.kick(self._levels[move.level], move.step)
                space.end_detour()
            else:
                self.kick(self._levels[move.level], move.step)

    def kick(self, terms: Sequence[Term], step: float, slack: float = 1.0) -> None:
        self.space.set_step(step)
        for sector in dict.fromkeys(term.sector for term in terms):
            sector.kick([term for term in terms if term.sector is sector], slack)

    def _measured_kick(self, kick: Kick) -> None:
        space = self.space
        for term in self._levels[kick.level]:
            copy_all(space.spare_momenta, space.momenta)
            self.kick([term], kick.step)
            square = space.square(space.momenta, space.spare_momenta)
            self.forces[term.name] = (square / (4 * space.lattice.volume)) ** 0.5 / kick.step
