"""Sums of real densities over each time slice, which stay on the device until they are wanted."""

from typing import Any, NamedTuple, Self

import numpy as np

from quarkstream.devices import Buffer
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Lattice


class Densities(NamedTuple):
    """A few real numbers for each site, in the order of arrays. A kernel fills them with `put`."""

    values: Any
    index: Any

    @classmethod
    def empty(cls, lattice: Lattice, count: int) -> Self:
        element, array = Element((count,), False), lattice.device.empty(count * lattice.local_volume, np.float64)
        layout = Layout.strided(element, (lattice.local_volume,), 1)
        return cls(Buffer.wrap(lattice.sites, element, array, 1, layout), lattice.natural_index)

    def put(self, x: Site, numbers: Any) -> None:
        self.values[self.index[x]] = numbers

    def local_sums(self) -> Any:
        """A device array [number, t] for this rank's box. This does not wait for the device."""
        slices = self.values.sites.lattice.local_dims[3]
        return self.values.data.reshape(*self.values.element.shape, slices, -1).sum(axis=-1)


def whole_slices(local_sums: Any, lattice: Lattice) -> np.ndarray:
    """A host array [..., t] for the whole lattice, from each rank's `local_sums`."""
    sums = np.zeros((*local_sums.shape[:-1], lattice.dims[3]))
    sums[..., lattice.box[0]] = lattice.device.to_host(local_sums)
    return np.asarray(lattice.ranks.sum(sums))
