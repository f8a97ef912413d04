"""The energy density and topological charge, from the traceless clover field strength.

Two leaves of a clover are the plaquettes on both sides of one link, and the other two are those of the link before
it. So each link first keeps the sum of its two, which the flow gets almost free from its own staples.
"""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.devices.work import least_bytes
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along
from quarkstream.gauge.each_link import EachLink
from quarkstream.gauge.links import Links, check_gauge, split
from quarkstream.gauge.paths import link, staple
from quarkstream.gauge.su3 import algebra_numbers, complete, from_algebra, to_algebra
from quarkstream.kernel.algebra import dagger, inner
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField, Lattice

LEAVES = Element((2, 8), False)  # of a link mu, in the planes (mu, mu + 1) and (mu, mu + 2)
# Each is a spatial plane, its dual, and the sign of the permutation that they form.
_DUAL_PLANES = (((0, 1), (2, 3), 1), ((1, 2), (3, 0), -1), ((2, 0), (1, 3), 1))


class CloverSums(NamedTuple):
    spatial_energy: float
    temporal_energy: float
    charge: float

    @classmethod
    def read(cls, totals: Scalars, lattice: Lattice) -> "CloverSums":
        """From what `sum_leaves` returned."""
        return cls(*(totals.get()[0] / (lattice.volume, lattice.volume, 4 * np.pi**2) / 16).tolist())


def store_leaves(x: Site, U: Any, leaves: Any) -> Any:
    """Inside a kernel, for link 0. Returns TA(staples U†) for the staples in directions 1 and 2."""
    total, differences = 0, []
    for nu in (1, 2):
        up, down = (to_algebra(complete(staple(U, x, 0, nu, side)[:2] @ dagger(link(U, x, 0)))) for side in (1, -1))
        differences.append(down - up)
        total += up + down
    leaves[x] = differences
    return total


@Kernel
def _leaves(x: Site, U: Any, leaves: Any) -> None:
    store_leaves(x, U, leaves)


@Kernel
def _densities(x: Site, U: Any, leaves: Any, totals: Any) -> None:
    def clover(mu: int, nu: int) -> Any:
        """Four times the field strength."""
        own, before = (leaves[mu][y][(nu - mu) % 4 - 1] for y in (x, x.step(mu, -1)))
        back = link(U, x, mu, -1)
        return from_algebra(own + algebra_numbers(back @ from_algebra(before) @ dagger(back)))

    for spatial, temporal, sign in _DUAL_PLANES:
        B, E = clover(*spatial), clover(*temporal)
        totals.accumulate([inner(B, B).real, inner(E, E).real, inner(B, E).real * sign])


def find_leaves(each_link: EachLink, links: Links, leaves: Links) -> None:
    each_link(_leaves, links, [leaves])


def sum_leaves(links: Links, leaves: Links) -> Scalars:
    """It does not wait for the device."""
    totals = Scalars(links[0].device, element=Element((3,), False))
    launch_along(ALL_DIRECTIONS, _densities, links, leaves, totals)
    return totals


def _clover_sums(U: GaugeField, purpose: str) -> CloverSums:
    check_gauge(U, 140, purpose)
    with least_bytes(U.nbytes):
        links, leaves = split(U), Links(U.lattice, U.precision, LEAVES)
        find_leaves(EachLink(U.lattice, ALL_DIRECTIONS), links, leaves)
        return CloverSums.read(sum_leaves(links, leaves), U.lattice)


def energy_density(U: GaugeField) -> float:
    """E, the site mean of -sum over planes of Tr F²."""
    sums = _clover_sums(U, "the energy density")
    return sums.spatial_energy + sums.temporal_energy


def topological_charge(U: GaugeField) -> float:
    """Q = -sum over sites of Tr(Fxy Fzt - Fxz Fyt + Fyz Fxt) / (4 pi²). It is near a whole number on a smooth field."""
    return _clover_sums(U, "the topological charge").charge
