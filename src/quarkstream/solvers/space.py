"""The vectors that a linear map acts on."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.storage import REAL, SPINOR, Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, Lattice, LatticeSites, Spinor
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.random import fill_with_signs

_PARITIES = {None: "all sites", 0: "even sites", 1: "odd sites"}


@Kernel
def _masked(x: Site, out: Any, field: Any, mask: SliceWeights) -> None:
    out[x] = field[x] * mask.at(x)


class Space(NamedTuple):
    """Fields of one element on some sites, which vanish where `mask` does.

    Each `group` of adjacent columns is one vector, as a fifth dimension needs. Its columns all get its norm and sums.
    """

    sites: LatticeSites
    element: Element
    mask: SliceWeights = SliceWeights()
    group: int = 1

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
        return self.group * prod(self.element.shape) * sites // (1 if self.sites.parity is None else 2)

    @property
    def reals(self) -> int:
        """Of one column, on this rank."""
        return self.element.components * self.sites.count

    def vector(self, precision: Type = F64, columns: int = 1) -> Field:
        """Uncleared."""
        kind = Spinor if self.element == SPINOR and self.group == 1 else Field
        return kind.empty(self.sites, self.element, precision, columns)

    def scalars(self, columns: int, element: Element = REAL) -> Scalars:
        """A coefficient or sum for each vector."""
        return Scalars(self.lattice.device, columns, element, self.group)

    def grouped(self, sums: np.ndarray) -> np.ndarray:
        """Sums for each column, along the first axis, as those of its vector."""
        return sums.reshape(-1, self.group, *sums.shape[1:]).sum(1).repeat(self.group, 0)  # type: ignore[no-any-return]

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
        if self.group > 1 and (type(field) is not Field or field.columns % self.group):
            raise InputError(
                f"{name} must be five-dimensional: a plain Field with {self.group} columns for each vector. "
                "Only the operator's own solve takes a Spinor or a Propagator"
            )
        if field.lattice is not self.lattice:
            raise InputError(f"{name} is on {field.lattice!r}, but the operator is on {self.lattice!r}")
        if field.sites is not self.sites and not any_parity:
            wanted, given = _PARITIES[self.sites.parity], _PARITIES[field.sites.parity]
            raise InputError(f"{name} must be on {wanted}, like the operator, and not on {given}")
