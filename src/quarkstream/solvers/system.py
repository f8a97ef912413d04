"""The double-precision side of a solve: the true residual, and the solution that corrections are added to."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars, Sites
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.storage import REAL, Element, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.lattice.boundary import TIME, SliceWeights
from quarkstream.solvers.operator import Operator
from quarkstream.solvers.space import Space

_TWO_NORMS = Element((2,), False)


class Columns(NamedTuple):
    """Inside a kernel: the columns of a field from `first` on."""

    field: Any
    first: Any

    @classmethod
    def of(cls, field: Field, first: int, count: int) -> "Columns":
        return cls(field, np.uint32(first) if count < field.columns else 0)

    def __getitem__(self, x: Site) -> Any:  # type: ignore[override]
        field, first = self
        return field[x, x.column + first]

    def __setitem__(self, x: Site, value: Any) -> None:
        field, first = self
        field[x, x.column + first] = value


class ByTime(NamedTuple):
    """Inside a kernel: a number for each time slice and column."""

    table: Any
    coordinates: Any

    def at(self, x: Site) -> Any:
        return self.table[self.coordinates[x][TIME]]


class SiteNorms(NamedTuple):
    """Inside a kernel: where the squares of a site's residual and solution go."""

    out: Any
    index: Any

    def note(self, x: Site, residual: Any, solution: Any) -> None:
        self.out[self.index[x]] = [norm2(residual), norm2(solution)]


@Kernel
def _correct(x: Site, correction: Any, factor: Any, solution: Columns, mask: SliceWeights) -> None:
    solution[x] = where(factor[x] > 0, solution[x] + correction[x] * (factor[x] * mask.at(x)), solution[x])


class System(ABC):
    """A solution = source, for `columns` of them from `first` on."""

    def __init__(self, space: Space, source: Field, solution: Field, first: int, columns: int) -> None:
        self.space, self.lattice, self.device, self.columns = space, space.lattice, space.lattice.device, columns
        self.source, self.solution = Columns.of(source, first, columns), Columns.of(solution, first, columns)
        self._total, self._factor = space.scalars(columns), Scalars(self.device, columns)

    @abstractmethod
    def launch_residual(self, rhs: Field, weights: ByTime, total: Scalars) -> None:
        """Sum the square of the true residual, and make `rhs` the reduced map's residual times the weights."""

    @abstractmethod
    def launch_site_norms(self, norms: SiteNorms) -> None: ...

    def residual(self, rhs: Field, weights: np.ndarray) -> np.ndarray:
        """The norm of each column's residual. `rhs` becomes that of the reduced map, times weights[t, column]."""
        table = self.device.asarray(np.ascontiguousarray(weights, float))
        by_time = Buffer.wrap(Sites(self.device, len(weights)), REAL, table, self.columns)
        self.launch_residual(rhs, ByTime(by_time, self.lattice.coordinates), self._total)
        return np.sqrt(self._total.get())

    def correct(self, correction: Field, factors: np.ndarray) -> None:
        """Add factor * correction on its sites. A column with factor 0 may hold anything, even NaN."""
        _correct(correction, self._factor.set(factors), self.solution, self.space.mask, columns=self.columns)

    def sharpen(self) -> bool:
        """The residual has stalled. True if the system now rounds less, so that it is worth going on."""
        return False

    def slice_norms(self, scratch: Field) -> np.ndarray:
        """The norms of the residual and of the solution, with axes [which, t, column]. It may overwrite `scratch`."""
        lattice, volume, times = self.lattice, self.lattice.local_volume, self.lattice.local_dims[TIME]
        size = 2 * self.columns * volume
        norms = scratch.data.view(float)[:size] if scratch.nbytes >= 8 * size else self.device.empty(size, float)
        if self.space.sites.parity is not None:
            norms.fill(0)
        layout = Layout.strided(_TWO_NORMS, (self.columns * volume,), 1, volume)
        out = Buffer.wrap(lattice.sites, _TWO_NORMS, norms, self.columns, layout)
        self.launch_site_norms(SiteNorms(out, lattice.natural_index))
        totals = np.zeros((2, self.columns, lattice.dims[TIME]))
        local = self.device.to_host(norms.reshape(2, self.columns, times, -1).sum(-1))
        totals[..., lattice.origin[TIME] : lattice.origin[TIME] + times] = local
        return np.sqrt(self.space.grouped(lattice.ranks.sum(totals).swapaxes(0, 1))).transpose(1, 2, 0)


def _weigh_residual(x: Site, product: Any, b: Any, mask: SliceWeights, rhs: Any, weights: ByTime, total: Any) -> None:
    residual = b[x] * mask.at(x) - product
    total.accumulate(norm2(residual))
    rhs[x] = residual * weights.at(x)


def _note_norms(x: Site, product: Any, b: Any, mask: SliceWeights, solution: Any, norms: SiteNorms) -> None:
    norms.note(x, b[x] * mask.at(x) - product, solution[x])


def batch_of(field: Field, first: int, columns: int) -> Field:
    """Some columns as a field: a copy, unless they are all."""
    if columns == field.columns:
        return field
    batch = Field.empty(field.sites, field.element, field.precision, columns)
    blas.copy_columns(batch, 0, field, first, columns)
    return batch


class PlainSystem(System):
    """For a map that is iterated on as it is."""

    def __init__(self, A: Operator, source: Field, solution: Field, first: int) -> None:
        super().__init__(A.space, source, solution, first, A.columns)
        self._A, self._b = A, batch_of(source, first, A.columns)
        self._whole, self._first = solution, first

    def _current(self) -> Field:
        return batch_of(self._whole, self._first, self.columns)

    def launch_residual(self, rhs: Field, weights: ByTime, total: Scalars) -> None:
        self._A.apply(self._current(), _weigh_residual, self._b, self.space.mask, rhs, weights, total)

    def launch_site_norms(self, norms: SiteNorms) -> None:
        solution = self._current()
        self._A.apply(solution, _note_norms, self._b, self.space.mask, solution, norms)
