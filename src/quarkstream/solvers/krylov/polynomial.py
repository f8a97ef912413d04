"""Fixed polynomials that approximate an inverse. They need no sums, so they are cheap in 16 bits and across ranks."""

from collections.abc import Sequence
from typing import Any

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.kernel.algebra import where
from quarkstream.kernel.tracer import Site
from quarkstream.solvers.krylov.method import HALF_NORM, Scaled
from quarkstream.solvers.operator import Product


def _richardson(x: Site, product: Any, guess: Any, rhs: Any, step: Any) -> None:
    guess[x] = guess[x] + (rhs[x] - product) * step


def relax(M: Product, roots: Sequence[complex], guess: Buffer, rhs: Buffer) -> None:
    """Multiply the error of `guess` by the polynomial with these roots."""
    for root in roots:
        M.apply(guess, _richardson, guess, rhs, 1 / root)


@Kernel
def _half_scales(x: Site, length2: Any, down: Any, up: Any) -> None:
    """The factor that brings a vector to HALF_NORM, and its inverse."""
    up[x] = length2[x].sqrt() / HALF_NORM
    down[x] = where(length2[x] > 0, 1 / up[x], 0)


@Kernel
def _first_step(x: Site, guess: Any, rhs: Any, v: Any, scale: Any, step: Any) -> None:
    scaled = v[x] * scale[x]
    rhs[x] = scaled
    guess[x] = scaled * step


class PolynomialInverse:
    """A preconditioner of two or more roots, applied in the precision of M."""

    vectors = 3  # for the two calls in an iteration of BiCGStab

    def __init__(self, M: Product, roots: Sequence[complex]) -> None:
        self.M, self.roots = M, roots
        self._rhs, self._down = M.vector(), Scalars(M.device, M.columns)

    def __call__(self, v: Buffer, length2: Scalars) -> Scaled:
        guess, up = self.M.vector(), Scalars(self.M.device, self.M.columns)
        _half_scales(length2, self._down, up)
        _first_step(guess, self._rhs, v, self._down, 1 / self.roots[0])
        relax(self.M, self.roots[1:], guess, self._rhs)
        return Scaled(guess, up)
