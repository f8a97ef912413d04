"""Laplacian modes and their covariant derivatives, a few time slices at a time."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from quarkstream.devices import Buffer, Kernel
from quarkstream.dirac.laplace import spatial_phases
from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.gauge.paths import link
from quarkstream.kernel.storage import REAL
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field, GaugeField, Lattice
from quarkstream.lattice.boundary import TIME, Phases
from quarkstream.lattice.planes import as_matrices
from quarkstream.lattice.ranks import divided
from quarkstream.solvers.memory import fits

GROUP_BYTES = 2**29


def local_groups(lattice: Lattice, size: int) -> list[range]:
    """This rank's slices, for fields that take `size` bytes on all of them."""
    slices = lattice.local_dims[TIME]
    together = max(GROUP_BYTES * slices // size, 1)
    return [range(first, min(first + together, slices)) for first in range(0, slices, together)]


@Kernel
def _difference(x: Site, out: TracedArray, U: TracedArray, V: TracedArray, mu: int, phases: Phases) -> None:
    ahead, behind = ((link(U, x, mu, sign) * phases.at(x, mu, sign)) @ V[x.step(mu, sign)] for sign in (1, -1))
    out[x] = ahead - behind


class SliceGroup:
    """Some of this rank's `slices`. Derivatives are taken on `thin`, a lattice of just those."""

    def __init__(self, modes: LaplaceModes, links: GaugeField | None, slices: range, thin: Lattice) -> None:
        self.modes, self.slices, self._whole_links, self._thin = modes, slices, links, thin
        self._derivatives: dict[str, Field] = {}

    def _take(self, field: Field) -> Field:
        if self._thin is field.lattice:
            return field
        places = field.lattice.storage_index[self.slices.start : self.slices.stop].ravel()
        index = Buffer.wrap(self._thin.sites, REAL, places.take(self._thin.natural_index.data))
        part = Field.empty(self._thin, field.element, field.precision, field.columns)
        part.read_from(field.data, field.layout, index)
        return part

    @cached_property
    def _links(self) -> Field:
        assert self._whole_links is not None
        return self._take(self._whole_links)

    def _derivative(self, path: str) -> Field:
        if not path and path not in self._derivatives:
            self._derivatives[path] = self._take(self.modes.vectors)
        elif path not in self._derivatives:
            before, phases = self._derivative(path[:-1]), spatial_phases(self._thin, (*self.modes.boundary, 1))
            self._derivatives[path] = before.like()
            _difference(self._derivatives[path], self._links, before, "xyz".index(path[-1]), phases)
        return self._derivatives[path]

    def matrices(self, path: str, weights: Any = None) -> Any:
        """`as_matrices` of the modes, after a derivative along each letter of `path` in turn."""
        if not path:
            return as_matrices(self.modes.vectors, self.slices, weights)
        return as_matrices(self._derivative(path), range(len(self.slices)), weights)


def copies_for(paths: Collection[str]) -> int:
    """Of a group's modes: each derivative is a field and a matrix."""
    return 2 + 2 * len({path[:end] for path in paths for end in range(len(path) + 1)})


def group_length(V: Field, paths: Collection[str]) -> int:
    """Even, and the same on all ranks. Longer groups keep a GPU busier."""
    lattice, extent = V.lattice, min(V.lattice.split.extents[TIME])
    per_slice = copies_for(paths) * max(lattice.ranks.gather(V.nbytes // lattice.local_dims[TIME]))
    lengths = (n for n in range(extent, 2, -2) if extent % n == 0 and n * per_slice <= 16 * GROUP_BYTES)
    return next((n for n in lengths if fits(lattice, 2 * n * per_slice)), 2)


def slice_groups(modes: LaplaceModes, links: GaugeField | None, length: int) -> Iterator[SliceGroup]:
    """All ranks go through as many groups, since derivatives exchange halos. So a slice may come twice."""
    lattice = modes.vectors.lattice
    with divided(lattice.split.grid, ranks=lattice.ranks):
        thin = Lattice((*lattice.dims[:3], length * lattice.split.grid[TIME]), lattice.device)
    for first in range(0, max(lattice.split.extents[TIME]), length):
        first = min(first, lattice.local_dims[TIME] - length)
        yield SliceGroup(modes, links, range(first, first + length), thin)
