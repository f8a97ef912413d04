"""The quark actions that job files and `spectrum --action` can name.

To add one, give its keys to `Couplings` and itself a line in `ACTIONS`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from quarkstream import measure
from quarkstream.arguments import Between
from quarkstream.dirac.mobius.action import MOST_SLICES, Mobius, checked_parameters
from quarkstream.dirac.staggered import action as staggered
from quarkstream.dirac.wilson import WilsonClover, bare_mass
from quarkstream.errors import InputError
from quarkstream.lattice import Field, GaugeField, Lattice
from quarkstream.workflow.links import LinkSmearing, smear_links
from quarkstream.workflow.schema import Positive, Tolerance, unknown

Operator = Any  # with `solve` and `last_solve`


@dataclass(frozen=True)
class Couplings:
    """The keys of all actions. They may stand in [action], for all quarks that take them, or in a quark's table."""

    csw: tuple[float, ...] | None = None
    xi0: Positive | None = None
    nu: Positive | None = None
    cf: Positive | None = None
    twisted_mass: float | None = None
    m5: Positive | None = None
    ls: Annotated[int, Between(2, MOST_SLICES)] | None = None
    b: tuple[float, ...] | None = None
    c: tuple[float, ...] | None = None
    b_imag: tuple[float, ...] | None = None
    c_imag: tuple[float, ...] | None = None
    naik_epsilon: float | None = None
    u0: Positive | None = None

    def __post_init__(self) -> None:
        if self.csw is not None and len(self.csw) not in (1, 2):
            raise InputError("csw is one number, or [spatial, temporal]")


@dataclass(frozen=True)
class Action(Couplings):
    boundary: tuple[float, float, float, float] = (1.0, 1.0, 1.0, -1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.boundary) <= {1, -1}:
            raise InputError("each entry of boundary is 1 or -1")


@dataclass(frozen=True)
class Quark(Couplings):
    action: str = "wilson"
    kappa: Positive | None = None
    mass: Annotated[float, Between(-3.999, 1e6)] | None = None
    tol: Tolerance | None = None
    link_smearing: LinkSmearing | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action not in ACTIONS:
            unknown(f"action {self.action!r}", self.action, ACTIONS)
        if self.action != "wilson" and (self.kappa is not None or self.mass is None):
            raise InputError(f"the action {self.action} takes a mass, and no kappa")
        bare_mass(self.kappa, self.mass)
        for key in (entry.name for entry in fields(Couplings)):
            if getattr(self, key) is not None and key not in self.kind.defaults:
                raise InputError(f"the action {self.action} takes no {key}")

    @property
    def kind(self) -> "ActionKind":
        return ACTIONS[self.action]

    @property
    def bare_mass(self) -> float:
        return bare_mass(self.kappa, self.mass)

    def completed(self, shared: Couplings, tol: float, link_smearing: LinkSmearing | None = None) -> "Quark":
        """With every key that its action takes."""
        couplings = {
            key: next(value for value in (getattr(self, key), getattr(shared, key), default) if value is not None)
            for key, default in self.kind.defaults.items()
        }
        quark = replace(self, **couplings, tol=self.tol or tol, link_smearing=self.link_smearing or link_smearing)
        self.kind.check(quark)
        return quark


def _spinor_source(lattice: Lattice, kind: str, site: Sequence[int], seed: int = 0, hit: int = 0) -> Field:
    if kind == "point":
        return measure.point_source(lattice, site)
    if kind == "wall":
        return measure.wall_source(lattice, site[3])
    return measure.noise_source(lattice, site[3], seed=seed, hit=hit)


def _pion(D: Operator, source: Field, origin: Sequence[int], **solver: Any) -> dict[str, np.ndarray]:
    S = D.solve(source, **solver)
    return {"pion": measure.meson(S, S, origin=origin).real}


class ActionKind(NamedTuple):
    """The defaults suit any action whose solutions are Wilson-like propagators."""

    defaults: Mapping[str, Any]  # of the couplings that it takes
    make: Callable[[GaugeField, Any, Sequence[float]], Operator]  # from links, a completed quark and boundary phases
    with_mass: Callable[[Operator, Any], Operator]  # for a quark that differs only in its masses
    element: str = "spinor"  # quarks form hadrons with those of the same element, in the families for that element
    source: Callable[..., Field] = _spinor_source
    spectrum: Callable[..., dict[str, np.ndarray]] = _pion  # the solve and the correlators of `quarkstream spectrum`
    oscillating: bool = False  # whether its correlators have states with (-1)^t
    check: Callable[[Any], object] = lambda quark: None  # refuses a completed quark before any links are read


def _wilson(U: GaugeField, quark: Any, boundary: Sequence[float]) -> WilsonClover:
    couplings = {key: getattr(quark, key) for key in ("xi0", "nu", "cf", "twisted_mass")}
    return WilsonClover(U, mass=quark.bare_mass, csw=(quark.csw[0], quark.csw[-1]), boundary=boundary, **couplings)


def _fifth_dimension(quark: Any) -> dict[str, Any]:
    _, _, *parts = checked_parameters(
        quark.m5, quark.ls, b=quark.b, c=quark.c, b_imag=quark.b_imag, c_imag=quark.c_imag
    )
    return {"m5": quark.m5, "ls": quark.ls, "b": parts[0] + 1j * parts[2], "c": parts[1] + 1j * parts[3]}


def _mobius(U: GaugeField, quark: Any, boundary: Sequence[float]) -> Mobius:
    return Mobius(U, mass=quark.mass, boundary=boundary, xi0=quark.xi0, nu=quark.nu, **_fifth_dimension(quark))


def _pion_and_j5q(D: Mobius, source: Any, origin: Sequence[int], **solver: Any) -> dict[str, np.ndarray]:
    ward = measure.ward_identity(D, source, origin=origin, **solver)
    return {"pion": ward.pp, "j5q": ward.j5q}


def _staggered(U: GaugeField, quark: Any, boundary: Sequence[float]) -> staggered.Staggered:
    couplings = {"naik_epsilon": quark.naik_epsilon, "u0": quark.u0}
    return staggered.Staggered(U, mass=quark.mass, links=quark.action, boundary=boundary, **couplings)


def _colour_source(lattice: Lattice, kind: str, site: Sequence[int], seed: int = 0, hit: int = 0) -> Field:
    if kind == "point":
        return measure.point_source(lattice, site, staggered=True)
    if kind == "wall":
        return measure.corner_wall_source(lattice, site)
    return measure.noise_source(lattice, site[3], seed=seed, hit=hit, staggered=True)


def _goldstone(D: Operator, source: Field, origin: Sequence[int], **solver: Any) -> dict[str, np.ndarray]:
    G = D.solve(source, **solver)
    return {"pion": measure.staggered_meson(G, G, origin=origin).real}


def _check_staggered(quark: Any) -> None:
    if quark.mass <= 0:
        raise InputError(f"the mass of a staggered quark must be positive, not {quark.mass:g}")
    staggered.checked_parameters(quark.action, quark.mass, quark.naik_epsilon, quark.u0)


# Their hadrons have the names and flavours of spinors' ones. workflow/staggered.py contracts them.
_STAGGERED = ActionKind(
    {"naik_epsilon": 0.0, "u0": 1.0},
    _staggered,
    lambda D, quark: D.with_mass(mass=quark.mass),
    source=_colour_source,
    spectrum=_goldstone,
    oscillating=True,
    check=_check_staggered,
)
ACTIONS = {
    "wilson": ActionKind(
        {"csw": (0.0,), "xi0": 1.0, "nu": 1.0, "cf": 1.0, "twisted_mass": 0.0},
        _wilson,
        lambda D, quark: D.with_mass(mass=quark.bare_mass, twisted_mass=quark.twisted_mass),
    ),
    "mobius": ActionKind(
        {"m5": 1.8, "ls": 12, "b": (1.5,), "c": (0.5,), "b_imag": (0.0,), "c_imag": (0.0,), "xi0": 1.0, "nu": 1.0},
        _mobius,
        lambda D, quark: D.with_mass(mass=quark.mass),
        spectrum=_pion_and_j5q,
        check=_fifth_dimension,
    ),
    **dict.fromkeys(staggered.SMEARINGS, _STAGGERED),
}


class Operators:
    """Those of completed quarks on one field. Quarks that differ only in their masses share links and set-ups."""

    def __init__(self, U: GaugeField, boundary: Sequence[float] = Action.boundary) -> None:
        self._U, self._boundary = U, boundary
        self._made: dict[Quark, Operator] = {}

    def __getitem__(self, quark: Quark) -> Operator:
        if quark not in self._made:
            if alike := [D for other, D in self._made.items() if _but_for_masses(other) == _but_for_masses(quark)]:
                self._made[quark] = quark.kind.with_mass(alike[0], quark)
            else:
                self._made[quark] = quark.kind.make(smear_links(self._U, quark.link_smearing), quark, self._boundary)
        return self._made[quark]


def _but_for_masses(quark: Quark) -> Quark:
    return replace(quark, kappa=None, mass=0.0, twisted_mass=None, tol=None)
