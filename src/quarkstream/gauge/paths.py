"""Products of links along paths, for use inside kernels.

`U` is a GaugeField, or a tuple with one field for each direction. A field's element says what its links are:
`TWO_ROWS` are in SU(3), or zero where a link is missing, and `COLOUR_MATRIX` may be any matrices, such as fat links.
"""

from collections.abc import Iterable
from typing import Any

from quarkstream.gauge.su3 import TWO_ROWS, complete
from quarkstream.kernel.algebra import dagger
from quarkstream.kernel.tracer import Site

PLANES = ((0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3))


def _in_su3(U: Any, *directions: int) -> bool:
    return isinstance(U, tuple) and all(U[mu].element == TWO_ROWS for mu in directions)


def link(U: Any, x: Site, mu: int, sign: int = 1) -> Any:
    """The link from x to x + sign mu."""
    if sign < 0:
        return dagger(link(U, x.step(mu, -1), mu))
    if not isinstance(U, tuple):
        return U[x][mu]
    return complete(U[mu][x]) if _in_su3(U, mu) else U[mu][x]


def staple(U: Any, x: Site, mu: int, nu: int, side: int, sign: int = 1) -> Any:
    """The path from x to x + sign mu that goes round by side nu."""
    aside = x.step(nu, side)
    product = link(U, x, nu, side) @ link(U, aside, mu, sign) @ link(U, aside.step(mu, sign), nu, -side)
    # Where links are known to be in SU(3), this drops the third row of both products.
    return complete(product) if _in_su3(U, mu, nu) else product


def staple_sum(U: Any, x: Site, mu: int, directions: Iterable[int]) -> Any:
    """The sum of the staples of link mu on both sides of the other `directions`."""
    return sum(staple(U, x, mu, nu, side) for nu in directions if nu != mu for side in (1, -1))


def field_strength(U: Any, x: Site, mu: int, nu: int) -> Any:
    """F = (Q - Q†)/8 from the four plaquettes at x. It is anti-Hermitian, and keeps its trace."""
    # A leaf and its reverse differ by a sign in F, so two leaves share their last link.
    leaves = sum(
        sign * (staple(U, x, mu, nu, -1, sign) - staple(U, x, mu, nu, 1, sign)) @ dagger(link(U, x, mu, sign))
        for sign in (1, -1)
    )
    return (leaves - dagger(leaves)) * 0.125
