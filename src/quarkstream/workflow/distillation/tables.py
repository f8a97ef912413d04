"""The tables [distillation.NAME] and [matrices.NAME]."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from quarkstream.arguments import Between
from quarkstream.errors import InputError
from quarkstream.measure import Interpolator
from quarkstream.measure.distillation.correlators import Weights, channel_diagrams
from quarkstream.solvers.eigen.subspace import MAX_COUNT
from quarkstream.workflow.actions import Quark
from quarkstream.workflow.distillation.formulas import read_formula
from quarkstream.workflow.links import SpatialLinkSmearing
from quarkstream.workflow.schema import Tolerance, unknown

_STOUT = SpatialLinkSmearing("stout", 10, rho=0.12)


@dataclass(frozen=True)
class Basis:
    vectors: Annotated[int, Between(1, MAX_COUNT)]
    times: tuple[Annotated[int, Between(0, 2**20)], ...]
    links: SpatialLinkSmearing = _STOUT
    tol: Tolerance = 1e-10
    keep: bool = False

    def __post_init__(self) -> None:
        if not self.times or len(set(self.times)) < len(self.times):
            raise InputError("times must list at least one, and none twice")
        if "t" in self.links.directions.lower():
            raise InputError("links must be smeared in space only, or the operators would spread in time")


@dataclass(frozen=True)
class Matrix:
    basis: str
    operators: tuple[str, ...]
    u: str | None = None
    d: str | None = None
    s: str | None = None
    c: str | None = None
    b: str | None = None
    rotations: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "operators", tuple(read_formula(text)[0] for text in self.operators))
        if not self.operators or len(set(self.operators)) < len(self.operators):
            raise InputError("operators must list at least one, and none twice")

    @property
    def interpolators(self) -> list[Interpolator]:
        return [read_formula(text)[1] for text in self.operators]

    @property
    def quarks(self) -> dict[str, str]:
        """The job's quark for each flavour that the operators use."""
        used = {flavour for each in self.interpolators for hadron in each.hadrons for flavour in hadron.flavours}
        for flavour in sorted(used):
            if flavour not in tuple("udscb"):
                raise InputError(f"a flavour is u, d, s, c or b, not {flavour!r}")
            if not getattr(self, flavour):
                raise InputError(f'say which of the quarks {flavour} is, as in {flavour} = "light"')
        return {flavour: getattr(self, flavour) for flavour in sorted(used)}

    @cached_property
    def diagrams(self) -> list[Weights]:
        """Their lines have the names of the job's quarks."""
        return channel_diagrams(self.interpolators, None, self.quarks, strict=True, has_mirrors=False)


def has_spin(quark: Quark) -> bool:
    return not quark.kind.oscillating


def _check_matrix(matrix: Matrix, bases: Mapping[str, Basis], quarks: Mapping[str, Quark]) -> None:
    if matrix.basis not in bases:
        unknown(f"basis {matrix.basis!r}", matrix.basis, bases, "add a table [distillation.NAME]" * (not bases))
    for name in matrix.quarks.values():
        if name not in quarks:
            unknown(f"quark {name!r}", name, quarks)
        if not has_spin(quarks[name]):
            raise InputError(f"distillation needs quarks with spin, but {name} is staggered")
    is_twisted = any(quarks[name].twisted_mass for name in matrix.quarks.values())
    channel_diagrams(matrix.interpolators, None, matrix.quarks, strict=True, has_mirrors=not is_twisted)


def check_tables(bases: Mapping[str, Basis], matrices: Mapping[str, Matrix], quarks: Mapping[str, Quark]) -> None:
    for name, matrix in matrices.items():
        try:
            _check_matrix(matrix, bases, quarks)
        except InputError as error:
            raise InputError(f"[matrices.{name}]: {error}") from None
