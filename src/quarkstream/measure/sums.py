"""Sums of any field over each time slice."""

from collections.abc import Sequence

import numpy as np

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Boundary, Field, blas
from quarkstream.lattice.products import COLOURS, SPINS, is_propagator
from quarkstream.measure.projection import AT_REST, ORIGIN, Momenta, SliceSums


@Kernel
def _in_natural_order(x: Site, field: TracedArray, out: TracedArray, index: TracedArray) -> None:
    out[index[x]] = field[x]


def slice_sums(field: Field, momenta: Momenta = AT_REST, origin: Sequence[int] = ORIGIN) -> np.ndarray:
    """The sum over space of exp(i p·(x - origin)) field(x), by lattice time, on every rank.

    The axes are those of the field's array without its sites, then the momentum if there is a list, then time.
    """
    require_type(field, Field, "slice_sums")
    lattice = field.lattice
    sums = SliceSums(lattice, field.element, field.columns, momenta, origin)
    if field.sites.parity is not None:
        blas.clear(sums.values)
    _in_natural_order(field, sums.values, lattice.natural_index, precision=F64)
    result = np.roll(sums.project(Boundary(lattice)), sums.start, axis=-1)
    if is_propagator(field):
        return np.moveaxis(result.reshape(SPINS, COLOURS, *result.shape[1:]), (0, 1, 2, 3), (1, 3, 0, 2))
    result = result if field.columns > 1 else result[0]
    return result if field.element.is_complex or sums.momenta.any() else result.real
