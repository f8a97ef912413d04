"""The transfers of a tiled kernel. The simulated program and the exported C both follow this one schedule.

A site that several cores of a block need comes from main memory once, to the core that uses it most. The others
pull it from there.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices.simulated.blocks import Block, Domain, Shape
from quarkstream.devices.simulated.gathers import Gather
from quarkstream.devices.simulated.operands import HERE, Operand, TiledKernel
from quarkstream.kernel.ir import U32

_SITE_BITS = 32  # a key is a tile's number, then a site's
_ALIGNMENT, _LINE = 64, 128
GET, PULL, PUT = range(3)
# `other` is an array, or for a pull the core to pull from. `far` is a byte offset there, and `near` in the own buffer.
TRANSFER = np.dtype([(name, np.int64) for name in ("tile", "kind", "other", "far", "near", "size")])


class Array(NamedTuple):
    """Something in main memory: its pieces start at the bytes `cuts`, and lie in the memories of the groups `homes`."""

    name: str
    cuts: list[int]
    homes: list[int]
    planes: int = 1
    plane_pitch: int = 0


class Schedule:
    """A core has two buffers of `buffer_bytes`, which its tiles use in turn.

    Inside a tile, sites are numbered from 0 and their neighbours from `shape.tile`. `origins[slot]` is where site 0 of
    a field would lie in a buffer. `arrays` has the kernel's slots, then the tiles' tables, then their partial sums.
    """

    def __init__(
        self, kernel: TiledKernel, domain: Domain, held: Sequence[range], shape: Shape, blocks: Sequence[Block]
    ) -> None:
        self.kernel, self.domain, self.shape = kernel, domain, shape
        sizes = np.array([len(block.sites) for block in blocks])
        tiles = -(-sizes // shape.tile)
        self._block = np.repeat(np.arange(len(blocks)), tiles)
        self.group, self.step = np.array([block[:2] for block in blocks])[self._block].T
        self.core = _ranks(self._block)
        self.size = np.minimum(shape.tile, sizes[self._block] - self.core * shape.tile)
        self._tile = np.repeat(np.arange(len(self.size)), self.size)
        self._number_sites(np.concatenate([block.sites for block in blocks]))

        self.buffer_bytes, slots = 0, len(kernel.trace.storages)
        self.origins: dict[int, int] = {}
        self.arrays: list[Array | None] = [None] * (slots + 2)
        self.table_array, self.sums_array = slots, slots + 1
        self._transfers: list[np.ndarray] = []
        for operand in kernel.operands:
            self._plan_field(operand, held[operand.slot])
        for gather, addresses in zip(kernel.gathers, domain.addresses):
            self._plan_gather(gather, addresses)
        every_tile = np.arange(len(self.size))
        for slot in kernel.lookups:
            size = kernel.site_bytes(slot) * len(held[slot])
            self.arrays[slot], near = Array(f"lookup{slot}", [0, size], [0]), self._reserve(size)
            self.origins[slot] = near - kernel.site_bytes(slot) * held[slot].start
            self._add(every_tile, GET, slot, 0, near, size)
        self.table_origin = self._plan_records(self.table_array, "tables", GET, self.tables[0].nbytes)
        self.sum_offsets = np.cumsum([0, *map(kernel.site_bytes, kernel.sums)]).tolist()
        self.sums_bytes = self.sum_offsets[-1] + -self.sum_offsets[-1] % _LINE  # a put of part of a line is slow
        self.sums_origin = self._plan_records(self.sums_array, "partial sums", PUT, self.sums_bytes)
        transfers = np.concatenate(self._transfers)
        self.transfers = transfers[np.argsort(transfers["tile"] * 3 + transfers["kind"], kind="stable")]
        self.counts = np.bincount(transfers["tile"] * 3 + transfers["kind"], minlength=3 * len(self.size)).reshape(
            -1, 3
        )
        del self._transfers, self._keys, self._known, self._local, self._tile

    def _number_sites(self, sites: np.ndarray) -> None:
        displacements = self.kernel.trace.displacements
        self._keys = {HERE: self._tile << _SITE_BITS | sites}
        self._keys |= {d: self._tile << _SITE_BITS | self.domain.sites.neighbours(d)[sites] for d in displacements}
        self._known, where = np.unique(np.stack(list(self._keys.values())), return_inverse=True)
        own, *neighbours = where.reshape(len(self._keys), -1)
        is_halo = np.ones(len(self._known), bool)
        is_halo[own] = False
        self._local = np.empty(len(self._known), np.int64)
        self._local[own] = _ranks(self._tile)
        self._local[is_halo] = self.shape.tile + _ranks(self._known[is_halo] >> _SITE_BITS)
        self.tables = np.zeros((len(self.size), len(displacements), self.shape.tile), U32.dtype)
        for row, places in enumerate(neighbours):
            self.tables[self._tile, row, self._local[own]] = self._local[places]

    def _reserve(self, size: int) -> int:
        start = self.buffer_bytes
        self.buffer_bytes += size + -size % _ALIGNMENT
        return start

    def _add(self, tiles: np.ndarray, *columns: Any) -> None:
        rows = np.empty(len(tiles), TRANSFER)
        for name, column in zip(TRANSFER.names or (), (tiles, *columns)):
            rows[name] = column
        self._transfers.append(rows)

    def _plan_records(self, array: int, name: str, kind: int, size: int) -> int:
        """An array with `size` bytes for each tile."""
        origin, tiles = self._reserve(size), np.arange(len(self.size))
        if size:
            homes, first = np.unique(self.group, return_index=True)
            self.arrays[array] = Array(name, [*(first * size).tolist(), len(tiles) * size], homes.tolist())
            self._add(tiles, kind, array, tiles * size, origin, size)
        return origin

    def _plan_field(self, operand: Operand, held: range) -> None:
        touched = {*operand.reads, *[HERE] * operand.is_written}
        keys, uses = np.unique([self._keys[d] for d in touched], return_counts=True)
        tile, site = np.divmod(keys, 1 << _SITE_BITS)
        local, size = self._local[np.searchsorted(self._known, keys)], operand.site_bytes
        low = int(local.min())
        self.origins[operand.slot] = self._reserve((int(local.max()) + 1 - low) * size) - low * size
        near = self.origins[operand.slot] + local * size

        pitch, name = size // operand.planes, f"field{operand.slot}"
        cuts = self.domain.cuts(held) if operand.planes == 1 else [held.start, held.stop]
        ends = [(cut - held.start) * pitch for cut in cuts]
        ends[-1] += (operand.planes - 1) * operand.plane_pitch
        homes = list(map(self.domain.home, cuts[:-1]))
        self.arrays[operand.slot] = Array(name, ends, homes, operand.planes, operand.plane_pitch)

        wanted = self._block[tile] << _SITE_BITS | site
        order = np.lexsort((-uses, wanted))
        owner = np.empty(len(keys), np.int64)
        owner[order] = order[np.arange(len(keys)) - _ranks(wanted[order])]
        is_owner = owner == np.arange(len(keys))
        piece, slot = np.searchsorted(cuts, site, "right"), np.full(len(keys), operand.slot)
        in_memory, is_own = np.stack([tile, piece, slot, (site - held.start) * pitch, near]), local < self.shape.tile
        is_read = ~is_own if operand.is_written and HERE not in operand.reads else True
        self._add_runs(GET, in_memory[:, is_owner & is_read], size)
        self._add_runs(PUT, in_memory[:, is_own & operand.is_written], size)
        peer = self.core[tile[owner]]
        self._add_runs(PULL, np.stack([tile, peer, peer, near[owner], near])[:, ~is_owner], size)

    def _plan_gather(self, gather: Gather, addresses: np.ndarray) -> None:
        """Its array is cut between runs, into a piece for each group."""
        origin = self.origins[gather.slot] = self._reserve(self.shape.tile * gather.site_bytes)
        first = addresses[self._keys[HERE] % (1 << _SITE_BITS) - self.domain.sites.start]
        if not (has_place := first >= 0).any():
            return
        starts, sizes = np.transpose(gather.runs)
        far = first[has_place, None] + starts - starts[0]
        near = origin + _ranks(self._tile)[has_place, None] * gather.site_bytes + np.cumsum(sizes) - sizes
        order = np.argsort(far, axis=None)
        low, reach = far.ravel()[order], np.maximum.accumulate((far + sizes).ravel()[order])
        gaps = low[np.concatenate([[True], low[1:] >= reach[:-1]])]
        cuts = [
            *np.unique(gaps[np.arange(self.domain.groups) * len(gaps) // self.domain.groups]).tolist(),
            int(reach[-1]),
        ]
        self.arrays[gather.slot] = Array(f"gathered{gather.source}", cuts, list(range(len(cuts) - 1)))
        tile = self._tile[has_place]
        for run, size in enumerate(sizes.tolist()):
            piece, slot = np.searchsorted(cuts, far[:, run], "right"), np.full(len(tile), gather.slot)
            self._add_runs(
                PUT if gather.is_written else GET, np.stack([tile, piece, slot, far[:, run], near[:, run]]), size
            )

    def _add_runs(self, kind: int, sites: np.ndarray, size: int) -> None:
        """Join sites that are adjacent at both ends. Rows are tile, piece, other, far and near."""
        if sites.size:
            continues = np.equal(np.diff(sites).T, (0, 0, 0, size, size)).all(1)
            first = np.flatnonzero(np.concatenate([[True], ~continues]))
            tile, _, other, far, near = sites[:, first]
            self._add(tile, kind, other, far, near, np.diff(first, append=sites.shape[1]) * size)

    def traffic(self, kind: int) -> int:
        return int(self.transfers["size"][self.transfers["kind"] == kind].sum())


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Each entry's place among the equal ones of a sorted array."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)
