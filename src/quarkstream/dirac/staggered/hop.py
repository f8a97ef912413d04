"""The staggered hop, and its links with their phases."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.dirac.links import SIGNS, Form
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.links import Links
from quarkstream.kernel.algebra import dagger, real_parts, where
from quarkstream.kernel.ir import F32, F64, U32
from quarkstream.kernel.numbers import Complex
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field
from quarkstream.lattice.boundary import Phases
from quarkstream.lattice.reordering import launch_both_parities

DISTANCES = (1, 3)
PHASE_ORDER = (3, 0, 1, 2)  # MILC's: a direction's phase is -1 to the sum of the coordinates before it


class Phased(NamedTuple):
    """Smeared links of one length. The phases are attached as they are read."""

    forward: Any
    distance: int
    phases: Phases
    coordinates: Any
    unit: int = 1

    def at(self, x: Site, mu: int, sign: int) -> Any:
        """The matrix that multiplies the quark at x + sign distance mu."""
        matrix = self.forward[mu][x] if sign > 0 else -dagger(self.forward[mu][x.step(mu, -self.distance)])
        before = sum(self.coordinates[x][nu] for nu in PHASE_ORDER[: PHASE_ORDER.index(mu)])
        crossings = prod(self.phases.at(x.step(mu, sign * k), mu, sign) for k in range(self.distance))
        return matrix * (crossings * where(before % 2 == 0, 1.0, -1.0))


class Stored(NamedTuple):
    """The same matrices, all at the site that they lead to. So a halo needs no more slices backwards than forwards."""

    matrices: Any
    distance: int
    unit: int = 1

    def at(self, x: Site, mu: int, sign: int) -> Any:
        return self.matrices[x][mu, SIGNS.index(sign)]


class InBytes(NamedTuple):
    """Whole multiples of `unit`, a byte each. For the small long links that is as exact as 16 bits are for fat ones."""

    words: Any
    distance: int
    unit: Any

    def at(self, x: Site, mu: int, sign: int) -> Any:
        parts = [_byte(word, place) for word in self.words[x][mu] for place in range(4)]
        return np.array(list(map(Complex, parts[::2], parts[1::2]))).reshape(2, 3, 3)[SIGNS.index(sign)]


def _byte(word: Any, place: int) -> Any:
    """It is set into the mantissa of a float whose exponent gives its lowest bit the value 1."""
    shift = place % 2 * 8
    bits = (word >> 16 if place > 1 else word) & 0xFF << shift | (127 + 23 - shift) << 23
    return bits.bitcast(F32) - (2 ** (23 - shift) + 128)


@Kernel
def _round_to_bytes(x: Site, out: TracedArray, matrices: TracedArray, scale: Any) -> None:
    numbers = [where(abs(part) < 127.4, part + 128.5, 128).to(U32) for part in real_parts(matrices[x] * scale)]
    out[x] = np.array([a | b << 8 | c << 16 | d << 24 for a, b, c, d in zip(*[iter(numbers)] * 4)]).reshape(4, 9)


def in_bytes(links: Stored, bound: float) -> InBytes:
    """No entry is larger than `bound`."""
    words = Field.empty(links.matrices.lattice, Element((4, 9), False), U32)
    _round_to_bytes(words, links.matrices, 127 / bound, precision=F32)
    return InBytes(words, links.distance, bound / 127)


def phased(smeared: Sequence[Links], phases: Phases) -> tuple[Phased, ...]:
    coordinates = smeared[0][0].lattice.coordinates
    return tuple(Phased(links, distance, phases, coordinates) for links, distance in zip(smeared, DISTANCES))


@Kernel
def _store(x: Site, out: TracedArray, links: Phased) -> None:
    out[x] = [[links.at(x, mu, sign) for sign in SIGNS] for mu in ALL_DIRECTIONS]


def stored(links: Phased) -> Stored:
    out = Field.empty(links.forward[0].lattice, Form.WHOLE.value)
    launch_both_parities(*_store.trace(out, links, precision=F64))
    return Stored(out, links.distance)


def hop(x: Site, links: Sequence[Phased | Stored | InBytes], psi: Any, adjoint: bool = False) -> Any:
    """H psi at x. H is anti-Hermitian. The small three-link terms are summed first, which matters in 16 bits."""
    total = sum(
        sum(part.at(x, mu, sign) @ psi[x.step(mu, sign * part.distance)] for mu, sign in product(ALL_DIRECTIONS, SIGNS))
        * part.unit
        for part in links[::-1]
    )
    return -total if adjoint else total
