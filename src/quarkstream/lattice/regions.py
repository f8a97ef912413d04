"""Divides a rank's sites into a boundary, which waits for the halo, and an interior, which does not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from quarkstream.devices import Sites
from quarkstream.kernel.ir import U32
from quarkstream.kernel.trace import Displacement

if TYPE_CHECKING:
    from quarkstream.lattice.geometry import LatticeSites

_LEAST_INTERIOR = 0.2  # a smaller share of the sites is not worth a launch, and a compilation, of its own
_DEEPEST = 3  # each depth has its own neighbour tables, and only long loops reach further


class Stretch(Sites):
    """Consecutive sites of a lattice."""

    def __init__(self, whole: LatticeSites, start: int, stop: int) -> None:
        super().__init__(whole.device, stop - start, start)
        self.whole, self.lanes, self.tile = whole, whole.lanes, whole.tile

    def neighbours(self, displacement: Displacement) -> Any:
        return self.whole.neighbours(displacement)

    def places(self, sites: np.ndarray) -> np.ndarray:
        return sites - self.start


class Listed(Sites):
    """Sites of a lattice that lie anywhere in storage, in whole vectors. Kernels for them come from `over_list`."""

    def __init__(self, whole: LatticeSites, sites: np.ndarray) -> None:
        super().__init__(whole.device, len(sites))
        self.whole, self.lanes, self.tile = whole, whole.lanes, whole.tile
        self._sites, self._tables = sites, dict[Displacement, Any]()

    def neighbours(self, displacement: Displacement) -> Any:
        if displacement not in self._tables:
            own = self.device.asarray(self._sites)
            self._tables[displacement] = self.whole.neighbours(displacement).take(own) if any(displacement) else own
        return self._tables[displacement]

    def places(self, sites: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._sites, sites)


Region = Stretch | Listed


def regions(sites: LatticeSites, depth: float) -> list[Region]:
    """The sites that may be within `depth` of another rank, then the others."""
    lattice, first, last = sites.lattice, sites.start, sites.start + sites.count
    low, high = lattice.boundary_span
    if depth > _DEEPEST or high - low > (1 - _LEAST_INTERIOR) * lattice.local_volume:
        return [Stretch(sites, first, last)]
    if depth == 1:  # storage has this boundary in its middle
        spans = ((max(low, first), min(high, last)), (first, low), (high, last))
        return [Stretch(sites, start, stop) for start, stop in spans if start < stop]
    natural = lattice.device.to_host(lattice.natural_index.data)[first:last]
    inside = lattice.split.interior(lattice.local_dims, int(depth)).ravel()[natural]
    inside = inside.reshape(-1, sites.lanes).all(axis=1).repeat(sites.lanes)
    inside[np.flatnonzero(inside)[: inside.sum() % sites.tile]] = False
    if inside.mean() < _LEAST_INTERIOR:
        return [Stretch(sites, first, last)]
    return [Listed(sites, (first + np.flatnonzero(chosen)).astype(U32.dtype)) for chosen in (~inside, inside)]
