"""The energy density and topological charge, from the traceless clover field strength."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.gauge.by_slice import Densities, whole_slices
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along
from quarkstream.gauge.links import Links, check_gauge, split
from quarkstream.gauge.plaquettes import by_link, carried, empty_plaquettes, find_plaquettes
from quarkstream.gauge.su3 import from_algebra
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField
from quarkstream.lattice.boundary import open_margin

# For each temporal plane, its dual and the sign of the permutation that they form.
_DUALS = {(2, 3): ((0, 1), 1), (0, 3): ((1, 2), 1), (1, 3): ((0, 2), -1)}


class Clovers:
    """Inside a kernel: gathers the leaves at x in the order of `by_link`. Their densities go to `totals`."""

    def __init__(self, x: Site, U: Any, totals: Any) -> None:
        self.x, self.U, self.totals = x, U, totals
        self._leaves: dict[tuple[int, int], Any] = {}  # four times the field strength, once all are there
        self._densities: Any = 0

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
            self._count(np.array([inner(B, B).real, inner(E, E).real, inner(B, E).real * sign]))

    def _count(self, densities: Any) -> None:
        if isinstance(self.totals, Densities):
            self._densities += densities
            self.totals.put(self.x, self._densities)
        else:
            self.totals.accumulate(densities)


@Kernel
def _densities(x: Site, U: Any, plaquettes: Any, totals: Any) -> None:
    clovers = Clovers(x, U, totals)
    for side in by_link(U, plaquettes):
        clovers.add(*side)


@dataclass(frozen=True)
class Readings:
    """Each has a row for each reading of a `Meter`. The last three also have an axis of time slices."""

    spatial_energy: np.ndarray
    temporal_energy: np.ndarray
    charge: np.ndarray
    energy_by_slice: np.ndarray | None = None
    charge_by_slice: np.ndarray | None = None
    plaquette_energy_by_slice: np.ndarray | None = None

    @property
    def energy(self) -> np.ndarray:
        return np.asarray(self.spatial_energy + self.temporal_energy)


class Meter:
    """Kernels leave their densities in `clovers` and `traces`, and `read` keeps their sums without waiting for them.

    An open field is always measured by slice. Its E is the mean over all slices but `margin` at each end.
    """

    def __init__(self, boundary: Boundary, readings: int, by_slice: bool = False, margin: int | None = None) -> None:
        self.boundary, self._count, lattice = boundary, 0, boundary.lattice
        self._margin = open_margin(boundary.slices, margin, least=1) if boundary.is_open else 0
        by_slice = by_slice or boundary.is_open
        self.clovers = Densities.empty(lattice, 3) if by_slice else Scalars(lattice.device, 1, Element((3,), False))
        self.traces = Densities.empty(lattice, 2) if by_slice else None
        self._history = lattice.device.xp.empty((readings, 5, lattice.local_dims[3]) if by_slice else (readings, 3))

    def measure(self, links: Links, plaquettes: Sequence[Field]) -> None:
        """It overwrites `plaquettes`."""
        find_plaquettes(plaquettes, links, traces=self.traces)
        launch_along(ALL_DIRECTIONS, _densities, links, plaquettes, self.clovers)

    def read(self) -> None:
        row = self._history[self._count]
        if isinstance(self.clovers, Scalars):
            row[...] = self.clovers.data
        elif self.traces:
            row[:3], row[3:] = self.clovers.local_sums(), self.traces.local_sums()
        self._count += 1

    def readings(self) -> Readings:
        boundary, lattice, slices = self.boundary, self.boundary.lattice, self.boundary.slices
        if self.traces is None:
            totals = lattice.device.to_host(self._history)
            return Readings(*(totals / (lattice.volume, lattice.volume, 4 * np.pi**2) / 16).T)
        means = whole_slices(self._history, lattice).swapaxes(0, 1) / (lattice.volume / slices)
        spatial, temporal, charge = means[:3] * boundary.interior().by_time(slices) / 16
        charge *= lattice.volume / slices / (4 * np.pi**2)
        within, ahead = (
            2 * (9 - means[3 + duration]) * boundary.loops(duration).by_time(slices) for duration in (0, 1)
        )
        plaquette_energy = within + (ahead + np.roll(ahead, 1, axis=1)) / 2
        central = slice(self._margin, slices - self._margin)
        overall = spatial[:, central].mean(axis=1), temporal[:, central].mean(axis=1), charge.sum(axis=1)
        return Readings(*overall, spatial + temporal, charge, plaquette_energy)


def _read_once(U: GaugeField, purpose: str, margin: int | None = None) -> Readings:
    check_gauge(U, 106, purpose)
    meter = Meter(U.boundary, 1, margin=margin)
    meter.measure(split(U), empty_plaquettes(U))
    meter.read()
    return meter.readings()


def energy_density(U: GaugeField, margin: int | None = None) -> float:
    """E, the site mean of -sum over planes of Tr F².

    On an open field it leaves out `margin` time slices at each end: by default a quarter of all.
    """
    return float(_read_once(U, "the energy density", margin).energy[0])


def topological_charge(U: GaugeField) -> float:
    """Q = -sum over sites of Tr(Fxy Fzt - Fxz Fyt + Fyz Fxt) / (4 pi²).

    It is near a whole number on a smooth field that is periodic.
    """
    return float(_read_once(U, "the topological charge").charge[0])
