"""How a trajectory is integrated. No choice here changes the distribution of the fields."""

from dataclasses import dataclass, field
from typing import Annotated

from quarkstream.arguments import LEAST_TOL, Between
from quarkstream.errors import InputError
from quarkstream.hmc.schemes import SchemeName


@dataclass(frozen=True)
class Level:
    """A time scale. It takes `steps` over the trajectory, or within each drift of the level before it."""

    terms: tuple[str, ...]
    steps: Annotated[int, Between(1, 10_000)] = 1
    scheme: SchemeName = "force-gradient"


@dataclass(frozen=True)
class Splitting:
    """A quark's pairs of flavours are ratios up the ladder of heavier `masses`.

    `range` holds the spectrum of M†M, for its other flavours. `tolerances` are those of the solves for forces: one
    for all, or one for each ratio and then the rational term. A ratio's second solve, with the adjoint, may have
    its own `adjoint_tolerances`. The lightest `multigrid` masses are solved by it.
    """

    masses: tuple[float, ...] = ()
    range: tuple[Annotated[float, Between(1e-16, 1e9)], Annotated[float, Between(1e-16, 1e9)]] | None = None
    tolerances: tuple[Annotated[float, Between(LEAST_TOL, 1e-2)], ...] = (1e-8,)
    multigrid: Annotated[int, Between(0, 100)] = 0
    adjoint_tolerances: tuple[Annotated[float, Between(LEAST_TOL, 1e-2)], ...] = ()

    def __post_init__(self) -> None:
        if self.range and self.range[0] >= self.range[1]:
            raise InputError("range must rise")


@dataclass(frozen=True)
class Plan:
    """`levels` run from the outermost."""

    levels: tuple[Level, ...]
    quarks: dict[str, Splitting] = field(default_factory=dict)

    def __str__(self) -> str:
        return "; ".join(f"{level.steps} {level.scheme} for {', '.join(level.terms)}" for level in self.levels)
