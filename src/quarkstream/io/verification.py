"""One pass over the links, which finds damage where no checksum would, and measures what headers state."""

from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.gauge.observables import link_traces, plaquette_traces
from quarkstream.kernel.algebra import inner, norm2, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField

TOLERANCE = 1e-4  # far above single-precision rounding, which files of doubles can have too


def _faults(x: Site, U: Any) -> list[Any]:
    not_finite = not_unitary = 0
    for link in U[x]:
        lengths = [norm2(row) for row in link]
        overlaps = [inner(link[i], link[j]) for i, j in ((0, 1), (0, 2), (1, 2))]
        deviation = sum((length - 1) ** 2 for length in lengths) + norm2(overlaps)
        not_finite += where(sum(lengths) < 1e30, 0, 1)
        not_unitary += where(deviation < TOLERANCE**2, 0, 1)
    return [not_finite, not_unitary, where(norm2(U[x][3]) == 0, 1, 0)]


@Kernel
def _inspect(x: Site, U: Any, totals: Any) -> None:
    totals.accumulate([*_faults(x, U), link_traces(x, U), *plaquette_traces(x, U)])


def verify(U: GaugeField) -> tuple[float, float]:
    """The plaquette and the link trace, as headers state them, if the links that exist are unitary."""
    totals = Scalars(U.device, 1, Element((10,), False))
    _inspect(U, totals, precision=F64)
    faults, (trace,), planes = np.split(totals.get()[0], (3, 4))
    not_finite, not_unitary, cut = np.rint(faults).astype(int)
    if not_finite:
        raise InputError(f"{not_finite} of {4 * U.lattice.volume} links hold NaN, infinite or huge numbers")
    is_cut = not_unitary == cut == U.lattice.volume // U.lattice.dims[3]
    if not_unitary and not (is_cut and U.boundary.is_open):
        hint = ": an open boundary has its zero time links on the last slice" * bool(is_cut)
        raise InputError(f"{not_unitary} of {4 * U.lattice.volume} links are not unitary (to {TOLERANCE:g}){hint}")
    return float((planes / (3 * U.lattice.volume)).mean()), float(trace) / (12 * U.lattice.volume)
