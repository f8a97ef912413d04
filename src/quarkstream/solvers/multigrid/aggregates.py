"""Which sites of a level each site of the next coarser level stands for."""

from collections.abc import Sequence

import numpy as np

from quarkstream.solvers.multigrid.grid import Grid


class Aggregates:
    """Groups this rank's box of `dims` into the sites of `coarse`. Blocks may differ in extent by one.

    Its arrays are on the host, and broadcast to axes [t, z, y, x].
    """

    def __init__(self, dims: Sequence[int], coarse: Grid) -> None:
        self.owner, self._offsets, self._extents = coarse.index.astype(np.uint32), [], []
        for mu, (sites, blocks) in enumerate(zip(dims, coarse.dims)):
            extents = np.bincount(np.arange(sites) * blocks // sites)
            self.owner = self.owner.repeat(extents, 3 - mu)
            self._offsets.append(
                np.concatenate([np.arange(n, dtype=np.uint32) for n in extents]).reshape(-1, *[1] * mu)
            )
            self._extents.append(int(extents.max()))

    def leaves(self, mu: int, sign: int) -> np.ndarray:
        """Whether a site's neighbour in that direction lies in another block."""
        return np.roll(self._offsets[mu] == 0, -(sign > 0), 0)

    def slots(self, across: int | None = None) -> tuple[np.ndarray, int]:
        """Numbers for the sites within each block, or within its slices across a direction; and how many there are."""
        slots, count = np.zeros((), np.uint32), 1
        for mu in range(4):
            if mu != across:
                slots, count = slots + self._offsets[mu] * count, count * self._extents[mu]
        return slots, count

    def parity_slots(self) -> tuple[np.ndarray, int]:
        """The same within one parity. Slots 2k and 2k + 1 always differ in parity."""
        slots, count = self.slots()
        return slots // 2, -(-count // 2)
