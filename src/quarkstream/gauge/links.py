"""The working form of a gauge field: two rows of each link, in one field for each direction."""

from collections.abc import Sequence
from typing import Any, Self

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.su3 import TWO_ROWS, complete, orthonormal, polished
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField, Lattice
from quarkstream.lattice.boundary import SliceWeights

_UNITARITY = 1e-4  # far above the rounding of any file


def check_gauge(U: GaugeField, reals: int, purpose: str) -> None:
    """Refuse work on anything but a gauge field, or work that needs `reals` more numbers a site than fit."""
    require_type(U, GaugeField, purpose)
    U.device.require(U.lattice.local_volume * reals * U.precision.bytes, purpose)


class Links(tuple[Field, ...]):
    """An uncleared field for each direction."""

    def __new__(cls, lattice: Lattice, precision: Type, element: Element = TWO_ROWS) -> Self:
        return super().__new__(cls, (Field.empty(lattice, element, precision) for _ in ALL_DIRECTIONS))


@Kernel
def _split(x: Site, links: Any, U: Any, exists: tuple[SliceWeights, ...], strays: Any) -> None:
    for field, matrix, weight in zip(links, U[x], exists):
        field[x] = rows = weight.keep(x, orthonormal(matrix))
        strays.accumulate(where(norm2(complete(rows) - matrix) < _UNITARITY**2, 0, 1))


def split(U: GaugeField, precision: Type | None = None) -> Links:
    """The links of U, made unitary to rounding. Missing ones stay zero."""
    boundary = U.boundary
    links, strays = Links(U.lattice, precision or U.precision), Scalars(U.device)
    _split(links, U, [boundary.links(mu) for mu in ALL_DIRECTIONS], strays)
    if number := int(strays.get()[0]):
        raise InputError(f"{number} links of the gauge field are not SU(3) matrices")
    return links


@Kernel
def _join(x: Site, out: Any, links: Links, original: Any) -> None:
    def whole(field: Any) -> Any:
        return complete(polished(field[x]))

    out[x] = [original[x][mu] if field is None else whole(field) for mu, field in enumerate(links)]


def join(
    out: GaugeField, links: Links, changed: Sequence[int] = ALL_DIRECTIONS, original: GaugeField | None = None
) -> GaugeField:
    """Fill `out`, with the `changed` directions from `links` and any others from `original`."""
    _join(out, [links[mu] if mu in changed else None for mu in ALL_DIRECTIONS], original, precision=F64)
    return out
