"""Gauge transformations, and Coulomb and Landau gauge fixing by overrelaxation."""

from math import log, prod
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.devices import Kernel
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.gauge.by_slice import Densities, whole_slices
from quarkstream.gauge.links import check_gauge, split
from quarkstream.gauge.paths import link
from quarkstream.gauge.su3 import TWO_ROWS, complete, from_algebra, orthonormal, polished, subgroup_sweep, to_algebra
from quarkstream.kernel.algebra import dagger, norm2
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.storage import COLOUR_MATRIX
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField

_DIRECTIONS = {"coulomb": 3, "landau": 4}
_SWEEPS_PER_CHECK = 20
_SINGLE_PRECISION_TOL = 1e-10


@Kernel
def _transform(x: Site, out: Any, U: Any, g: Any) -> None:
    out[x] = [g[x] @ U[x][mu] @ dagger(g[x.step(mu)]) for mu in range(4)]


def gauge_transform(U: GaugeField, g: Field) -> GaugeField:
    """g(x) U_mu(x) g(x + mu)†, for a field g of 3x3 matrices."""
    check_gauge(U, 72, "a gauge transformation")
    if not isinstance(g, Field) or (g.element, g.columns) != (COLOUR_MATRIX, 1):
        raise InputError(f"a gauge transformation is a Field of complex 3x3 matrices, not {type(g).__name__}")
    out = U.like()
    _transform(out, U, g)
    return out


def _outgoing_links(x: Site, g: Any, U: Any) -> Any:
    """The sum of the transformed links that leave x. Fixing maximises its real trace."""
    ends = ((mu, sign) for mu in range(len(U)) for sign in (1, -1))
    return complete(g[x]) @ sum(
        complete(link(U, x, mu, sign) @ dagger(complete(g[x.step(mu, sign)]))) for mu, sign in ends
    )


@Kernel
def _relax(x: Site, g: Any, U: Any, omega: Any) -> None:
    """Find the best g at x, then overshoot. Overshooting in each subgroup would cancel in one diagonal generator."""
    best, W = complete(g[x]), _outgoing_links(x, g, U)
    for _ in range(2):
        best, W = subgroup_sweep(best, W, lambda rotation, _: rotation)
    g[x] = orthonormal(best[:2] * omega + g[x] * (1 - omega))


@Kernel
def _divergence(x: Site, g: Any, U: Any, squares: Densities) -> None:
    squares.put(x, norm2(from_algebra(to_algebra(_outgoing_links(x, g, U)))))


@Kernel
def _convert(x: Site, out: Any, g: Any) -> None:
    out[x] = (np.eye(3) if g is None else complete(polished(g[x])))[: out.element.shape[0]]


def fixing_transformation(
    U: GaugeField, gauge: str, tol: float = 1e-14, max_sweeps: int = 100_000, omega: float | None = None
) -> Field:
    """The g that takes U to "coulomb" or "landau" gauge. See `fix_gauge`."""
    if gauge not in _DIRECTIONS:
        raise InputError(f"gauge must be {' or '.join(_DIRECTIONS)}, not {gauge!r}")
    tol, max_sweeps = real_number("tol", tol, 1e-26, 1), whole_number("max_sweeps", max_sweeps, 1)
    check_gauge(U, 300, "gauge fixing")
    lattice, directions, task = U.lattice, _DIRECTIONS[gauge], f"{gauge.title()} gauge"
    # The longest wave between open ends is twice their distance.
    wavelengths = (*lattice.dims[:3], lattice.dims[3] * (1 + U.boundary.is_open))
    omega = 2 / (1 + 0.7 / max(wavelengths[:directions])) if omega is None else real_number("omega", omega, 1, 1.999)
    squares, g, sweeps = Densities.empty(lattice, 1), None, 0
    for precision, goal in ((F32, max(tol, _SINGLE_PRECISION_TOL)), (F64, tol)):
        links, g, start = split(U, precision)[:directions], Field.empty(lattice, TWO_ROWS, precision), g
        _convert(g, start)
        with U.device.record() as relax:
            for sites in lattice.parity * _SWEEPS_PER_CHECK:
                _relax(g, links, omega, over=sites)
        while True:
            _divergence(g, links, squares)
            by_slice = whole_slices(squares.local_sums(), lattice) / (3 * prod(lattice.dims[:3]))
            theta = by_slice.max() if gauge == "coulomb" else by_slice.mean()
            if theta <= goal:
                break
            if sweeps >= max_sweeps:
                raise ConvergenceError(f"{task} fixing reached {theta:.1e} in {sweeps} sweeps, not tol {tol:g}")
            progress.report(task, log(theta) / log(tol / 2))
            relax()
            sweeps += _SWEEPS_PER_CHECK
    progress.report(task, 1)
    matrices = Field.empty(lattice, COLOUR_MATRIX, F64)
    _convert(matrices, g)
    return matrices


def fix_gauge(
    U: GaugeField, gauge: str, tol: float = 1e-14, max_sweeps: int = 100_000, omega: float | None = None
) -> GaugeField:
    """U in "coulomb" or "landau" gauge: at a maximum of the trace of its spatial links, or of all.

    `tol` bounds the site mean of Tr |div A|² / 3, where A is the traceless anti-Hermitian part of the links: on each
    time slice for Coulomb gauge. The overrelaxation parameter `omega` follows from the lattice's size by default.
    """
    return gauge_transform(U, fixing_transformation(U, gauge, tol, max_sweeps, omega))
