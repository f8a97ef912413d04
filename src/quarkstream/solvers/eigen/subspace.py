"""Chebyshev-filtered subspace iteration (Zhou, Saad, Tiago and Chelikowsky, J. Comput. Phys. 219, 172)."""

from dataclasses import dataclass
from math import log, prod
from typing import NamedTuple

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.kernel.storage import Element
from quarkstream.lattice import Field, Lattice
from quarkstream.solvers.eigen.basis import Basis, Rayleigh
from quarkstream.solvers.eigen.chebyshev import Step, chebyshev_filter, growth_rate, upper_bound
from quarkstream.solvers.memory import fits
from quarkstream.solvers.space import Space

MAX_COUNT = 1024  # the columns of one field
_MAX_DEGREE = 2000
_SKEW = 1e5  # how far a filter may tilt a vector towards lower ones, if the basis is to stay independent
_PATIENCE = 20  # iterations without progress
_ROUNDING = 1e-13  # of a residual, relative to the largest eigenvalue


@dataclass(frozen=True)
class Eigenpairs:
    """`values` ascend along their first axis. `vectors` has an orthonormal column for each."""

    values: np.ndarray
    vectors: Field
    residuals: np.ndarray  # |A v - value v|, shaped like `values`
    applications: int  # of the operator, to the vector that needed most


class Problem(NamedTuple):
    name: str
    step: Step  # it acts on fields of `space` with `columns` columns, each of which holds vectors of `element`
    columns: int
    space: Space
    element: Element
    by_slice: bool  # whether the operator keeps time slices apart

    @property
    def lattice(self) -> Lattice:
        return self.space.lattice

    @property
    def vectors_per_column(self) -> int:
        return self.space.element.components // self.element.components

    @property
    def dimension(self) -> int:
        return self.space.dimension // self.vectors_per_column // (self.lattice.dims[3] if self.by_slice else 1)


def _choose_filter(
    values: np.ndarray, residuals: np.ndarray, count: int, tol: float, upper: float
) -> tuple[np.ndarray, float]:
    """The degree for each vector, which is 0 if it is finished, and the cutoff for the next iteration."""
    lowest, last = values[:, 0], values[:, count - 1]
    # The cutoff stays clear of the last wanted value, even if the spare vectors are degenerate with it.
    clear = 1.01 * last + 0.1 * (last - lowest) + 1e-8 * upper
    cutoff = min(max(values[:, -1].max(), clear.max()), 0.98 * upper)
    # Other vectors hold an eigenvector only as far as its own Ritz vector is wrong.
    errors = np.clip(residuals / np.maximum(cutoff - values, 1e-30), 1e-9, 1)
    least = np.maximum.accumulate(values * (1 - errors), axis=1)  # an eigenvalue is no lower than the one before
    with np.errstate(divide="ignore", invalid="ignore"):
        safe = np.log(_SKEW / errors) / growth_rate(least, cutoff, upper)
        needed = np.log(10 * residuals / tol) / growth_rate(values, cutoff, upper)
    needed = np.where(residuals > tol / 4, needed, 0).max(axis=0)
    needed[count:] = 0  # spare vectors keep up with the slowest
    return np.ceil(np.minimum(np.maximum.accumulate(needed), min(safe.min(), _MAX_DEGREE))).astype(int), float(cutoff)


class _Subspace:
    """The vectors V, and AV."""

    def __init__(self, problem: Problem, seed: int, size: int) -> None:
        self.problem, self.seed, self.size = problem, seed, 0
        self.width = problem.columns * problem.vectors_per_column  # vectors in a block
        problem.lattice.device.require(self.bytes_for(size), f"a search among {size} eigenvectors")
        self._v, self._w = (problem.space.vector(columns=problem.columns) for _ in range(2))
        problem.space.randomise(self._v, seed)
        self.upper = upper_bound(problem.step, self._v, self._w)
        if not np.isfinite(self.upper):
            raise InputError(f"{problem.name} has no eigenvalues: the gauge field is not finite")
        self.V, self.AV = (Basis(problem.space.sites, problem.element, 0) for _ in range(2))
        self.grow(size)

    def bytes_for(self, size: int) -> int:
        return (2 * size + 7 * self.width) * 16 * prod(self.problem.element.shape) * self.problem.space.sites.count

    def grow(self, size: int) -> None:
        """Add blocks of random vectors until there are at least `size`, or they span everything."""
        new = range(self.size, min(size, self.problem.dimension), self.width)
        self.size += len(new) * self.width
        self.V = self.V.widened(self.size)
        self.AV = self.AV.widened(self.size)
        for first in new:
            self.problem.space.randomise(self._v, self.seed, first)
            self._keep(first)

    def _keep(self, first: int) -> None:
        self.problem.step(self._w, self._v, 1.0, 0.0, 0.0)
        self.V.store(first, self._v)
        self.AV.store(first, self._w)

    def rotate(self) -> tuple[np.ndarray, np.ndarray]:
        return Rayleigh(self.V, self.AV, min(self.size, self.problem.dimension), self.problem.by_slice).rotate()

    def refresh(self, degrees: np.ndarray | None = None, cutoff: float = 0.0) -> int:
        """Filter each block to the highest degree of its vectors, and recompute AV. It gives the most applications."""
        degree = 0
        for first in range(0, self.size, self.width):
            self.V.load(first, self._v)
            if degrees is not None and (degree := int(degrees[first : first + self.width].max())):
                degree |= 1
                chebyshev_filter(self.problem.step, self._v, self._w, degree, cutoff, self.upper)
                self._v, self._w = self._w, self._v
            self._keep(first)
        return degree + 1


def _converge(space: _Subspace, count: int, tol: float) -> tuple[np.ndarray, np.ndarray, int]:
    """The Ritz values, their residuals and the applications of the operator."""
    problem, upper = space.problem, space.upper
    applications, slow = 1, 0
    values, residuals = space.rotate()
    best = residuals[:, :count].max()
    while True:
        if space.size < problem.dimension:
            applications += space.refresh(*_choose_filter(values, residuals, count, tol, upper))
        else:  # Rayleigh-Ritz is exact, and is repeated only to remove rounding
            applications += space.refresh()
        values, residuals = space.rotate()
        worst = residuals[:, :count].max()
        progress.report("eigenpairs", log(worst / upper) / log(tol / upper) if worst > tol else 1)
        if worst <= tol:
            return values, residuals, applications
        slow, best = (0, worst) if worst < best / 4 else (slow + 1, best)
        # The basis may end inside a cluster of eigenvalues, which no filter can part. A wider one holds all of it.
        wider = space.size * 3 // 2 + 1
        should_grow = slow >= 2 and worst > _ROUNDING * upper and space.size < min(problem.dimension, 2 * count + 500)
        if should_grow and fits(problem.lattice, space.bytes_for(wider)):
            space.refresh()
            space.grow(wider)
            values, residuals = space.rotate()
            slow, best = -1, residuals[:, :count].max()
        elif slow > _PATIENCE:
            raise ConvergenceError(f"the eigenpairs of {problem.name} reached a residual of {worst:.2e}, not {tol:.2e}")


def lowest_eigenpairs(problem: Problem, count: int, tol: float, seed: int) -> Eigenpairs:
    count = whole_number("count", count, 1, min(problem.dimension, MAX_COUNT))
    if not 0 < real_number("tol", tol, 0, 1) < 1:
        raise InputError(f"tol must be between 0 and 1, not {tol!r}")
    # Spare vectors widen the gap to the part of the spectrum that the filter damps.
    space = _Subspace(problem, seed, count + max(count // 4, 8))
    values, residuals, applications = _converge(space, count, tol)
    del space.AV
    vectors = problem.space._replace(element=problem.element).vector(columns=count)
    space.V.load(0, vectors)
    wanted = (slice(count), slice(None) if problem.by_slice else 0)
    return Eigenpairs(values.T[wanted], vectors, residuals.T[wanted], applications)
