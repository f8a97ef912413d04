"""The energy density and topological charge, from the traceless clover field strength."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Device, Kernel, Scalars
from quarkstream.devices.work import least_bytes
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along
from quarkstream.gauge.links import Links, check_gauge, split
from quarkstream.gauge.plaquettes import by_link, carried, empty_plaquettes, find_plaquettes
from quarkstream.gauge.su3 import from_algebra
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField, Lattice

# For each temporal plane, its dual and the sign of the permutation that they form.
_DUALS = {(2, 3): ((0, 1), 1), (0, 3): ((1, 2), 1), (1, 3): ((0, 2), -1)}


class CloverSums(NamedTuple):
    spatial_energy: float
    temporal_energy: float
    charge: float

    @classmethod
    def of(cls, totals: np.ndarray, lattice: Lattice) -> "CloverSums":
        """From the numbers of `clover_totals`."""
        return cls(*(totals / (lattice.volume, lattice.volume, 4 * np.pi**2) / 16).tolist())


def clover_totals(device: Device) -> Scalars:
    return Scalars(device, element=Element((3,), False))


class Clovers:
    """Inside a kernel: gathers the leaves at x in the order of `by_link`, and sums their densities into `totals`."""

    def __init__(self, x: Site, U: Any, totals: Any) -> None:
        self.x, self.U, self.totals = x, U, totals
        self._leaves: dict[tuple[int, int], Any] = {}  # four times the field strength, once all are there

    def add(self, nu: int, mu: int, P: Any) -> None:
        def two_leaves(y: Site, direction: int) -> Any:
            return P[y] + carried(P[y.step(direction, -1)], self.U, y, direction)

        if nu < mu:
            self._leaves[nu, mu] = two_leaves(self.x, nu)
            return
        self._leaves[mu, nu] += carried(two_leaves(self.x.step(nu, -1), mu), self.U, self.x, nu)
        if (mu, nu) in _DUALS:
            spatial, sign = _DUALS[mu, nu]
            B, E = from_algebra(self._leaves[spatial]), from_algebra(self._leaves[mu, nu])
            self.totals.accumulate([inner(B, B).real, inner(E, E).real, inner(B, E).real * sign])


@Kernel
def _densities(x: Site, U: Any, plaquettes: Any, totals: Any) -> None:
    clovers = Clovers(x, U, totals)
    for side in by_link(U, plaquettes):
        clovers.add(*side)


def sum_clovers(totals: Scalars, links: Links, plaquettes: Sequence[Field]) -> None:
    """It overwrites `plaquettes`, and does not wait for the device."""
    find_plaquettes(plaquettes, links)
    launch_along(ALL_DIRECTIONS, _densities, links, plaquettes, totals)


def _clover_sums(U: GaugeField, purpose: str) -> CloverSums:
    check_gauge(U, 96, purpose)
    with least_bytes(U.nbytes):
        sum_clovers(totals := clover_totals(U.device), split(U), empty_plaquettes(U))
    return CloverSums.of(totals.get()[0], U.lattice)


def energy_density(U: GaugeField) -> float:
    """E, the site mean of -sum over planes of Tr F²."""
    sums = _clover_sums(U, "the energy density")
    return sums.spatial_energy + sums.temporal_energy


def topological_charge(U: GaugeField) -> float:
    """Q = -sum over sites of Tr(Fxy Fzt - Fxz Fyt + Fyz Fxt) / (4 pi²). It is near a whole number on a smooth field."""
    return _clover_sums(U, "the topological charge").charge
