"""Recognises openQCD's two Schrödinger-functional boundaries, which its files do not state.

The last time links of such a field lead to a further slice N, which the file leaves out. Its spatial links are
constant and diagonal. The header's plaquette counts that slice and the plaquettes that touch it.
"""

from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.gauge.observables import plaquette_traces
from quarkstream.gauge.paths import PLANES
from quarkstream.kernel.algebra import dagger, norm2, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField

_SLACK = 0.1  # how far the boundary's plaquettes may lie below the best that any diagonal links would give


@Kernel
def _ends(x: Site, U: Any, coordinates: Any, last: Any, totals: Any) -> None:
    """Of the last slice, the plaquettes in time and the diagonals of its staples. Of the first, the off-diagonals."""
    time = coordinates[x][3]
    wrapping = sum(trace for trace, (_, nu) in zip(plaquette_traces(x, U), PLANES) if nu == 3)
    staples = [entry for k in range(3) for entry in np.diagonal(dagger(U[x][3]) @ U[x][k] @ U[x.step(k)][3])]
    on_last = [wrapping, *(entry.real for entry in staples), *(entry.imag for entry in staples)]
    off_diagonal = norm2(U[x][:3][:, ~np.eye(3, dtype=bool)])
    totals.accumulate([where(time == 0, off_diagonal, 0), *(where(time == last, term, 0) for term in on_last)])


def boundary_name(U: GaugeField, measured: float, stated: float) -> str | None:
    """The boundary that explains why the header's plaquette is not the one `measured` as if `U` were periodic."""
    lattice, totals = U.lattice, Scalars(U.device, 1, Element((20,), False))
    slices = lattice.dims[3]
    _ends(U, lattice.coordinates, np.uint32(slices - 1), totals, precision=F64)
    # In these units, three planes of unit plaquettes on one slice sum to 1.
    (off_diagonal, wrapping), real, imag = np.split(totals.get()[0] * slices / (9 * lattice.volume), (2, 11))
    touching = 2 * slices * (stated - measured) + wrapping - 1
    if not -1e-9 < np.hypot(real, imag).sum() - touching < _SLACK:
        return None
    return "Schrödinger-functional (SF)" if off_diagonal < 1e-20 else "open-SF (open and Schrödinger-functional)"
