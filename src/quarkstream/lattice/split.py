"""Which box of a lattice each rank holds, and which of its sites the other ranks read."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import parse_numbers, show_dims
from quarkstream.errors import InputError

Four = tuple[int, int, int, int]
_SURFACE_COST = 2  # of a site on a face, in interior sites
_RAGGED_COST = 1.15  # of a direction in which multigrid's blocks of four no longer fit


class Face(NamedTuple):
    displacement: int  # its number in a list
    sites: np.ndarray


class Split(NamedTuple):
    """`extents[mu]` are the lengths into which direction mu is cut. Ranks are numbered with t fastest."""

    extents: tuple[tuple[int, ...], ...]
    cut: tuple[int, ...]  # the directions with halos

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(map(len, self.extents))

    @property
    def volume(self) -> int:
        return prod(map(sum, self.extents))

    def place(self, rank: int) -> list[int]:
        return [int(index) for index in np.unravel_index(rank, self.grid)]

    def box(self, rank: int) -> tuple[Any, Any]:
        """The origin and the extents of a rank's box."""
        along = list(zip(self.extents, self.place(rank)))
        return tuple(sum(lengths[:i]) for lengths, i in along), tuple(lengths[i] for lengths, i in along)

    def leaves(self, displacement: Sequence[int]) -> bool:
        return any(displacement[mu] for mu in self.cut)

    def faces(
        self, rank: int, index: np.ndarray, displacements: Sequence[Any], parity: int | None, sending: bool
    ) -> dict[int, list[Face]]:
        """By peer, the sites x of `parity` whose x + displacement is on that peer; or the sites that it reads so.

        `index[t, z, y, x]` numbers this rank's sites, even before odd. A sender lists the faces for a receiver, and
        their sites, in the same order as that receiver does.
        """
        place, found = self.place(rank), defaultdict(list)
        for which, displacement in enumerate(displacements):
            for parts in product(*(self._segments(mu, place[mu], displacement[mu], sending) for mu in range(4))):
                shifts, coordinates = zip(*parts)
                if not any(shifts):
                    continue
                sites = index[np.ix_(*coordinates[::-1])].ravel()
                if parity is not None:
                    sites = sites[(sites >= index.size // 2) == (parity + sending * sum(displacement)) % 2]
                if len(sites):
                    peer = np.ravel_multi_index(tuple(np.add(place, shifts)), self.grid, mode="wrap")
                    found[int(peer)].append(Face(which, sites))
        return dict(sorted(found.items()))

    def resized(self, all_local_dims: Sequence[Sequence[int]]) -> "Split":
        """The same ranks in the same places, each with another box."""
        boxes = np.reshape(all_local_dims, (*self.grid, 4))
        extents = (np.moveaxis(boxes[..., mu], mu, 0).reshape(parts, -1)[:, 0] for mu, parts in enumerate(self.grid))
        return self._replace(extents=tuple(tuple(lengths.tolist()) for lengths in extents))

    def interior(self, local_dims: Sequence[int], depth: int = 1) -> np.ndarray:
        """[t, z, y, x]: whether everything within `depth` of a site is local."""
        inside = np.zeros(tuple(local_dims)[::-1], bool)
        inside[tuple(slice(depth, -depth) if mu in self.cut else slice(None) for mu in (3, 2, 1, 0))] = True
        return inside

    def _segments(self, mu: int, place: int, distance: int, sending: bool) -> list[tuple[int, np.ndarray]]:
        """The local coordinates along mu, grouped by how many boxes away their partners are."""
        lengths = self.extents[mu]
        local = np.arange(lengths[place])
        if mu not in self.cut:
            return [(0, (local + sending * distance) % len(local))]
        turns, partner = np.divmod(sum(lengths[:place]) + local + (-distance if sending else distance), sum(lengths))
        shifts = turns * len(lengths) + np.searchsorted(np.cumsum(lengths), partner, "right") - place
        return [(shift, local[shifts == shift]) for shift in sorted(set(shifts.tolist()), reverse=sending)]


def _lengths(extent: int, parts: int) -> tuple[int, ...]:
    """Even lengths: equal if they can be, else multiples of four if the longest is then little longer."""

    def in_units(unit: int) -> tuple[int, ...]:
        return tuple(unit * (extent // unit // parts + (i < extent // unit % parts)) for i in range(parts))

    pairs, fours = in_units(2), in_units(4)
    prefer_fours = extent % (2 * parts) and sum(fours) == extent and min(fours) and fours[0] <= _RAGGED_COST * pairs[0]
    return fours if prefer_fours else pairs


def _cost(extents: Sequence[tuple[int, ...]]) -> float:
    surface = sum(2 / lengths[0] for lengths in extents if len(lengths) > 1)
    ragged = sum(sum(lengths) % 4 == 0 and any(length % 4 for length in lengths) for lengths in extents)
    return round(prod(lengths[0] for lengths in extents) * (1 + _SURFACE_COST * surface) * _RAGGED_COST**ragged, 6)


def grid_from_environment() -> tuple[int, ...] | None:
    return parse_numbers("QUARKSTREAM_GRID", os.environ.get("QUARKSTREAM_GRID", "")) or None


@cache
def choose_split(dims: Four, ranks: int, grid: tuple[int, ...] | None = None, loopback: bool = False) -> Split:
    """The split whose largest box, with its faces, is the least work. Of equal ones, that which cuts t, then z."""
    if grid is not None and (len(grid) != 4 or min(grid) < 1 or prod(grid) != ranks):
        raise InputError(f"a process grid is four numbers whose product is the {ranks} ranks, not {tuple(grid)}")
    divisors = [n for n in range(1, ranks + 1) if ranks % n == 0]
    grids = [grid] if grid else [(*g, ranks // prod(g)) for g in product(divisors, repeat=3) if ranks % prod(g) == 0]
    fitting = [tuple(map(_lengths, dims, g)) for g in grids if all(2 * n <= extent for n, extent in zip(g, dims))]
    if not fitting:
        over = f"a grid of {show_dims(grid)}" if grid else f"{ranks} ranks"
        raise InputError(
            f"a lattice of {show_dims(dims)} cannot be split over {over}: each rank needs two slices in every direction"
        )
    extents = min(fitting, key=_cost)
    return Split(extents, tuple(mu for mu in range(4) if loopback or len(extents[mu]) > 1))
