"""The staggered hop, and its links with their phases."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from quarkstream.devices import Kernel
from quarkstream.dirac.links import SIGNS, Form
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.links import Links
from quarkstream.kernel.algebra import dagger, where
from quarkstream.kernel.ir import F64, Type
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

    def at(self, x: Site, mu: int, sign: int) -> Any:
        return self.matrices[x][mu, SIGNS.index(sign)]


def phased(smeared: Sequence[Links], phases: Phases) -> tuple[Phased, ...]:
    coordinates = smeared[0][0].lattice.coordinates
    return tuple(Phased(links, distance, phases, coordinates) for links, distance in zip(smeared, DISTANCES))


@Kernel
def _store(x: Site, out: TracedArray, links: Phased) -> None:
    out[x] = [[links.at(x, mu, sign) for sign in SIGNS] for mu in ALL_DIRECTIONS]


def stored(links: Phased, precision: Type) -> Stored:
    out = Field.empty(links.forward[0].lattice, Form.WHOLE.value, precision)
    launch_both_parities(*_store.trace(out, links, precision=F64))
    return Stored(out, links.distance)


def hop(x: Site, links: Sequence[Phased | Stored], psi: Any, adjoint: bool = False) -> Any:
    """H psi at x. H is anti-Hermitian. The small three-link terms are summed first, which matters in 16 bits."""
    total = sum(
        part.at(x, mu, sign) @ psi[x.step(mu, sign * part.distance)]
        for part in links[::-1]
        for mu in ALL_DIRECTIONS
        for sign in SIGNS
    )
    return -total if adjoint else total
