"""The vectors that a linear map acts on."""

from math import prod
from typing import Any, NamedTuple, TypeVar

from quarkstream.devices import Kernel
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.storage import SPINOR, Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, Lattice, LatticeSites, Spinor
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.random import fill_with_signs

SomeField = TypeVar("SomeField", bound=Field)
_PARITIES = {None: "all sites", 0: "even sites", 1: "odd sites"}


@Kernel
def _masked(x: Site, out: Any, field: Any, mask: SliceWeights) -> None:
    out[x] = field[x] * mask.at(x)


class Space(NamedTuple):
    """Fields of one element on some sites, which vanish where `mask` does. Each column is a vector."""

    sites: LatticeSites
    element: Element
    mask: SliceWeights = SliceWeights()

    @property
    def lattice(self) -> Lattice:
        return self.sites.lattice

    @property
    def is_masked(self) -> bool:
        return bool(self.mask.exceptions)

    @property
    def dimension(self) -> int:
        *space, times = self.lattice.dims
        sites = prod(space) * int(self.mask.by_time(times).sum())
        return prod(self.element.shape) * sites // (1 if self.sites.parity is None else 2)

    @property
    def reals(self) -> int:
        """Of one vector, on this rank."""
        return self.element.components * self.sites.count

    def vector(self, precision: Type = F64, columns: int = 1) -> Field:
        """Uncleared."""
        return (Spinor if self.element == SPINOR else Field).empty(self.sites, self.element, precision, columns)

    def restricted(self, field: Field) -> Field:
        """The field, or a copy that vanishes where it should."""
        if not self.is_masked:
            return field
        out = field.like()
        _masked(out, field, self.mask)
        return out

    def randomise(self, field: Field, seed: int, stream: int = 0) -> None:
        fill_with_signs(field, seed, stream)
        if self.is_masked:
            _masked(field, field, self.mask)

    def check(self, field: Field, name: str = "the field", any_parity: bool = False) -> None:
        if not isinstance(field, Field) or field.element != self.element:
            wanted = "a Spinor or a Propagator" if self.element == SPINOR else f"fields of {self.element}"
            given = type(field).__name__ + (f" of {field.element}" if type(field) is Field else "")
            raise InputError(f"this operator acts on {wanted}, not on {given}")
        if field.lattice is not self.lattice:
            raise InputError(f"{name} is on {field.lattice!r}, but the operator is on {self.lattice!r}")
        if field.sites is not self.sites and not any_parity:
            wanted, given = _PARITIES[self.sites.parity], _PARITIES[field.sites.parity]
            raise InputError(f"{name} must be on {wanted}, like the operator, and not on {given}")
