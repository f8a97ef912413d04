"""Fat and long links, in launches whose adjoints are small."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.gauge.directions import ALL_DIRECTIONS, first, launch_along, pick
from quarkstream.gauge.links import Links
from quarkstream.gauge.paths import link, staple
from quarkstream.kernel.algebra import norm2, third_row, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COLOUR_MATRIX
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field, GaugeField

# The determinant over the cube of the norm, below which rounding could move the projection by more than 1e-8.
_SINGULAR = 1e-8
_NEWTON_STEPS = 4  # in each of two launches, which together reach rounding from a condition number of 1/_SINGULAR


class Paths(NamedTuple):
    """The weight of each path of a fat link."""

    one: float
    three: float
    five: float
    seven: float
    lepage: float


FAT7 = Paths(1 / 8, 1 / 16, 1 / 64, 1 / 384, 0.0)


def _matrices(like: Field) -> Links:
    return Links(like.lattice, F64, COLOUR_MATRIX)


@Kernel
def _by_direction(x: Site, out: Sequence[TracedArray], U: Any) -> None:
    for mu, field in enumerate(out):
        field[x] = link(U, x, mu)


def thin_links(U: GaugeField) -> Links:
    _by_direction(out := _matrices(U), U, precision=F64)
    return out


@Kernel
def _staples(x: Site, out: TracedArray, sides: Any, middles: Any, weight: Any, others: Any) -> None:
    """The k-th of the `middles` is a link in direction 0, which goes round by both sides of direction k."""
    total = sum(staple((middle, *sides), x, 0, k, side) for k, middle in enumerate(middles, 1) for side in (1, -1))
    out[x] = total * weight + sum(field[x] * factor for factor, field in others)


def fat_links(U: Links, paths: Paths) -> Links:
    """Staples of staples of staples. U is unitary, so a staple that is taken twice is the Lepage term plus 2 U."""
    lattice, share = U[0].lattice, paths.five / paths.seven
    fat, scratch = _matrices(U[0]), [Field.empty(lattice, COLOUR_MATRIX) for _ in range(6)]
    for mu in ALL_DIRECTIONS:
        aside = first(mu)[1:]
        inner, outer = dict(zip(aside, scratch[:3])), dict(zip(aside, scratch[3:]))
        for nu in aside:
            launch_along((mu, nu), _staples, inner[nu], [U[nu]], [U[mu]], 1, [(share, U[mu])])
        for nu in aside:
            _, rho, sigma = first(nu, aside)
            others = [(paths.three - paths.lepage * share, U[mu])] + [(paths.lepage, inner[nu])] * bool(paths.lepage)
            sides, middles = [U[rho], U[sigma]], [inner[sigma], inner[rho]]
            launch_along((mu, rho, sigma), _staples, outer[nu], sides, middles, paths.seven, others)
        others = [(paths.one - 6 * paths.lepage, U[mu])]
        launch_along(first(mu), _staples, fat[mu], pick(U, aside), list(outer.values()), 1, others)
    return fat


@Kernel
def _three_links(x: Site, out: TracedArray, U: TracedArray, weight: Any) -> None:
    out[x] = U[x] @ U[x.step(0)] @ U[x.step(0, 2)] * weight


def long_links(U: Links, weight: float) -> Links:
    out = _matrices(U[0])
    for mu in ALL_DIRECTIONS:
        launch_along((mu,), _three_links, out[mu], U[mu], weight)
    return out


@Kernel
def _towards_unitary(x: Site, out: TracedArray, field: TracedArray) -> None:
    """Newton's method for the polar factor, with Higham's scaling. Unlike V†V, it does not square the condition."""
    V = field[x]
    for step in range(_NEWTON_STEPS):
        cofactors = np.array([third_row(V[(i + 1) % 3], V[(i + 2) % 3]) for i in range(3)])
        determinant = V[0] @ np.conj(cofactors[0])
        size2, determinant2 = norm2(V), norm2(determinant)
        if step == 0:
            determinant2 = determinant2 * where(determinant2 > _SINGULAR**2 * size2**3, 1, np.inf)
        inverse = cofactors * (determinant / determinant2)  # of V†
        scale = (norm2(inverse) / size2).sqrt().sqrt()
        V = V * (scale * 0.5) + inverse * (0.5 / scale)
    out[x] = V


def unitary_links(V: Links) -> Links:
    """V (V†V)^(-1/2), in U(3). It is not finite where V is too near to singular."""
    out, between = _matrices(V[0]), V[0].like()
    for projected, field in zip(out, V):
        _towards_unitary(between, field)
        _towards_unitary(projected, between)
    return out


def naik_weight(naik_epsilon: float, u0: float) -> float:
    return -(1 + naik_epsilon) / (24 * u0**2)


def smear(U: GaugeField, name: str, naik_epsilon: float, u0: float) -> tuple[Links, ...]:
    """The links of the one-link hop and, unless the quarks are naive, those of the three-link hop."""
    thin = thin_links(U)
    if name == "naive":
        return (thin,)
    if name == "asqtad":
        paths = Paths(5 / 8, FAT7.three / u0**2, FAT7.five / u0**4, FAT7.seven / u0**6, -1 / (16 * u0**4))
        return fat_links(thin, paths), long_links(thin, naik_weight(naik_epsilon, u0))
    W = unitary_links(fat_links(thin, FAT7))
    paths = FAT7._replace(one=1 + naik_epsilon / 8, lepage=-1 / 8)
    return fat_links(W, paths), long_links(W, naik_weight(naik_epsilon, u0))
