"""How a lattice is cut over chips, and which chip gets which box."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.schedules import level_sizes


class Cut(NamedTuple):
    """`grid[mu]` chips along each direction. `box` is the largest local lattice; its extents are even."""

    grid: tuple[int, ...]
    box: tuple[int, ...]

    @property
    def volume(self) -> int:
        return prod(self.box)

    @property
    def faces(self) -> dict[int, int]:
        """The sites on one face, for each direction that is cut."""
        return {mu: self.volume // extent for mu, extent in enumerate(self.box) if self.grid[mu] > 1}

    @property
    def interior(self) -> float:
        """The share of the sites that have no neighbour on another chip."""
        return prod(1 - 2 / self.box[mu] for mu in self.faces)


def _factorisations(count: int, limits: Sequence[int], divisors: Sequence[int]) -> Iterator[tuple[int, ...]]:
    if len(limits) == 1:
        yield from [(count,)] * (count <= limits[0])
        return
    for first in divisors:
        if first <= limits[0] and count % first == 0:
            yield from ((first, *rest) for rest in _factorisations(count // first, limits[1:], divisors))


def _divisors(count: int) -> list[int]:
    return (np.flatnonzero(count % np.arange(1, count + 1) == 0) + 1).tolist()


def cuts(dims: Sequence[int], chips: int) -> list[Cut]:
    """Every way to cut, but for mirror images, with the least volume and surface first."""
    found: dict[object, Cut] = {}
    for grid in _factorisations(chips, [extent // 2 for extent in dims], _divisors(chips)):
        cut = Cut(grid, tuple(2 * -(-extent // 2 // parts) for extent, parts in zip(dims, grid)))
        found.setdefault(tuple(sorted(zip(*cut))), cut)
    return sorted(found.values(), key=lambda cut: cut.volume + 2 * sum(cut.faces.values()))


def grown(box: Sequence[int], chips: int) -> Cut:
    """For weak scaling: the grid of equal boxes that keeps the whole lattice nearest to a hypercube."""
    grids = _factorisations(chips, [chips] * 4, _divisors(chips))
    return Cut(min(grids, key=lambda grid: sum(parts * extent for parts, extent in zip(grid, box))), tuple(box))


def place(network: Network, cut: Cut) -> np.ndarray:
    """The chip of each box. Each tray, and each switch, gets the block of boxes with the least surface."""
    chips, block = np.zeros((1, 1, 1, 1), int), np.ones(4, int)
    for size in level_sizes(network, prod(cut.grid)):
        left = (cut.grid // block).tolist()

        def surface(shape: tuple[int, ...], block: np.ndarray = block) -> float:
            return sum(
                face / (block[mu] * shape[mu]) for mu, face in cut.faces.items() if block[mu] * shape[mu] < cut.grid[mu]
            )

        shapes = _factorisations(size, left, _divisors(size))
        shape = min((s for s in shapes if not np.remainder(left, s).any()), key=surface)
        chips = np.kron(chips.size * np.arange(size).reshape(shape), np.ones_like(chips)) + np.tile(chips, shape)
        block = block * shape
    return chips
