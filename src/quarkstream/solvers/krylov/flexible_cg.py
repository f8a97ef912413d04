"""Conjugate gradients around a polynomial in few bits, with or without low modes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from quarkstream.devices import Device, Kernel, Program
from quarkstream.kernel.algebra import inner, norm2
from quarkstream.kernel.ir import F32
from quarkstream.kernel.storage import COMPLEX
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.solvers.krylov.chebyshev import ChebyshevInverse, Polynomial
from quarkstream.solvers.krylov.method import Method, ratio
from quarkstream.solvers.maps import LinearMap

# Most of a source lies in the high modes. Short polynomials remove those for far less than the long one would.
_SMOOTHING_SPANS, _SMOOTHING = (16, 200), 3.0


class Deflation(Protocol):
    def correction(self, guess: Field, residual: Field, shifts: np.ndarray) -> Program:
        """Launches that add to `guess` what removes the low modes from its `residual`."""


class _Sums(NamedTuple):
    overlap: Any  # of the last product with the new proposal
    curvature: Any
    slope: Any
    alpha: Any
    beta: Any
    residual2: Any


def _subtract(x: Site, product: Any, out: Any, rhs: Any, v: Any, shift: Any) -> None:
    out[x] = rhs[x] - product - v[x] * shift[x]


@Kernel
def _beta(x: Site, s: _Sums) -> None:
    s.beta[x] = -ratio(s.overlap[x], s.curvature[x])


@Kernel
def _turn(x: Site, p: Any, z: Any, r: Any, s: _Sums) -> None:
    p[x] = direction = z[x] + p[x] * s.beta[x]
    s.slope.accumulate(inner(direction, r[x]))


def _keep_product(x: Site, product: Any, w: Any, p: Any, shift: Any, s: _Sums) -> None:
    w[x] = value = product + p[x] * shift[x]
    s.curvature.accumulate(inner(p[x], value).real)


@Kernel
def _alpha(x: Site, s: _Sums) -> None:
    s.alpha[x] = ratio(s.slope[x], s.curvature[x])


@Kernel
def _descend(x: Site, correction: Any, r: Any, p: Any, w: Any, unscale: Any, s: _Sums) -> None:
    correction[x] = correction[x] + p[x] * (s.alpha[x] * unscale)
    r[x] = residual = r[x] - w[x] * s.alpha[x]
    s.residual2.accumulate(norm2(residual))


class _Replayed:
    """Launches that are recorded when they are first needed, which after a good guess is never."""

    def __init__(self, device: Device, launch: Callable[[], None]) -> None:
        self._device, self._launch = device, launch

    @cached_property
    def _program(self) -> Program:
        with self._device.record() as program:
            self._launch()
        return program

    def __call__(self) -> None:
        if self._program.steps:
            self._program()


class PolynomialCG(Method):
    """Each direction is made conjugate to the last one, so the polynomial's rounding does no harm (Notay, SIAM J. Sci.
    Comput. 22, 1444). Low modes correct what the polynomial leaves, so they need not be exact (A-DEF2 in Tang, Nabben,
    Vuik and Erlangga, J. Sci. Comput. 39, 340).
    """

    reach = 1e-3
    vectors = 9  # in single precision, with the polynomial's and the operators' own

    def __init__(
        self,
        base: LinearMap,
        shifts: ArrayLike,
        scale: float,
        columns: int,
        polynomial: Polynomial,
        modes: Deflation | None,
    ) -> None:
        """The map is scale (base + shift), with one shift or one for each column."""
        self.name, self.products_per_iteration = "deflated cg" if modes else "cg", polynomial.degree
        K, shifts = base.bind(F32, columns), np.broadcast_to(shifts, columns)
        shift = K.scalars().set(shifts)
        correction, r, p, w, z = (K.vector() for _ in range(5))
        self.correction, self.rhs, self._p, self._w = correction, r, p, w
        real, number = K.scalars, lambda: K.scalars(COMPLEX)
        self._sums = s = _Sums(number(), real(), number(), number(), number(), real())
        self.residual2 = s.residual2
        compact = base.bind_compact(columns)
        # A long iteration would lose a third of its progress to the rounding of each result in 16 bits.
        is_short = modes or shifts.min() > polynomial.lower / 8
        inverse = ChebyshevInverse(compact, shift, compact.precision if is_short else F32)
        left = K.vector() if modes else r

        def take_proposal() -> None:
            K.apply(z, _subtract, r, r, z, shift)
            blas.combine(correction, [(1, correction), (1 / scale, z)])

        def smooth() -> None:
            for lower in (polynomial.upper / span for span in _SMOOTHING_SPANS):
                if lower > 4 * polynomial.lower:
                    inverse(Polynomial.damping(lower, polynomial.upper, _SMOOTHING), z, r)
                    take_proposal()

        def deflate() -> None:
            if modes:
                blas.clear(z)
                modes.correction(z, r, shifts)()
                take_proposal()

        def iterate() -> None:
            inverse(polynomial, z, r)
            if modes:
                K.apply(z, _subtract, left, r, z, shift)
                modes.correction(z, left, shifts)()
            blas.inner_into(w, z, s.overlap)
            _beta(s)
            _turn(p, z, r, s)
            K.apply(p, _keep_product, w, p, shift, s)
            _alpha(s)
            _descend(correction, r, p, w, 1 / scale, s)

        self._smooth, self._deflate, self._iteration = (
            _Replayed(K.device, part) for part in (smooth, deflate, iterate)
        )

    def start(self, resume: bool) -> None:
        blas.clear(self.correction)
        blas.norm2_into(self.rhs, self.residual2)
        if not resume:
            for buffer in (self._p, self._w, self._sums.curvature):
                blas.clear(buffer)
            self._smooth()
        self._deflate()

    def advance(self) -> int:
        self._iteration()
        return 1
