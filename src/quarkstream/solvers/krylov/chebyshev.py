"""Chebyshev's iteration for a positive map. It needs no sums, and its updates are fused into the product.

It is written with the step from one iterate to the next. In the usual three-term form, 16 bits would round away the
small eigenvalues that it is there to resolve.
"""

from collections.abc import Iterator
from math import ceil, sqrt
from typing import Any, NamedTuple

from quarkstream.devices import Kernel, Scalars
from quarkstream.kernel.ir import F32, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.solvers.krylov.method import ratio
from quarkstream.solvers.operator import Operator

# No iterate is longer than this. Its product with a map of moderate norm fits 16 bits, and its entries stay normal.
LENGTH = 1024.0


class Polynomial(NamedTuple):
    """It is 1 at zero, and as small as its degree allows from `lower` to `upper`."""

    lower: float
    upper: float
    degree: int

    @classmethod
    def damping(cls, lower: float, upper: float, strength: float) -> "Polynomial":
        """It stays below 1 / cosh(strength)."""
        return cls(lower, upper, ceil(strength * sqrt(upper / lower) / 2))

    def steps(self) -> Iterator[tuple[float, float]]:
        """For each step, the weights of the step before and of the residual."""
        centre, radius = (self.upper + self.lower) / 2, (self.upper - self.lower) / 2
        rho = radius / centre
        yield 0.0, 1 / centre
        for _ in range(self.degree - 1):
            rho, before = 1 / (2 * centre / radius - rho), rho
            yield rho * before, 2 * rho / radius


def _advance(x: Site, product: Any, guess: Any, step: Any, rhs: Any, shift: Any, weights: Any) -> None:
    residual = -product if rhs is None else rhs[x] - product - guess[x] * shift[x]
    step[x] = change = step[x] * weights[0] + residual * weights[1]
    guess[x] = guess[x] + change


@Kernel
def _begin_filter(x: Site, v: Any, step: Any, length2: Any) -> None:
    v[x], step[x] = v[x] * ratio(LENGTH, length2[x].sqrt()), 0


def damp(K: Operator, polynomial: Polynomial, v: Field, step: Field) -> None:
    """v = polynomial(K) v, up to a factor. `step` is scratch space."""
    blas.norm2_into(v, length2 := K.scalars(), precision=F32)
    _begin_filter(v, step, length2, precision=F32)
    for weights in polynomial.steps():
        K.apply(v, _advance, v, step, None, None, weights)


@Kernel
def _begin_inverse(x: Site, guess: Any, step: Any, rhs: Any, v: Any, factor: Any, weight: Any) -> None:
    rhs[x] = scaled = v[x] * factor[x]
    guess[x] = step[x] = scaled * weight


@Kernel
def _scales(x: Site, length2: Any, length: Any, down: Any, up: Any) -> None:
    up[x] = length2[x].sqrt() / length
    down[x] = ratio(1, up[x])


@Kernel
def _end_inverse(x: Site, guess: Any, out: Any, factor: Any) -> None:
    out[x] = guess[x] * factor[x]


class ChebyshevInverse:
    """About (K + shift)⁻¹, on fields with a column for each of K's vectors."""

    def __init__(self, K: Operator, shifts: Scalars, precision: Type) -> None:
        """`precision` is that of the iterate, whose rounding matters most."""
        self._K, self._shifts = K, shifts
        self._guess, self._step, self._rhs = K.vector(precision), K.vector(), K.vector()
        self._length2, self._down, self._up = (Scalars(K.device, shifts.columns) for _ in range(3))

    def __call__(self, polynomial: Polynomial, out: Field, v: Field) -> None:
        """The polynomial's interval includes the shifts."""
        K, guess, step, rhs = self._K, self._guess, self._step, self._rhs
        lower, upper, degree = polynomial
        first, *steps = polynomial.steps()
        blas.norm2_into(v, self._length2)
        _scales(self._length2, LENGTH * sqrt(lower * upper) / degree, self._down, self._up)
        _begin_inverse(guess, step, rhs, K.folded(v), K.folded(self._down), first[1], precision=F32, columns=K.columns)
        for weights in steps:
            K.apply(guess, _advance, guess, step, rhs, K.folded(self._shifts), weights)
        _end_inverse(guess, K.folded(out), K.folded(self._up), precision=F32, columns=K.columns)
