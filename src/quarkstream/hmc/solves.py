"""The many solves of a trajectory with one even-odd operator, at little cost beyond their products."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Scalars
from quarkstream.dirac.action import Action
from quarkstream.dirac.variation import apply_site_term
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import ODD, Field, blas
from quarkstream.solvers.attempts import DEGREE, hessenberg_of, polynomial_roots
from quarkstream.solvers.driver import solve
from quarkstream.solvers.krylov.arnoldi import gmres_residuals
from quarkstream.solvers.krylov.bicgstab import BiCGStab
from quarkstream.solvers.krylov.polynomial import PolynomialInverse
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.multigrid.setup import Multigrid

_BYTES_PER_REAL = 56  # of all vectors
# An iteration overshoots by one degree on average. The degree for the decades that the longest polynomial gains:
_DEGREES = ((2.7, 4), (1.2, 8), (0.0, DEGREE))


class Solved(NamedTuple):
    solution: Field
    products: int  # with M, or with multigrid its iterations
    residual: float


def _residual(x: Site, product: Any, out: TracedArray, b: TracedArray, squares: Any) -> None:
    out[x] = residual = b[x] - product
    squares[0].accumulate(norm2(residual))
    squares[1].accumulate(norm2(b[x]))


class _Recorded:
    """BiCGStab under a polynomial, in single precision, with the true residual in double."""

    def __init__(self, M: LinearMap, roots: list[complex], columns: int) -> None:
        inverse = PolynomialInverse(M.bind(M.fastest, columns), roots) if len(roots) > 1 else None
        self.method = method = BiCGStab(M.bind(F32, columns), inverse, len(roots))
        exact, device = M.bind(F64, columns), M.lattice.device
        self.b, self.x, self._squares = (
            exact.vector(),
            exact.vector(),
            (Scalars(device, columns), Scalars(device, columns)),
        )
        with device.record() as self._begin:
            exact.apply(self.x, _residual, method.rhs, self.b, self._squares)
            method.start(False)
        with device.record() as self._go_on:
            blas.combine(self.x, [(1, self.x), (1, method.correction)])
            exact.apply(self.x, _residual, method.rhs, self.b, self._squares)
            method.start(True)

    def solve(self, tol: float, most: float) -> tuple[int, float] | None:
        """The rest of `Solved`, or None if the iteration stalls or needs more than `most` products."""
        method, products = self.method, 0
        self._begin()
        b2 = self._squares[1].get()
        true = float(np.max(self._squares[0].get() / b2))
        while true > tol**2:
            target, now = max(0.7 * tol**2, true * method.reach**2), true
            best, best_at = now, products
            while now > target:
                products += method.advance() * method.products_per_iteration
                now = float(np.max(method.residual2.get() / b2))
                best, best_at = (now, products) if now < best else (best, best_at)
                if products > most or products - best_at > max(method.patience, best_at):
                    return None
            self._go_on()
            true, before = float(np.max(self._squares[0].get() / b2)), true
            if not true < 0.9 * before and not true <= tol**2:
                return None
        return (products, true**0.5) if np.isfinite(true) else None


def _roots(M: LinearMap) -> list[complex]:
    decades = -np.log10(gmres_residuals(hessenberg_of(M, DEGREE))[-1])
    return polynomial_roots(M, next((degree for least, degree in _DEGREES if decades >= least), DEGREE))


def by_krylov(D: Action, rhs: Field, tol: float, guess: Field | None = None, most: float = inf) -> Solved | None:
    """D.even_odd⁻¹ rhs, or None if BiCGStab stalls or needs more than `most` products."""
    M, columns = D.even_odd, rhs.columns
    # The even-odd operator of D† has the conjugate spectrum, and the polynomials are real.
    plain = (D.adjoint if D.is_adjoint else D).even_odd
    size = _BYTES_PER_REAL * M.space.reals * columns
    M.update(thorough=False)
    recorded = M.workspace(("hmc", columns), size, lambda: _Recorded(M, _roots(plain), columns))
    blas.copy(recorded.b, rhs)
    blas.clear(recorded.x) if guess is None else blas.copy(recorded.x, guess)
    with np.errstate(all="ignore"):
        report = recorded.solve(tol, most)
    return Solved(recorded.x.copy(), *report) if report else None


def solve_even_odd(D: Action, rhs: Field, tol: float, guess: Field | None, solver: str) -> Solved:
    """D.even_odd⁻¹ rhs. `solver` is "krylov", or one for `D.solve`, which also takes over if the first stalls."""
    if solver == "krylov" and D.is_indefinite:
        solver = "cg"
    elif solver == "krylov":
        if solved := by_krylov(D, rhs, tol, guess):
            return solved
        solver = "bicgstab"
    elif solver == "multigrid":
        Multigrid.of(D).restarts_late = True
    # M⁻¹ rhs is the odd part of D⁻¹ A rhs.
    source, start = (Field.zeros(D.lattice, D.element, F64, rhs.columns) for _ in range(2))
    apply_site_term(rhs, source, D.site_term, D.is_adjoint, 1)
    if guess is not None:
        blas.copy(start, guess, over=D.lattice.parity[ODD])
    blas.copy(out := rhs.like(), solve(D, source, tol, solver=solver, guess=start, every_slice=False))
    last = D.last_solve
    assert last
    return Solved(out, last.iterations, last.residual)
