"""Conjugate gradients: on a positive map itself, and on the normal equations of any other."""

from typing import Any, NamedTuple

from quarkstream.devices import Kernel
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import blas
from quarkstream.solvers.krylov.method import REACH, Method, ratio
from quarkstream.solvers.operator import AdjointInput, Operator, store_with_norm

_ITERATIONS_PER_REPLAY = 8
# Double precision is the last resort. CG can rest for thousands of products while it finds a near-zero mode.
_PATIENCE = {F32: Method.patience, F64: 40_000}


class _Coefficients(NamedTuple):
    alpha: Any
    beta: Any
    curvature: Any
    gradient2: Any
    previous_gradient2: Any


def _coefficients(M: Operator) -> _Coefficients:
    return _Coefficients(*(M.scalars() for _ in _Coefficients._fields))


@Kernel
def _alpha(x: Site, c: _Coefficients) -> None:
    c.alpha[x] = ratio(c.gradient2[x], c.curvature[x])
    c.previous_gradient2[x] = c.gradient2[x]


@Kernel
def _beta(x: Site, c: _Coefficients) -> None:
    c.beta[x] = ratio(c.gradient2[x], c.previous_gradient2[x])


@Kernel
def _turn(x: Site, correction: Any, p: Any, r: Any, c: _Coefficients) -> None:
    """The step along the old direction waits until now, when that is read anyway."""
    correction[x] = correction[x] + p[x] * c.alpha[x]
    p[x] = r[x] + p[x] * c.beta[x]


def _descend(x: Site, product: Any, r: Any, c: _Coefficients) -> None:
    r[x] = residual = r[x] - product * c.alpha[x]
    c.gradient2.accumulate(norm2(residual))


class ConjugateGradient(Method):
    """For a positive map. It keeps its direction when it resumes, so a true residual costs it no progress."""

    name = "cg"
    products_per_iteration = 1
    vectors = 5

    def __init__(self, M: Operator) -> None:
        # Its maps are as ill-conditioned as the squares of others', so the residual parts sooner from the true one.
        self.reach = 1e-2 if M.precision is F32 else REACH[M.precision]
        self.patience = _PATIENCE[M.precision]
        self.rhs, self.correction, self._p = (M.vector() for _ in range(3))
        self._c = c = _coefficients(M)
        self.residual2 = c.gradient2
        with M.device.record() as self._iterations:
            for _ in range(_ITERATIONS_PER_REPLAY):
                _beta(c)
                _turn(self.correction, self._p, self.rhs, c)
                M.begin(self._p, c.curvature)
                _alpha(c)
                M.complete(self._p, _descend, self.rhs, c)

    def start(self, resume: bool) -> None:
        forgotten = () if resume else (self._p, self._c.previous_gradient2)
        for buffer in (self.correction, self._c.alpha, *forgotten):
            blas.clear(buffer)
        blas.norm2_into(self.rhs, self.residual2)

    def advance(self) -> int:
        self._iterations()
        return _ITERATIONS_PER_REPLAY

    def finish(self) -> None:
        blas.combine(self.correction, [(1, self.correction), (self._c.alpha, self._p)])


@Kernel
def take_step(x: Site, correction: Any, r: AdjointInput, p: Any, w: Any, alpha: Any, r2: Any) -> None:
    correction[x] = correction[x] + p[x] * alpha[x]
    r[x] = residual = r.vector[x] - w[x] * alpha[x]
    r2.accumulate(norm2(residual))


class NormalEquations(Method):
    """Slow, but it converges for any invertible map. It minimises the residual of M itself, not that of M†M."""

    name = "cg"
    products_per_iteration = 2
    vectors = 4

    def __init__(self, M: Operator) -> None:
        self.reach, self.patience = REACH[M.precision], _PATIENCE[M.precision]
        self.rhs, self.correction, self._p, self._w = (M.vector() for _ in range(4))
        p, w = self._p, self._w
        r = M.adjoint_input(self.rhs, scratch=w)
        self._c = c = _coefficients(M)
        self.residual2 = M.scalars()
        with M.device.record() as self._descend:
            take_step(self.correction, r, p, w, c.alpha, self.residual2)
            M.apply_adjoint(r, store_with_norm, w, c.gradient2)
            _beta(c)
            blas.combine(p, [(1, w), (c.beta, p)])
        with M.device.record() as self._iterations:
            for _ in range(_ITERATIONS_PER_REPLAY):
                M.apply(p, store_with_norm, w, c.curvature)
                _alpha(c)
                self._descend()

    def start(self, resume: bool) -> None:
        # A step of length zero, and a new direction that is the gradient alone.
        for buffer in (self.correction, self._p, self._w, self._c.alpha, self._c.previous_gradient2):
            blas.clear(buffer)
        self._descend()

    def advance(self) -> int:
        self._iterations()
        return _ITERATIONS_PER_REPLAY
