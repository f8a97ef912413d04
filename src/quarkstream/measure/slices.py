"""Work that touches a few time slices, done on a thinner lattice."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Device, Kernel
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import REAL
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, Lattice
from quarkstream.lattice.field import SomeField
from quarkstream.lattice.ranks import alone
from quarkstream.measure.projection import SliceSums


@Kernel
def _magnitude(x: Site, out: Any, index: Any, field: Any) -> None:
    out[index[x]] = sum(abs(z.real) + abs(z.imag) for z in np.ravel(field[x]))  # squares could underflow


def occupied_times(field: Field) -> list[int]:
    """The time slices on which a field is not zero."""
    sums = SliceSums(field.lattice, REAL, field.columns)
    _magnitude(sums.values, field.lattice.natural_index, field, precision=F64)
    return np.flatnonzero(sums.project().any(axis=0)).tolist()


@lru_cache(maxsize=4)
def _thin_lattice(dims: tuple[int, ...], device: Device) -> Lattice:
    """Cached, because its neighbour tables take longer to make than a source takes to smear."""
    with alone():
        return Lattice(dims, device)


class TimeSlices:
    """Some time slices of `whole`, side by side on a lattice of their own. Only spatial neighbours are meaningful.

    Where that saves little, or the slices are shared between ranks, the lattice is `whole` itself.
    """

    def __init__(self, whole: Lattice, times: Sequence[int]) -> None:
        self.whole, self.lattice, self.times = whole, whole, times
        first, extent = whole.origin[3], whole.local_dims[3]
        if whole.local_dims[:3] != whole.dims[:3] or 2 * len(times) > whole.dims[3] or extent == 2:
            return
        # Extents are even and positive, so a slice may be there twice, or be there for nothing.
        mine = [time - first for time in times if 0 <= time - first < extent] or [0]
        mine += mine[-1:] * (len(mine) % 2)
        self.lattice = _thin_lattice((*whole.dims[:3], len(mine)), whole.device)
        places = whole.device.xp.concatenate([whole.storage_index[time].ravel() for time in mine])
        self._index = Buffer.wrap(self.lattice.sites, REAL, places.take(self.lattice.natural_index.data))

    def take(self, field: SomeField) -> SomeField:
        """The field on these slices, to be read and not changed."""
        if self.lattice is self.whole:
            return field
        part = type(field).empty(self.lattice, field.element, field.precision, field.columns)
        part.read_from(field.data, field.layout, self._index)
        return part

    def embed(self, part: SomeField, into: SomeField | None = None) -> SomeField:
        """A field on the whole lattice from one that is zero outside these slices, or `into` with them replaced."""
        if self.lattice is self.whole:
            return part
        field = type(part).zeros(self.whole, part.element, part.precision, part.columns) if into is None else into
        part.write_to(field.data, field.layout, self._index)
        return field
