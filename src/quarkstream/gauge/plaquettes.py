"""The traceless anti-Hermitian part of every plaquette, from which the Wilson force and the clover follow.

A plaquette is computed once, at its first corner. Seen from another corner, it is the same matrix carried along the
links between them. That takes about half the arithmetic of multiplying out every link's staples.
"""

from collections.abc import Sequence
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.gauge.by_slice import Densities
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along, pick
from quarkstream.gauge.links import Links
from quarkstream.gauge.paths import link
from quarkstream.gauge.su3 import ALGEBRA, complete, conjugated, to_algebra
from quarkstream.kernel.algebra import dagger
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField


def planes(U: Sequence[Any]) -> list[tuple[int, int]]:
    """The order in which plaquettes are kept."""
    return list(combinations(range(len(U)), 2))


def by_link(U: Sequence[Any], plaquettes: Sequence[Any]) -> list[tuple[int, int, Any]]:
    """(nu, mu, plaquettes) for both sides of every plane. In this order each link nu is used up before the next."""
    pairs = list(zip(planes(U), plaquettes))
    return [(nu, sum(plane) - nu, P) for nu in range(len(U)) for plane, P in pairs if nu in plane]


@Kernel
def _find(x: Site, plaquettes: Any, U: Any, traces: Densities | None) -> None:
    sums = [0, 0]
    for field, (mu, nu) in zip(plaquettes, planes(U)):
        there, back = (U[a][x] @ link(U, x.step(a), b) for a, b in ((mu, nu), (nu, mu)))
        plaquette = complete(there @ dagger(complete(back)))
        field[x] = to_algebra(plaquette)
        if traces:
            sums[nu == 3] += np.trace(plaquette).real
            traces.put(x, sums)


def empty_plaquettes(U: GaugeField, axes: Sequence[int] = ALL_DIRECTIONS) -> list[Field]:
    return [Field.empty(U.lattice, ALGEBRA, U.precision) for _ in range(comb(len(axes), 2))]


def find_plaquettes(
    plaquettes: Sequence[Field], links: Links, axes: Sequence[int] = ALL_DIRECTIONS, traces: Densities | None = None
) -> None:
    """`traces` get the sums of Re Tr over the three spatial and the three temporal planes."""
    launch_along(axes, _find, plaquettes, pick(links, axes), traces)


def carried(numbers: np.ndarray, U: Any, x: Site, mu: int) -> Any:
    """Inside a kernel: a matrix of the algebra at x - mu, as x sees it."""
    return conjugated(numbers, link(U, x, mu, -1))
