"""Link smearing, as a job file states it."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from quarkstream import gauge
from quarkstream.arguments import Between
from quarkstream.errors import InputError
from quarkstream.gauge.directions import parse_directions
from quarkstream.lattice import GaugeField
from quarkstream.workflow.schema import Size, Steps


@dataclass(frozen=True)
class LinkSmearing:
    method: Literal["stout", "ape", "hyp"]
    steps: Steps = 1
    directions: str = "xyzt"
    rho: Annotated[float, Between(0, 100)] | None = None
    factor: Size | None = None
    alpha: tuple[Annotated[float, Between(0, 1)], ...] | None = None

    def __post_init__(self) -> None:
        axes = parse_directions(self.directions, 3 if self.method == "hyp" else 2)
        needed = {"stout": "rho", "ape": "factor", "hyp": "alpha"}[self.method]
        if [name for name in ("rho", "factor", "alpha") if getattr(self, name) is not None] != [needed]:
            raise InputError(f"{self.method} smearing needs {needed}, and takes no other strength")
        if self.alpha is not None and not len(axes) - 1 <= len(self.alpha) <= 3:
            raise InputError(f"alpha must hold {len(axes) - 1} weights")


@dataclass(frozen=True)
class SpatialLinkSmearing(LinkSmearing):
    directions: str = "xyz"


def smear_links(U: GaugeField, how: LinkSmearing | None) -> GaugeField:
    if how is None:
        return U
    smear: Any = {"stout": gauge.stout_smear, "ape": gauge.ape_smear, "hyp": gauge.hyp_smear}[how.method]
    return smear(U, how.alpha or how.rho or how.factor or 0.0, how.steps, how.directions)
