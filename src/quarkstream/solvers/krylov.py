"""The Krylov methods for a Dirac operator, from the fastest to the surest."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from quarkstream.dirac.schur import SchurOperator
from quarkstream.dirac.wilson import WilsonClover
from quarkstream.kernel.ir import F16, F32, F64, Type
from quarkstream.lattice.random import fill_with_signs
from quarkstream.solvers.arnoldi import arnoldi, gmres_residuals, gmres_roots
from quarkstream.solvers.bicgstab import BiCGStab
from quarkstream.solvers.cg import ConjugateGradient
from quarkstream.solvers.method import Method
from quarkstream.solvers.polynomial import PolynomialInverse

DEGREE = 16


class Attempt(NamedTuple):
    description: str
    make: Callable[[WilsonClover, int], Method]  # for a number of columns
    bytes_per_real: int  # of an odd-site vector, over all the method's vectors


def _hessenberg(D: WilsonClover, steps: int) -> np.ndarray:
    """Of the Schur operator and a random vector."""

    def fit() -> np.ndarray:
        M = SchurOperator(D, F32, 1)
        start = M.vector()
        fill_with_signs(start, seed=2)
        return arnoldi(M, start, steps)

    return D.own.get(("hessenberg", steps, D.is_adjoint), fit)  # type: ignore[no-any-return]


def polynomial_roots(D: WilsonClover, degree: int) -> list[complex]:
    """Of the GMRES polynomial for a random vector."""
    hessenberg = _hessenberg(D, max(degree, DEGREE))
    return D.own.get(("roots", degree, D.is_adjoint), lambda: gmres_roots(hessenberg, degree))  # type: ignore[no-any-return]


def early_rate(D: WilsonClover) -> float:
    """The decades that each of that polynomial's last four products gains, or infinity if it needs fewer."""
    if len(polynomial_roots(D, DEGREE)) < DEGREE:
        return np.inf
    left = gmres_residuals(_hessenberg(D, DEGREE))
    return float(np.log10(left[-5] / left[-1]) / 4)


def _polynomial_bicgstab(precision: Type, D: WilsonClover, columns: int) -> Method:
    roots, M = polynomial_roots(D, DEGREE), SchurOperator(D, F32, columns)
    if len(roots) < 2:
        return BiCGStab(M)
    return BiCGStab(M, PolynomialInverse(SchurOperator(D, precision, columns), roots), len(roots))


def _plain(method: Callable[[SchurOperator], Method], precision: Type, D: WilsonClover, columns: int) -> Method:
    return method(SchurOperator(D, precision, columns))


def krylov_attempts(solver: str, fastest: Type) -> list[Attempt]:
    surest = Attempt("CG in 64 bits", partial(_plain, ConjugateGradient, F64), 40)
    if solver == "cg":
        return [Attempt("CG in 32 bits", partial(_plain, ConjugateGradient, F32), 20), surest]
    polynomials = [
        Attempt(f"BiCGStab with a {8 * p.bytes}-bit polynomial", partial(_polynomial_bicgstab, p), 24 + 4 * p.bytes)
        for p in ((F16, F32) if fastest is F16 else (F32,))
    ]
    return [*polynomials, Attempt("BiCGStab in 64 bits", partial(_plain, BiCGStab, F64), 48), surest]
