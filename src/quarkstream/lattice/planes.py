"""Time slices of a quark field as dense matrices, for BLAS."""

from math import prod
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COMPLEX, REAL, SPINOR, Layout
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice.field import Field


@Kernel
def _to_rows(x: Site, rows: TracedArray, field: TracedArray, places: TracedArray, weights: TracedArray | None) -> None:
    rows[x] = field[places[x]] if weights is None else field[places[x]] * weights[x]


@Kernel
def _from_rows(x: Site, rows: TracedArray, field: TracedArray, places: TracedArray) -> None:
    field[places[x]] = rows[x]


def _arguments(field: Field, slices: range, matrices: Any) -> tuple[Buffer, Field, Buffer]:
    places, width = field.lattice.storage_index[slices.start : slices.stop], matrices.shape[-1]
    sites, strides = Sites(field.device, places.size), (field.columns, width) if field.element == SPINOR else (width,)
    rows = Buffer.wrap(
        sites, field.element, matrices, field.columns, Layout.strided(field.element, strides, 3 * width, 1)
    )
    return rows, field, Buffer.wrap(sites, REAL, places)


def as_matrices(field: Field, slices: range, weights: Any = None) -> Any:
    """A device array [t, (z, y, x, colour), (any spin, column)] of some of this rank's slices, numbered from its first.

    `weights` is a complex device array [t, z, y, x] to multiply them by.
    """
    shape = (len(slices), 3 * prod(field.lattice.local_dims[:3]), field.element.components // 6 * field.columns)
    matrices = field.device.empty(prod(shape), complex).reshape(shape)
    rows, field, places = _arguments(field, slices, matrices)
    _to_rows(rows, field, places, None if weights is None else Buffer.wrap(rows.sites, COMPLEX, weights), precision=F64)
    return matrices


def fill_from_matrices(field: Field, slices: range, matrices: Any) -> None:
    """The inverse of `as_matrices`."""
    _from_rows(*_arguments(field, slices, matrices))


def at_spatial_origin(field: Field) -> np.ndarray:
    """Colour vectors [t, column, colour] at x = y = z = 0, on every rank."""
    lattice, device = field.lattice, field.device
    values = np.zeros((lattice.dims[3], field.columns, 3), complex)
    if not any(lattice.origin[:3]):
        places = device.xp.ascontiguousarray(lattice.storage_index[:, 0, 0, 0])
        sites, mine = Sites(device, len(places)), device.empty(values[lattice.box[0]].size, complex)
        _to_rows(Buffer.wrap(sites, field.element, mine, field.columns), field, Buffer.wrap(sites, REAL, places), None)
        values[lattice.box[0]] = device.to_host(mine).reshape(len(places), -1, 3)
    return np.asarray(lattice.ranks.sum(values))
