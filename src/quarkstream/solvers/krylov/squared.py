"""Conjugate gradients on the normal equations, with most products inside a polynomial of M†M in a narrow precision."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.ir import F16, F32
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.solvers.krylov.cg import take_step
from quarkstream.solvers.krylov.chebyshev import Polynomial
from quarkstream.solvers.krylov.lanczos import Lanczos
from quarkstream.solvers.krylov.method import HALF_NORM, REACH, Method, normalised, ratio
from quarkstream.solvers.operator import Operator, store_with_norm

MOST_DEGREE = 16
_LANCZOS_BLOCK, _LANCZOS_STEPS, _MARGIN = 4, 40, 1.03


def fitted_polynomial(A: Operator) -> Polynomial:
    """For a positive operator on one vector. Its odd degree keeps the inverse positive if the spectrum grows."""
    start, process, blocks = A.vector(F32), Lanczos(A, _LANCZOS_BLOCK), []
    A.space.randomise(start, seed=2)
    process.start(start, np.sqrt(A.space.grouped(start.norm2())))
    for _ in range(_LANCZOS_STEPS // _LANCZOS_BLOCK):
        blocks.append(process.advance())
        process.follow(process)
    alpha, beta, _ = np.nan_to_num(np.concatenate(blocks, axis=1)[..., 0], posinf=0, neginf=0)
    values = np.linalg.eigvalsh(np.diag(alpha) + np.diag(beta[:-1], -1))
    high = _MARGIN * float(values[-1]) or 1.0
    lowest = max(float(values[0]), 1e-12 * high)
    # Each outer step costs about three products in 16-bit arithmetic, and otherwise little more than one.
    most = MOST_DEGREE if A.device.arithmetic(A.precision) is F16 else MOST_DEGREE // 2
    degree = min(2 * ceil(0.25 * (high / lowest) ** 0.5), most)
    # With a lower end than this, the polynomial would make small eigenvalues of its own.
    return Polynomial(max(lowest, high / (2 * degree) ** 2), high, degree + 1)


class _Coefficients(NamedTuple):
    """Of the gradient g = M† r, its preconditioned form z, and the direction p."""

    g2: Any
    last_g2: Any
    overlap: Any  # of z with g, scaled as the polynomial gets it
    cross: Any  # and with the last g
    descent: Any  # z† g
    curvature: Any  # |M p|²
    alpha: Any
    beta: Any


@Kernel
def _narrow(x: Site, rhs: Any, last_rhs: Any, z: Any, previous: Any, g: Any, g2: Any, weight: Any) -> None:
    last_rhs[x] = rhs[x]
    rhs[x] = scaled = normalised(x, g, g2)
    z[x], previous[x] = scaled * weight, 0


def _iterate(x: Site, product: Any, previous: Any, z: Any, rhs: Any, inertia: Any, weight: Any) -> None:
    """In this form, rounding the weights does not shift the spectrum."""
    previous[x] = (z[x] - previous[x]) * inertia + (rhs[x] - product) * weight + z[x]


@Kernel
def _overlaps(x: Site, z: Any, rhs: Any, last_rhs: Any, c: _Coefficients) -> None:
    c.overlap.accumulate(inner(z[x], rhs[x]).real)
    c.cross.accumulate(inner(z[x], last_rhs[x]).real)


@Kernel
def _beta(x: Site, c: _Coefficients) -> None:
    """Polak and Ribière's, which bears a preconditioner that rounds."""
    descent = c.overlap[x] * c.g2[x].sqrt() / HALF_NORM
    c.beta[x] = ratio(descent - c.cross[x] * c.last_g2[x].sqrt() / HALF_NORM, c.descent[x])
    c.descent[x], c.last_g2[x] = descent, c.g2[x]


@Kernel
def _alpha(x: Site, c: _Coefficients) -> None:
    c.alpha[x] = ratio(c.descent[x], c.curvature[x])


class PreconditionedNormalEquations(Method):
    """It minimises the residual of M. `A` is M†M in the polynomial's precision. A true residual costs no progress."""

    name = "cg"
    vectors, narrow_vectors = 4, 6

    def __init__(self, M: Operator, A: Operator, polynomial: Polynomial) -> None:
        self.reach, self.products_per_iteration = REACH[M.precision], 2 * polynomial.degree
        self.rhs, self.correction, self._p, self._w = (M.vector() for _ in range(4))
        self._c = c = _Coefficients(*(M.scalars() for _ in _Coefficients._fields))
        self._narrow_rhs, self.residual2 = A.vector(), M.scalars()
        p, w = self._p, self._w
        r = M.adjoint_input(self.rhs, scratch=w)
        with M.device.record() as self._descend:
            take_step(self.correction, r, p, w, c.alpha, self.residual2)
            M.apply_adjoint(r, store_with_norm, w, c.g2)
        with M.device.record() as self._iteration:
            z = self._precondition(A, polynomial, w)
            _beta(c)
            blas.combine(p, [(1, z), (c.beta, p)])
            M.apply(p, store_with_norm, w, c.curvature)
            _alpha(c)
            self._descend()

    def _precondition(self, A: Operator, polynomial: Polynomial, gradient: Field) -> Field:
        rhs, last_rhs, z, previous = self._narrow_rhs, A.vector(), A.vector(), A.vector()
        (_, first), *steps = polynomial.steps()
        _narrow(rhs, last_rhs, z, previous, gradient, self._c.g2, first)
        for weights in steps:
            A.apply(z, _iterate, previous, z, rhs, *weights)
            z, previous = previous, z
        _overlaps(z, rhs, last_rhs, self._c, precision=F32)
        return z

    def start(self, resume: bool) -> None:
        forgotten = () if resume else (self._p, self._narrow_rhs, self._c.descent)
        for buffer in (self.correction, self._w, self._c.alpha, *forgotten):
            blas.clear(buffer)
        self._descend()

    def advance(self) -> int:
        self._iteration()
        return 1
