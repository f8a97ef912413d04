"""Launches a kernel on a split lattice: pack, send, run the interior meanwhile, run the boundary, add up the sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars, Sites
from quarkstream.kernel.halo import HERE, UNIT, Stencil, over_list, table_storage
from quarkstream.kernel.ir import NO_SITE, U32
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.kernel.tracer import Site
from quarkstream.lattice.nccl import best_transport
from quarkstream.lattice.regions import Listed, Region, regions
from quarkstream.lattice.transport import Transport

if TYPE_CHECKING:
    from quarkstream.lattice.geometry import Lattice, LatticeSites


class Row(NamedTuple):
    """What a site receives for one parcel."""

    displacement: Displacement
    units: int
    kind: int  # parcels of one kind share a sender's row, which travels once to each peer


class Traffic(NamedTuple):
    """One direction of an exchange: where each site's rows are in the halo, and each peer's part of it, in bytes."""

    tables: dict[int, Buffer]  # by the sites' group in `_Variants.packs`; receivers are one group
    peers: dict[int, slice]
    size: int

    def messages(self, halo: Any) -> list[tuple[int, Any]]:
        return [(peer, halo[part]) for peer, part in self.peers.items()]


def _group(displacement: Displacement, one_parity: bool) -> int:
    """Senders of different parities may read different fields, so they are packed apart."""
    return one_parity * sum(displacement) % 2


class _Variants:
    """The traces that stand for one kernel. They do not depend on the extents."""

    def __init__(self, trace: Trace, cut: tuple[int, ...], tile: int, one_parity: bool) -> None:
        stencil = Stencil(trace, lambda displacement: any(displacement[mu] for mu in cut))
        self.channels = list(stencil.channels.values())
        self.depth = max(abs(parcel.displacement[mu]) for parcel in stencil.parcels for mu in cut)
        self.boundary = cache(partial(stencil.boundary, tile))
        self.listed = cache(partial(over_list, trace))
        kinds = [(_group(parcel.displacement, one_parity), parcel.recipe) for parcel in stencil.parcels]
        self.rows = tuple(Row(p.displacement, p.units, kinds.index(kind)) for p, kind in zip(stencil.parcels, kinds))
        groups = defaultdict(list)
        for index, (group, _) in enumerate(kinds):
            groups[group].append(index)
        self.packs = {group: stencil.pack(chosen, tile) for group, chosen in groups.items()}


_variants = lru_cache(maxsize=4096)(_Variants)


@Kernel
def _add(x: Site, totals: Any, parts: Any) -> None:
    for total, part in zip(totals, parts):
        total[x] = total[x] + part[x]


class SharedSites(Sites):
    """This rank's part of sites that the ranks of `lattice` share. Kernels' sums run over all parts."""

    def __init__(self, lattice: Lattice, count: int, start: int = 0) -> None:
        super().__init__(lattice.device, count, start)
        self.lattice = lattice

    def launch(self, trace: Trace, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        self._launch_part(trace, buffers, numbers)
        if trace.summed and self.lattice.split.cut:
            self.device.submit(self.lattice.halos.transport.total([buffers[slot].data for slot in trace.summed]))

    def _launch_part(self, trace: Trace, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        super().launch(trace, buffers, numbers)


class Halos:
    """The exchanges of one lattice."""

    def __init__(self, lattice: Lattice) -> None:
        self.lattice, self.device = lattice, lattice.device
        self._traffic: dict[Any, list[Traffic]] = {}
        self._regions: dict[tuple[int | None, float], list[Region]] = {}

    @property
    def transport(self) -> Transport:
        return best_transport(self.lattice.ranks, self.device)

    def launch(self, sites: LatticeSites, trace: Trace, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        """Launch a kernel that reads other ranks' sites. Its sums are still this rank's own."""
        lattice, parity, summed = self.lattice, sites.parity, trace.summed
        variants = _variants(trace, lattice.split.cut, sites.tile, parity is not None)
        # Sums of the first launch would overwrite what a second one still has to read.
        rereads = any(access.slot in summed for access in trace.loads)
        depth = inf if rereads else variants.depth
        if (parity, depth) not in self._regions:
            self._regions[parity, depth] = regions(sites, depth)
        boundary, *interiors = self._regions[parity, depth]
        is_listed, key = isinstance(boundary, Listed), (variants.rows, parity, depth)
        if key not in self._traffic:
            self._traffic[key] = [self._lay_out(variants.rows, parity, to) for to in (None, boundary)]
        outgoing, incoming = self._traffic[key]
        sent, received = self.transport.space(outgoing.size, incoming.size)

        def halo(table: Buffer, space: Any) -> list[Buffer]:
            anywhere = Sites(self.device, 1)
            views = (
                Buffer(anywhere, s.element, s.type, s.columns, s.layout, space.view(s.type.dtype))
                for s in variants.channels
            )
            return [table, *views]

        for group, table in outgoing.tables.items():
            table.sites.launch(variants.packs[group], [*buffers, *halo(table, sent)], numbers)
        start, finish = self.transport.exchange(outgoing.messages(sent), incoming.messages(received))
        self.device.submit(start)
        parts = []
        for interior in interiors:
            parts.append({slot: Scalars(self.device, trace.columns, buffers[slot].element) for slot in summed})
            own = [parts[-1].get(slot, buffer) for slot, buffer in enumerate(buffers)]
            interior.launch(variants.listed() if is_listed else trace, own, numbers)
        self.device.submit(finish)
        boundary.launch(variants.boundary(is_listed), [*buffers, *halo(incoming.tables[0], received)], numbers)
        for part in filter(None, parts):
            _add([buffers[slot] for slot in part], list(part.values()))

    @cached_property
    def _storage_index(self) -> np.ndarray:
        return self.device.to_host(self.lattice.storage_index)

    @cached_property
    def _natural_index(self) -> np.ndarray:
        return self.device.to_host(self.lattice.natural_index.data)

    def _global_index(self, sites: np.ndarray, displacement: Displacement) -> np.ndarray:
        """Of the sites at `displacement` from these. Sender and receiver both order the rows by it."""
        lattice = self.lattice
        local = np.unravel_index(self._natural_index[sites], lattice.local_shape)
        shifts = np.add(lattice.origin, displacement)[::-1]
        return np.asarray(np.ravel_multi_index(tuple(map(np.add, local, shifts)), lattice.shape, mode="wrap"))

    def _lay_out(self, rows: Sequence[Row], parity: int | None, receivers: Region | None) -> Traffic:
        """What `receivers` of `parity` get, or without them what this rank sends. Each peer has one message."""
        lattice, displacements, sending = self.lattice, [row.displacement for row in rows], receivers is None
        by_peer = lattice.split.faces(lattice.ranks.rank, self._storage_index, displacements, parity, sending)
        peers, place, groups = {}, 0, defaultdict(list)
        for peer, faces in by_peer.items():
            first = place
            for kind in sorted({rows[parcel].kind for parcel, _ in faces}):
                alike = [face for face in faces if rows[face.displacement].kind == kind]
                sources = [self._global_index(sites, HERE if sending else displacements[i]) for i, sites in alike]
                distinct = np.unique(np.concatenate(sources))
                unpacked = np.ones(len(distinct), bool)
                for (parcel, sites), source in zip(alike, sources):
                    numbers = np.searchsorted(distinct, source)
                    if sending:
                        sites, numbers = sites[unpacked[numbers]], numbers[unpacked[numbers]]
                        unpacked[numbers] = False
                    group = _group(displacements[parcel], sending and parity is not None)
                    groups[group].append((parcel, sites, place + rows[kind].units * numbers))
                place += rows[kind].units * len(distinct)
            peers[peer] = slice(first * UNIT, place * UNIT)
        tables = {group: self._table(len(rows), entries, receivers) for group, entries in groups.items()}
        return Traffic(tables, peers, place * UNIT)

    def _table(self, parcels: int, entries: list[tuple[int, np.ndarray, np.ndarray]], region: Region | None) -> Buffer:
        """`entries` as a table for the sites of `over`; or for a list of their own sites, with which it ends."""
        tile = self.lattice.sites.tile
        if region is not None:
            over: Sites = region
            entries = [(parcel, region.places(sites), places) for parcel, sites, places in entries]
        else:
            listed = np.unique(np.concatenate([sites for _, sites, _ in entries]))
            entries = [*entries, (parcels, listed, listed)]
            entries = [(parcel, np.searchsorted(listed, sites), places) for parcel, sites, places in entries]
            parcels, over = parcels + 1, Sites(self.device, len(listed) + -len(listed) % tile)
            over.lanes = self.lattice.sites.lanes
        table = np.full((over.count // tile, parcels, tile), NO_SITE, U32.dtype)
        for parcel, sites, places in entries:
            table[sites // tile, parcel, sites % tile] = places
        storage = table_storage(parcels, tile)
        return Buffer.wrap(over, storage.element, self.device.asarray(table), 1, storage.layout)
