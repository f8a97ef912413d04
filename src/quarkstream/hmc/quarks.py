"""Sea quarks, and the ways to split their determinants into terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from quarkstream.arguments import real_number, require_type, whole_number
from quarkstream.dirac.action import Action
from quarkstream.errors import InputError
from quarkstream.hmc.phase_space import PhaseSpace
from quarkstream.hmc.plan import Splitting
from quarkstream.hmc.pseudofermions import Ratio, Rational, SiteDeterminant
from quarkstream.hmc.regulated import RationalRatio
from quarkstream.hmc.sea import MakeOperator, Sea, Timing
from quarkstream.hmc.spectrum import spectral_ends
from quarkstream.hmc.terms import Term
from quarkstream.solvers.maps import positive

Range = tuple[float, float]
_ROOM_BELOW, _ROOM_ABOVE = 16.0, 1.5  # factors by which a new range exceeds the spectrum; at their roots it is widened
_MOST_RUNGS = 6
_TOP_OF_LADDER = 1.0  # the singular value of M at which a further ratio would gain nothing
_WIDEST_RUNG = 25.0  # a factor in that value. Wider ones never win, and are the dearest to probe.
_GAP_SPREAD = 0.7  # between fields, times the root of the volume. A smaller gap is a fluctuation.


@dataclass(frozen=True)
class SeaQuark:
    """So many `flavours` of the action `operator(V)`, where V is the gauge field after `stout_steps` of `stout_rho`."""

    flavours: int
    operator: MakeOperator
    stout_rho: float = 0.0
    stout_steps: int = 0

    def __post_init__(self) -> None:
        whole_number("flavours", self.flavours, 1, 4)
        real_number("stout_rho", self.stout_rho, most=100)
        whole_number("stout_steps", self.stout_steps, most=1000)
        if not callable(self.operator):
            raise InputError("operator must be a function of the links, such as lambda V: WilsonClover(V, kappa=0.13)")


class Flavours:
    """One sea quark in a chain. Pairs of flavours are ratios, and what is left is a rational term."""

    def __init__(self, name: str, quark: SeaQuark, sea: Sea) -> None:
        self.name, self.sea, self._make = name, sea, quark.operator
        self.splitting = Splitting()
        self._operators: dict[float | None, Action] = {}
        D = self.operator()
        self.regulator = D.regulator
        power = quark.flavours / D.tastes  # of det D
        self._pairs, rest = (0, power) if D.even_odd.is_positive else (int(power // 2), power % 2 / 2)
        self._others: list[Term] = [(Rational if D.regulator is None else RationalRatio)(self, rest)] if rest else []
        self._others += [SiteDeterminant(self, power)] if sea.variation.has_site_term else []
        self.needs_range = bool(rest)
        self._ratios: list[Ratio] = []

    def operator(self, mass: float | None = None) -> Action:
        """On the present links. None stands for the quark's own mass."""
        self.sea.follow()
        if None not in self._operators:
            self._operators[None] = self.sea.operator(self._make)
        if mass not in self._operators:
            self._operators[mass] = self._operators[None].with_mass(mass=mass)  # type: ignore[attr-defined]
        return self._operators[mass]

    def solver(self, rung: int) -> str:
        return "multigrid" if rung < self.splitting.multigrid else "krylov"

    def forget(self) -> None:
        self._operators = {}
        for term in self._ratios:
            term.forget()

    def split(self, splitting: Splitting) -> list[Term]:
        if splitting.masses and not (self._pairs and hasattr(self.operator(), "with_mass")):
            raise InputError(f"{self.name} has no pair of flavours to split with masses")
        ladder, self.splitting = list(zip((None, *splitting.masses), (*splitting.masses, self.regulator))), splitting
        if self._pairs and ladder != [(term.mass, term.heavier) for term in self._ratios]:
            self._ratios = [Ratio(self, rung, *masses, self._pairs) for rung, masses in enumerate(ladder)]
            self._operators = {mass: D for mass, D in self._operators.items() if mass in (None, *splitting.masses)}
        terms, tolerances = [*self._ratios, *self._others], splitting.tolerances
        solving = [term for term in terms if term.solves]
        if len(tolerances) not in (1, len(solving)):
            raise InputError(f"{self.name} needs one tolerance, or one for each of its {len(solving)} terms that solve")
        if len(splitting.adjoint_tolerances) not in (0, 1, len(self._ratios)):
            raise InputError(f"{self.name} needs one adjoint tolerance, or one for each of {len(self._ratios)} ratios")
        for term, tol in zip(solving, cycle(tolerances)):
            term.tol = tol
        for ratio, adjoint_tol in zip(self._ratios, cycle(splitting.adjoint_tolerances or [None])):
            ratio.adjoint_tol = adjoint_tol
        return terms

    def splittings(self) -> Iterator[Splitting]:
        """With more and more masses, which raise the lowest singular value of M by equal factors."""
        D, ends = self.operator(), self._ends()
        plain = Splitting(range=_around(ends, ends) if self.needs_range else None)
        for masses in _ladders(D, ends[0] ** 0.5) if self._pairs else [[]]:
            yield replace(plain, masses=tuple(round(float(mass), 6) for mass in masses))

    def watch(self, held: Range | None) -> tuple[Range, bool]:
        """A range with room around the spectrum, which is `held` if that has enough; and whether `held` holds it."""
        low, high = ends = self._ends()
        if held is None:
            return _around(ends, ends), False
        if held[0] * _ROOM_BELOW**0.5 <= low and high * _ROOM_ABOVE**0.5 <= held[1]:
            return held, True
        return _around(ends, held), held[0] <= low and high <= held[1]

    def _ends(self) -> Range:
        """A rational term has one range for its own mass and its regulator's."""
        masses = dict.fromkeys([None, self.regulator if self.needs_range else None])
        lows, highs = zip(*(spectral_ends(positive(self.operator(mass).even_odd, "HMC")) for mass in masses))
        return min(lows), max(highs)


def _ladders(D: Action, gap: float) -> Iterator[list[float]]:
    mass, diagonal = getattr(D, "mass", 0.0), getattr(D, "diagonal", None)
    if D.regulator is not None:
        lightest = max(abs(mass), gap)  # a domain wall's gap is about its mass, until the volume sets it
        for rungs in range(_MOST_RUNGS + 1 if lightest < D.regulator / 2 else 1):
            yield list(np.geomspace(lightest, D.regulator, rungs + 2)[1:-1])
    elif diagonal and gap < _TOP_OF_LADDER / 2:
        gap = max(gap, _GAP_SPREAD / D.lattice.volume**0.5)
        for rungs in range(_MOST_RUNGS + 1):
            if (factor := (_TOP_OF_LADDER / gap) ** (1 / (rungs + 1))) <= _WIDEST_RUNG:
                # The lowest singular value of M = 1 - B H B H rises by about 2 / diagonal for each unit of mass.
                yield [mass + gap * (factor**rung - 1) * diagonal / 2 for rung in range(1, rungs + 1)]
    else:
        yield []


def _around(ends: Range, held: Range) -> Range:
    return float(f"{min(ends[0] / _ROOM_BELOW, held[0]):.1e}"), float(f"{max(ends[1] * _ROOM_ABOVE, held[1]):.1e}")


def flavours_of(quarks: Mapping[str, SeaQuark], space: PhaseSpace, timing: Timing) -> dict[str, Flavours]:
    """Quarks that differ only in their masses share a sea."""
    found: dict[str, Flavours] = {}
    for name, quark in quarks.items():
        require_type(quark, SeaQuark, f"the quark {name}")
        stout = (float(quark.stout_rho), quark.stout_steps) if quark.stout_steps else (0.0, 0)
        sea = next((other.sea for other in found.values() if other.sea.serves(quark.operator, stout)), None)
        found[name] = Flavours(name, quark, sea or Sea(space, quark.operator, stout, timing))
    return found
