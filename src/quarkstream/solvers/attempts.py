"""The Krylov methods for a linear map, from the fastest to the surest."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from quarkstream.errors import InputError
from quarkstream.kernel.ir import F16, F32, F64, Type
from quarkstream.solvers.deflation.plan import Plan
from quarkstream.solvers.krylov.arnoldi import arnoldi, gmres_residuals, gmres_roots
from quarkstream.solvers.krylov.bicgstab import BiCGStab
from quarkstream.solvers.krylov.cg import ConjugateGradient, NormalEquations
from quarkstream.solvers.krylov.flexible_cg import PolynomialCG
from quarkstream.solvers.krylov.method import Method
from quarkstream.solvers.krylov.polynomial import PolynomialInverse
from quarkstream.solvers.krylov.squared import PreconditionedNormalEquations, fitted_polynomial
from quarkstream.solvers.maps import LinearMap

DEGREE = 16


class Attempt(NamedTuple):
    description: str
    make: Callable[[int], Method]  # for a number of columns
    column_bytes: float
    setup: Hashable = None  # what else its methods hold


def hessenberg_of(M: LinearMap, steps: int) -> np.ndarray:
    """Of M and a random vector."""

    def fit() -> np.ndarray:
        operator = M.bind(F32, 1)
        start = operator.vector()
        M.space.randomise(start, seed=2)
        return arnoldi(operator, start, steps)

    return M.remember(("hessenberg", steps), fit)


def polynomial_roots(M: LinearMap, degree: int) -> list[complex]:
    """Of the GMRES polynomial for a random vector."""
    hessenberg = hessenberg_of(M, max(degree, DEGREE))
    return M.remember(("roots", degree), lambda: gmres_roots(hessenberg, degree))


def early_rate(M: LinearMap) -> float:
    """The decades that each of that polynomial's last four products gains, or infinity if it needs fewer."""
    if len(polynomial_roots(M, DEGREE)) < DEGREE:
        return np.inf
    left = gmres_residuals(hessenberg_of(M, DEGREE))
    return float(np.log10(left[-5] / left[-1]) / 4)


def _bytes(M: LinearMap, vectors: int, precision: Type) -> int:
    """For each column. The operator has one more vector for itself."""
    return (vectors + 1) * precision.bytes * M.space.reals


def _with_polynomial(M: LinearMap, precision: Type) -> Attempt:
    def make(columns: int) -> Method:
        roots, outer = polynomial_roots(M, DEGREE), M.bind(F32, columns)
        if len(roots) < 2:
            return BiCGStab(outer)
        return BiCGStab(outer, PolynomialInverse(M.bind(precision, columns), roots), len(roots))

    size = _bytes(M, BiCGStab.vectors, F32) + _bytes(M, PolynomialInverse.vectors, precision)
    return Attempt(f"BiCGStab with a {8 * precision.bytes}-bit polynomial", make, size)


def _with_squared_polynomial(M: LinearMap) -> Attempt:
    method, precision = PreconditionedNormalEquations, M.fastest

    def make(columns: int) -> Method:
        polynomial = M.remember("chebyshev", lambda: fitted_polynomial(M.normal.bind(precision, M.space.group)))
        return method(M.bind(F32, columns), M.normal.bind(precision, columns), polynomial)

    size = _bytes(M, method.vectors, F32) + _bytes(M, method.narrow_vectors, precision)
    return Attempt(f"CG with a {8 * precision.bytes}-bit polynomial", make, size)


def planned_attempts(plan: Plan, deflates: bool) -> list[Attempt]:
    """For a map with a shifted form. They come before its `krylov_attempts`."""
    size = _bytes(plan.M.base, PolynomialCG.vectors, F32)
    return [
        Attempt(
            "CG with a polynomial" + (" and low modes" if modes else ""),
            partial(PolynomialCG, *plan.M, polynomial=plan.polynomial(modes), modes=modes),
            size,
            modes,
        )
        for modes in ([plan.modes, None] if deflates and plan.modes else [None])
    ]


def _plain(
    M: LinearMap, name: str, method: type[BiCGStab | ConjugateGradient | NormalEquations], kind: Type
) -> Attempt:
    return Attempt(
        f"{name} in {8 * kind.bytes} bits",
        lambda columns: method(M.bind(kind, columns)),
        _bytes(M, method.vectors, kind),
    )


def krylov_attempts(M: LinearMap, solver: str) -> list[Attempt]:
    cg = partial(_plain, M, "CG", ConjugateGradient if M.is_positive else NormalEquations)
    if M.is_indefinite:
        if solver == "bicgstab":
            raise InputError("BiCGStab does not converge on this operator: choose the solver auto or cg")
        return [_with_squared_polynomial(M), cg(F32), cg(F64)]
    if solver == "cg" or (M.is_positive and solver != "bicgstab"):
        return [cg(F32), cg(F64)]
    polynomials = [_with_polynomial(M, precision) for precision in ((F16, F32) if M.fastest is F16 else (F32,))]
    return [*polynomials, _plain(M, "BiCGStab", BiCGStab, F64), cg(F64)]
