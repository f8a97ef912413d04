"""Flexible GMRES: the outer solver of multigrid, and the solver of its coarse levels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Program, Scalars
from quarkstream.kernel.algebra import inner, norm2
from quarkstream.kernel.ir import F16, F32, Type
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import blas
from quarkstream.solvers.krylov.method import HALF_NORM, REACH, Method, normalise, ratio
from quarkstream.solvers.operator import Product, store


@Kernel
def _overlaps(x: Site, w: Any, basis: Any, overlaps: Any) -> None:
    overlaps.accumulate([inner(v[x], w[x]) for v in basis])


@Kernel
def _project_out(x: Site, w: Any, basis: Any, overlaps: Any, length2: Any) -> None:
    rest = w[x] - sum(v[x] * (overlap / HALF_NORM**2) for v, overlap in zip(basis, overlaps[x]))
    w[x] = rest
    length2.accumulate(norm2(rest))


@Kernel
def _least_squares(x: Site, overlaps: Any, lengths2: Any, weights: Any, residual2: Any) -> None:
    """Minimise the residual over the Krylov space, by Givens rotations of its Hessenberg matrix."""
    size = len(overlaps)
    rows = np.zeros((size + 1, size + 1), object)  # the last column is the right-hand side
    rows[0, size] = lengths2[0][x].sqrt()
    for j in range(size):
        rows[: j + 1, j], rows[j + 1, j] = overlaps[j][x] / HALF_NORM, lengths2[j + 1][x].sqrt()
    for j in range(size):
        a, b = rows[j : j + 2, j]
        rotation = np.array([[a.conjugate(), b], [-b, a]]) * ratio(1, norm2([a, b]).sqrt())
        rows[j : j + 2, j:] = rotation @ rows[j : j + 2, j:]
    solution = np.zeros(weights.element.shape, object)
    for j in reversed(range(size)):
        solution[j] = ratio(rows[j, size] - rows[j, :size] @ solution[:size], rows[j, j].real)
    weights[x], residual2[x] = solution, norm2(rows[size, size])


@Kernel
def _assemble(x: Site, out: Any, directions: Any, weights: Any) -> None:
    out[x] = sum(z[x] * weight for z, weight in zip(directions, weights[x]))


class FlexibleGmres(Method):
    """Up to `size` iterations from one start. The basis is stored in `precision`; the operator M is applied in its own.

    `preconditioner(out, v)` is given vectors of length HALF_NORM.
    """

    name = "multigrid"
    products_per_iteration = 50  # what a cycle is worth, for noticing a stall

    def __init__(self, M: Product, preconditioner: Callable[[Any, Any], None], size: int, precision: Type) -> None:
        self.M, self.preconditioner, self.size, self.precision = M, preconditioner, size, precision
        self.reach = 1e-3 if precision is F16 else REACH[F32]
        self.rhs = self.correction = M.vector()
        self._basis, self._directions = ([M.vector(precision) for _ in range(size)] for _ in range(2))
        self._programs: dict[tuple[str, int], Program] = {}
        self._overlaps = [Scalars(M.device, M.columns, Element((j + 1,))) for j in range(size)]
        self._lengths2 = [Scalars(M.device, M.columns) for _ in range(size + 1)]
        self._weights, self.residual2 = Scalars(M.device, M.columns, Element((size,))), Scalars(M.device, M.columns)
        self._done = 0

    def start(self, resume: bool = False) -> None:
        self._done, self.exhausted = 0, False
        blas.norm2_into(self.rhs, self._lengths2[0])
        blas.copy(self.residual2, self._lengths2[0])

    def _normalise(self, j: int) -> None:
        normalise(self._basis[j], self.rhs, self._lengths2[j])

    def _extend(self, j: int) -> None:
        w, basis = self.rhs, self._basis[: j + 1]
        self.M.apply(self._directions[j], store, w)
        _overlaps(w, basis, self._overlaps[j])
        _project_out(w, basis, self._overlaps[j], self._lengths2[j + 1])

    def _minimise(self, j: int) -> None:
        _least_squares(self._overlaps[: j + 1], self._lengths2[: j + 2], self._weights, self.residual2)

    def _replay(self, part: Callable[[int], None]) -> None:
        """A part of this iteration, recorded on first use: preparing launches takes longer than small ones run."""
        key = (part.__name__, self._done)
        if key not in self._programs:
            with self.M.device.record() as program:
                part(self._done)
            self._programs[key] = program
        self._programs[key]()

    def _iterate(self) -> None:
        self._replay(self._normalise)
        self.preconditioner(self._directions[self._done], self._basis[self._done])
        self._replay(self._extend)

    def advance(self) -> int:
        self._iterate()
        self._replay(self._minimise)
        self._done += 1
        self.exhausted = self._done == self.size
        return 1

    def finish(self, out: Buffer | None = None) -> None:
        _assemble(out or self.correction, self._directions[: self._done], self._weights, precision=F32)

    def solve_into(self, out: Buffer) -> None:
        """All `size` iterations on `rhs`. Nothing waits for the device, so this can be recorded."""
        blas.norm2_into(self.rhs, self._lengths2[0])
        self._done = 0
        for _ in range(self.size):
            self._iterate()
            self._done += 1
        self._minimise(self.size - 1)
        self.finish(out)
