"""Cuts a launch into blocks. A group of cores works on one block at a time, and each core on a tile of it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.devices.buffer import Sites

_SIDES = (2, 4, 6, 8, 12, 16, 24, 32)
_SHAPES_OF_A_SIZE = 3


class Shape(NamedTuple):
    """`block` is a box x, y, z, t, or for a kernel without neighbours the length of a run of stored sites."""

    block: tuple[int, ...]
    tile: int  # sites for each core: the next ones of the block, in storage order

    def __str__(self) -> str:
        return f"{show_dims(self.block)} block, {self.tile} a core"


class Block(NamedTuple):
    group: int
    step: int
    sites: np.ndarray


class Domain:
    """The sites of a launch, on `groups` groups of `cores` cores. Each group is home to a share of each parity."""

    def __init__(self, sites: Sites, groups: int, cores: int, addresses: Sequence[np.ndarray] = ()) -> None:
        """`addresses` are those of the kernel's gathers."""
        self.sites, self.groups, self.cores, self.addresses = sites, groups, cores, addresses
        self._lattice: Any = getattr(sites, "lattice", None)
        self._period = self._lattice.local_volume // 2 if self._lattice else sites.count

    def home(self, sites: Any) -> Any:
        return sites % self._period * self.groups // self._period

    def cuts(self, held: range) -> list[int]:
        """The first of the sites `held`, each one at which their home changes, and their end."""
        periods = range(held.start // self._period, held.stop // self._period + 1)
        edges = {p * self._period - (-g * self._period // self.groups) for p in periods for g in range(self.groups)}
        return sorted({held.start, held.stop} | {edge for edge in edges if edge in held})

    def shapes(self, largest_tile: int, is_stencil: bool) -> list[Shape]:
        """The candidates of the search: for each size, the boxes with the least surface."""
        if not (is_stencil and self._lattice):
            found = []
            for tile in {*(2**power for power in range(largest_tile.bit_length())), largest_tile} - {0}:
                steps = -(-self.sites.count // (self.groups * self.cores * tile))
                tile = -(-self.sites.count // (self.groups * self.cores * steps))
                found.append(Shape((min(tile * self.cores, -(-self.sites.count // self.groups // tile) * tile),), tile))
            return sorted(set(found))
        dims = self._lattice.local_dims
        sides = [sorted({s for s in range(2, min(d, 64) + 1, 2) if d % s == 0 or s in _SIDES}) for d in dims]
        by_size = defaultdict(list)
        for box in product(*sides):
            if (tile := self._tile(box)) <= largest_tile:
                # Sites read for each site of the lattice, counting the waste in boxes that its edge cuts.
                reads = 1 + sum(2 * -(-d // side) / d for side, d in zip(box, dims) if side < d)
                waste = prod(-(-d // side) * side / d for side, d in zip(box, dims))
                by_size[round(2 * np.log2(prod(box)))].append((reads * waste**0.25, box[::-1], Shape(box, tile)))
        return [shape for alike in by_size.values() for *_, shape in sorted(alike)[:_SHAPES_OF_A_SIZE]]

    def _tile(self, box: tuple[int, ...]) -> int:
        """Rounded up so that tiles are whole 2^4 cubes, or simple parts of one."""
        least = -(-prod(box) * self.sites.count // (self._lattice.local_volume * self.cores))
        return int(1 << (least - 1).bit_length() if least < 8 else least + -least % 8)

    def corners(self, shape: Shape) -> list[np.ndarray]:
        """For each group, the first corners of its blocks, which lie in or near its own memory."""
        if len(shape.block) == 1:
            corners = np.arange(self.sites.start, self.sites.start + self.sites.count, shape.block[0])[:, None]
            first = corners[:, 0]
        else:
            ranges = (range(0, extent, side) for extent, side in zip(self._lattice.local_dims, shape.block))
            corners = np.stack(np.meshgrid(*ranges), axis=-1).reshape(-1, 4)
            first = self._lattice.storage_index[tuple(corners.T[::-1])]
        return np.array_split(corners[np.argsort(first % self._period, kind="stable")], self.groups)

    def blocks(self, shape: Shape, corners: list[np.ndarray]) -> list[Block]:
        start, stop, found = self.sites.start, self.sites.start + self.sites.count, []
        for group, own in enumerate(corners):
            for step, corner in enumerate(own.tolist()):
                box = tuple(slice(low, low + side) for low, side in zip(corner, shape.block))
                if len(box) == 1:
                    sites = np.arange(box[0].start, min(box[0].stop, stop))
                else:
                    sites = np.sort(self._lattice.storage_index[box[::-1]], axis=None).astype(np.int64)
                found.append(Block(group, step, sites[(start <= sites) & (sites < stop)]))
        return found
