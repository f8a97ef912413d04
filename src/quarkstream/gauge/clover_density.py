"""The energy density and topological charge, from the traceless clover field strength."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.devices.work import least_bytes
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along
from quarkstream.gauge.links import Links, check_gauge, split
from quarkstream.gauge.plaquettes import carried, empty_plaquettes, find_plaquettes, planes
from quarkstream.gauge.su3 import from_algebra
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField, Lattice

# Each is a spatial plane, its dual, and the sign of the permutation that they form.
_DUAL_PLANES = (((0, 1), (2, 3), 1), ((1, 2), (0, 3), 1), ((0, 2), (1, 3), -1))


class CloverSums(NamedTuple):
    spatial_energy: float
    temporal_energy: float
    charge: float

    @classmethod
    def read(cls, totals: Scalars, lattice: Lattice) -> "CloverSums":
        """From what `sum_clovers` returned."""
        return cls(*(totals.get()[0] / (lattice.volume, lattice.volume, 4 * np.pi**2) / 16).tolist())


@Kernel
def _densities(x: Site, U: Any, plaquettes: Any, totals: Any) -> None:
    def clover(mu: int, nu: int) -> Any:
        """Four times the field strength."""
        P = plaquettes[planes(U).index((mu, nu))]

        def two_leaves(y: Site) -> Any:
            return P[y] + carried(P[y.step(mu, -1)], U, y, mu)

        return from_algebra(carried(two_leaves(x.step(nu, -1)), U, x, nu) + two_leaves(x))

    for spatial, temporal, sign in _DUAL_PLANES:
        B, E = clover(*spatial), clover(*temporal)
        totals.accumulate([inner(B, B).real, inner(E, E).real, inner(B, E).real * sign])


def sum_clovers(links: Links, plaquettes: Sequence[Field]) -> Scalars:
    """It does not wait for the device."""
    totals = Scalars(links[0].device, element=Element((3,), False))
    launch_along(ALL_DIRECTIONS, _densities, links, plaquettes, totals)
    return totals


def _clover_sums(U: GaugeField, purpose: str) -> CloverSums:
    check_gauge(U, 96, purpose)
    with least_bytes(U.nbytes):
        links = split(U)
        find_plaquettes(plaquettes := empty_plaquettes(U), links)
        return CloverSums.read(sum_clovers(links, plaquettes), U.lattice)


def energy_density(U: GaugeField) -> float:
    """E, the site mean of -sum over planes of Tr F²."""
    sums = _clover_sums(U, "the energy density")
    return sums.spatial_energy + sums.temporal_energy


def topological_charge(U: GaugeField) -> float:
    """Q = -sum over sites of Tr(Fxy Fzt - Fxz Fyt + Fyz Fxt) / (4 pi²). It is near a whole number on a smooth field."""
    return _clover_sums(U, "the topological charge").charge
