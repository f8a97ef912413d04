"""Fixed polynomials that approximate an inverse. They need no sums, so they are cheap in 16 bits and across ranks."""

from collections.abc import Sequence
from typing import Any

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.kernel.algebra import where
from quarkstream.kernel.ir import F32
from quarkstream.kernel.tracer import Site
from quarkstream.solvers.method import HALF_NORM, Operator


def _richardson(x: Site, product: Any, out: Any, guess: Any, rhs: Any, step: Any, scale: Any) -> None:
    improved = guess[x] + (rhs[x] - product) * step
    out[x] = improved if scale is None else improved * scale.to(F32)[x]


def relax(
    M: Operator, roots: Sequence[complex], guess: Buffer, rhs: Buffer, out: Buffer, scale: Scalars | None = None
) -> None:
    """Multiply the error of `guess` by the polynomial with these roots. The result, times `scale`, goes to `out`."""
    for root in roots[:-1]:
        M.apply(guess, _richardson, guess, guess, rhs, 1 / root, None)
    M.apply(guess, _richardson, out, guess, rhs, 1 / roots[-1], scale)


@Kernel
def half_scales(x: Site, length2: Any, down: Any, up: Any) -> None:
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

    def __init__(self, M: Operator, roots: Sequence[complex]) -> None:
        self.M, self.roots = M, roots
        self._guess, self._rhs = M.vector(), M.vector()
        self._down, self._up = Scalars(M.device, M.columns), Scalars(M.device, M.columns)

    def __call__(self, out: Buffer, v: Buffer, length2: Scalars) -> None:
        half_scales(length2, self._down, self._up)
        _first_step(self._guess, self._rhs, v, self._down, 1 / self.roots[0])
        relax(self.M, self.roots[1:], self._guess, self._rhs, out, self._up)
