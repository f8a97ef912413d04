"""Gauge actions: weighted sums of Wilson loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, permutations
from math import log
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import real_number, require_type, whole_number
from quarkstream.devices import Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.links import Links
from quarkstream.gauge.paths import PLANES, link
from quarkstream.gauge.su3 import TWO_ROWS
from quarkstream.kernel.algebra import inner, third_row
from quarkstream.kernel.gradient import with_shortcut
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COLOUR_MATRIX
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field, GaugeField
from quarkstream.lattice.boundary import TIME, Boundary, SliceWeights

RECTANGLE_WEIGHTS = {"wilson": 0.0, "symanzik": -1 / 12, "iwasaki": -0.331, "dbw2": -1.4088}
Step = tuple[int, int]  # a direction, and 1, -1 or 2 links along it


class Loop(NamedTuple):
    """Two paths with the same ends. They start after the steps `start` from the lowest corner of the loop's box."""

    there: tuple[Step, ...]
    start: tuple[Step, ...] = ()

    @property
    def back(self) -> tuple[Step, ...]:
        return self.there[::-1]

    @property
    def duration(self) -> int:
        return sum(abs(length) for mu, length in self.there if mu == TIME)


PLAQUETTES = [Loop(((mu, 1), (nu, 1))) for mu, nu in PLANES]
RECTANGLES = [Loop(((mu, 2), (nu, 1))) for mu, nu in permutations(ALL_DIRECTIONS, 2)]
CUBES = [  # the four ways round each cube that leave out two opposite corners
    [
        *(Loop(((a, 1), (b, 1), (c, 1))) for a, b, c in ((m, n, r), (m, r, n), (n, m, r))),
        Loop(((n, 1), (m, -1), (r, 1)), ((m, 1),)),
    ]
    for m, n, r in combinations(ALL_DIRECTIONS, 3)
]


def _product(x: Site, U: Any, doubled: Any, path: Sequence[Step]) -> np.ndarray:
    factors = []
    for mu, length in path:
        factors.append(link(doubled, x, mu) if length == 2 else link(U, x, mu, length))
        x = x.step(mu, length)
    product = reduce(np.matmul, factors)
    if isinstance(U, tuple) and U[0].element == TWO_ROWS:
        product[2] = with_shortcut(product[2], third_row(product[0], product[1]))
    return product


@Kernel
def _sum_loops(
    x: Site, U: Any, doubled: Any, loops: Sequence[tuple[Loop, SliceWeights]], factor: Any, total: TracedArray
) -> None:
    for loop, weight in loops:
        y = reduce(lambda site, step: site.step(*step), loop.start, x)
        trace = inner(_product(y, U, doubled, loop.back), _product(y, U, doubled, loop.there)).real
        total.accumulate((3 - trace) * (weight.at(x) * factor))


@Kernel
def _double(x: Site, doubled: Any, U: Any) -> None:
    for mu, field in enumerate(doubled):
        field[x] = link(U, x, mu)[: field.element.shape[0]] @ link(U, x.step(mu), mu)


@dataclass(frozen=True)
class GaugeAction:
    """S = Σ weight Re Tr(1 - U)/3 over the 6 plaquettes, 12 rectangles and 16 six-link loops round cubes of each site.

    `cG` weighs the loops on the edges of an open field. `named` and `one_loop` give the usual weights.
    """

    plaquette: float
    rectangle: float = 0.0
    cube: float = 0.0
    cG: float = 1.0

    def __post_init__(self) -> None:
        real_number("the weight of the plaquette", self.plaquette, 1e-6)
        for name in ("rectangle", "cube"):
            real_number(f"the weight of the {name}", getattr(self, name), -1e6)
        real_number("cG", self.cG)

    @classmethod
    def named(cls, name: str, beta: float, *, c1: float | None = None, cG: float = 1.0) -> GaugeAction:
        """beta (1 - 8 c1) on plaquettes and beta c1 on rectangles. `c1` replaces the value that goes with the name."""
        if name not in RECTANGLE_WEIGHTS:
            raise InputError(f"the gauge action is one of {', '.join(RECTANGLE_WEIGHTS)}, not {name!r:.60}")
        c1 = RECTANGLE_WEIGHTS[name] if c1 is None else real_number("c1", c1, -100, 0.124)
        beta = real_number("beta", beta, 1e-3, 1e3)
        return cls(beta * (1 - 8 * c1), beta * c1, 0.0, cG)

    @classmethod
    def one_loop(cls, beta: float, u0: float, flavours: int, *, cG: float = 1.0) -> GaugeAction:
        """MILC's tadpole-improved Symanzik action for HISQ quarks. Its beta is the weight of the plaquette."""
        beta, u0 = real_number("beta", beta, 1e-3, 1e3), real_number("u0", u0, 0.1, 1)
        flavours = whole_number("flavours", flavours, 0, 32)
        rectangle = -(1 - (0.6264 - 1.1746 * flavours) * log(u0)) / (20 * u0**2)
        return cls(beta, beta * rectangle, beta * (0.0433 - 0.0156 * flavours) * log(u0) / u0**2, cG)

    @property
    def scale(self) -> float:
        """What `sums` leaves out, as that saves the force a multiplication for each staple."""
        return self.plaquette / 3

    def sums(self, U: GaugeField | Links, boundary: Boundary, scale: float = 1) -> list[Scalars]:
        """Launch the kernels whose sums add up to S `scale` / `self.scale`."""
        lattice, totals = boundary.lattice, []

        def add(loops: Sequence[Loop], factor: float, doubled: Sequence[Field] | None = None) -> None:
            weighted = [(loop, boundary.loops(loop.duration, self.cG)) for loop in loops]
            totals.append(Scalars(lattice.device))
            _sum_loops(U, doubled, weighted, factor, totals[-1], precision=F64)

        add(PLAQUETTES, scale)
        if self.rectangle:
            doubled = Links(lattice, F64, U[0].element if isinstance(U, Links) else COLOUR_MATRIX)
            _double(doubled, U)
            add(RECTANGLES, scale * self.rectangle / self.plaquette, doubled)
        for loops in CUBES if self.cube else ():
            add(loops, scale * self.cube / self.plaquette)
        return totals

    def __call__(self, U: GaugeField) -> list[Scalars]:
        """Launch the kernels whose sums add up to S, as `force` needs."""
        require_type(U, GaugeField, "a gauge action")
        return self.sums(U, U.boundary, self.scale)

    def value(self, U: GaugeField) -> float:
        """S."""
        return float(sum(total.get()[0] for total in self(U)))
