"""The double-precision side of a solve: the true residual, and the solution that corrections are added to."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars, Sites
from quarkstream.dirac.clover import SiteMatrix
from quarkstream.dirac.hop import hop
from quarkstream.dirac.links import HopLinks
from quarkstream.dirac.wilson import WilsonClover, dirac
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import REAL, Element, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, ODD, Field

_TWO_NORMS = Element((2,), False)


@dataclass
class _Columns:
    """Inside a kernel: the columns of a field from `first` on."""

    field: Any
    first: Any

    def __getitem__(self, x: Site) -> Any:
        return self.field[x, x.column + self.first]

    def __setitem__(self, x: Site, value: Any) -> None:
        self.field[x, x.column + self.first] = value


class _Equation(NamedTuple):
    source: Any
    solution: Any
    first: Any
    links: HopLinks
    site_term: SiteMatrix
    inverse: SiteMatrix
    adjoint: bool

    @property
    def b(self) -> _Columns:
        return _Columns(self.source, self.first)

    @property
    def psi(self) -> _Columns:
        return _Columns(self.solution, self.first)

    def residual(self, x: Site) -> Any:
        product = dirac(x, self.site_term, self.links, self.psi, self.adjoint)
        return self.b[x] - product


@Kernel
def _solve_even(x: Site, eq: _Equation) -> None:
    eq.psi[x] = eq.inverse.apply(x, hop(x, eq.links, eq.psi, eq.adjoint) + eq.b[x] * 2, eq.adjoint)


@Kernel
def _odd_residual(x: Site, rhs: Any, eq: _Equation, weights: Any, coordinates: Any, total: Any) -> None:
    residual = eq.residual(x)
    total.accumulate(norm2(residual))
    rhs[x] = eq.inverse.apply(x, residual, eq.adjoint) * (2 * weights[coordinates[x][3]])


@Kernel
def _site_norms(x: Site, index: Any, out: Any, eq: _Equation) -> None:
    out[index[x]] = [norm2(eq.residual(x)), norm2(eq.psi[x])]


@Kernel
def _correct(x: Site, correction: Any, factor: Any, solution: Any, first: Any) -> None:
    psi = _Columns(solution, first)
    psi[x] = where(factor[x] > 0, psi[x] + correction[x] * factor[x], psi[x])


class System:
    """D solution = source, for `columns` of them from `first` on. The even sites follow from the odd ones."""

    def __init__(self, D: WilsonClover, source: Field, solution: Field, first: int, columns: int) -> None:
        self.lattice, self.device, self.columns = D.lattice, D.lattice.device, columns
        operator = (D.links(F64, columns), D.site_term, D.site_inverse(F64), D.is_adjoint)
        self._equation = _Equation(source, solution, np.uint32(first) if columns < source.columns else 0, *operator)
        self._total, self._factor = Scalars(self.device, columns), Scalars(self.device, columns)

    def residual(self, rhs: Field, weights: np.ndarray) -> np.ndarray:
        """The norm of each column's residual. `rhs` becomes that of the Schur system, times weights[t, column]."""
        lattice, equation, columns = self.lattice, self._equation, self.columns
        table = self.device.asarray(np.ascontiguousarray(weights, float))
        by_time = Buffer.wrap(Sites(self.device, len(weights)), REAL, table, columns)
        _solve_even(equation, over=lattice.parity[EVEN], precision=F64, columns=columns)
        arguments = (rhs, equation, by_time, lattice.coordinates, self._total)
        _odd_residual(*arguments, over=lattice.parity[ODD], precision=F64, columns=columns)
        return np.sqrt(self._total.get()[:columns])

    def correct(self, correction: Field, factors: np.ndarray) -> None:
        """Add factor * correction to the odd sites. A column with factor 0 may hold anything, even NaN."""
        equation = self._equation
        _correct(correction, self._factor.set(factors), equation.solution, equation.first, columns=self.columns)

    def slice_norms(self, scratch: Field) -> np.ndarray:
        """The norms of the full system's residual and of the solution, with axes [which, t, column].

        It overwrites `scratch`, a vector like those of `residual`.
        """
        lattice, volume, times = self.lattice, self.lattice.local_volume, self.lattice.local_dims[3]
        norms = scratch.data.view(float)[: 2 * self.columns * volume]
        layout = Layout.strided(_TWO_NORMS, (self.columns * volume,), 1, volume)
        out = Buffer.wrap(lattice.sites, _TWO_NORMS, norms, self.columns, layout)
        _site_norms(lattice.natural_index, out, self._equation, precision=F64, columns=self.columns)
        totals = np.zeros((2, self.columns, lattice.dims[3]))
        local = self.device.to_host(norms.reshape(2, self.columns, times, -1).sum(-1))
        totals[..., lattice.origin[3] : lattice.origin[3] + times] = local
        return np.sqrt(lattice.ranks.sum(totals)).swapaxes(1, 2)
