"""Launches a kernel on a split lattice: pack, send, run the interior meanwhile, run the boundary, add up the sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars, Sites
from quarkstream.kernel.halo import UNIT, Stencil, table_storage
from quarkstream.kernel.ir import NO_SITE, U32
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.kernel.tracer import Site
from quarkstream.lattice.nccl import best_transport
from quarkstream.lattice.transport import Transport

if TYPE_CHECKING:
    from quarkstream.lattice.geometry import Lattice, LatticeSites

Rows = tuple[tuple[Displacement, int], ...]  # for each parcel, its displacement and the units of a site's row
_LEAST_INTERIOR = 0.2  # a smaller share of the sites is not worth a launch, and a compilation, of its own


class Stretch(Sites):
    """Consecutive sites of a lattice."""

    def __init__(self, whole: LatticeSites, start: int, stop: int) -> None:
        super().__init__(whole.device, stop - start, start)
        self.whole, self.lanes, self.tile = whole, whole.lanes, whole.tile

    def neighbours(self, displacement: Displacement) -> Any:
        return self.whole.neighbours(displacement)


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
        self.rows: Rows = tuple((parcel.displacement, parcel.units) for parcel in stencil.parcels)
        self.is_deep = any(abs(displacement[mu]) > 1 for displacement, _ in self.rows for mu in cut)
        self.boundary = stencil.boundary(tile)
        groups = defaultdict(list)
        for index, (displacement, _) in enumerate(self.rows):
            groups[_group(displacement, one_parity)].append(index)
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

    @property
    def transport(self) -> Transport:
        return best_transport(self.lattice.ranks, self.device)

    def launch(self, sites: LatticeSites, trace: Trace, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        """Launch a kernel that reads other ranks' sites. Its sums are still this rank's own."""
        lattice, parity, summed = self.lattice, sites.parity, trace.summed
        variants = _variants(trace, lattice.split.cut, sites.tile, parity is not None)
        # Sums of the first launch would overwrite what a second one still has to read.
        rereads = any(access.slot in summed for access in trace.loads)
        boundary, *interiors = self._stretches(sites, variants.is_deep or rereads)
        key = (variants.rows, parity, boundary.start, boundary.count)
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
            interior.launch(trace, [parts[-1].get(slot, buffer) for slot, buffer in enumerate(buffers)], numbers)
        self.device.submit(finish)
        boundary.launch(variants.boundary, [*buffers, *halo(incoming.tables[0], received)], numbers)
        for part in filter(None, parts):
            _add([buffers[slot] for slot in part], list(part.values()))

    def _stretches(self, sites: LatticeSites, undivided: bool) -> list[Stretch]:
        """The sites that may have remote neighbours, then the others. Storage has the boundary in its middle."""
        first, last = sites.start, sites.start + sites.count
        low, high = self.lattice.boundary_span
        if undivided or high - low > (1 - _LEAST_INTERIOR) * self.lattice.local_volume:
            low, high = first, last
        spans = ((max(low, first), min(high, last)), (first, low), (high, last))
        return [Stretch(sites, start, stop) for start, stop in spans if start < stop]

    @cached_property
    def _storage_index(self) -> np.ndarray:
        return self.device.to_host(self.lattice.storage_index)

    def _lay_out(self, rows: Rows, parity: int | None, receivers: Stretch | None) -> Traffic:
        """What `receivers` of `parity` get, or without them what this rank sends. Each peer has one message."""
        lattice, (displacements, units), sending = self.lattice, zip(*rows), receivers is None
        by_peer = lattice.split.faces(lattice.ranks.rank, self._storage_index, displacements, parity, sending)
        peers, place, groups = {}, 0, defaultdict(list)
        for peer, faces in by_peer.items():
            first = place
            for parcel, sites in faces:
                group = _group(displacements[parcel], sending and parity is not None)
                groups[group].append((parcel, sites, place + units[parcel] * np.arange(len(sites))))
                place += units[parcel] * len(sites)
            peers[peer] = slice(first * UNIT, place * UNIT)
        tables = {group: self._table(len(rows), entries, receivers) for group, entries in groups.items()}
        return Traffic(tables, peers, place * UNIT)

    def _table(self, parcels: int, entries: list[tuple[int, np.ndarray, np.ndarray]], over: Sites | None) -> Buffer:
        """`entries` as a table for the sites of `over`; or for a list of their own sites, with which it ends."""
        tile = self.lattice.sites.tile
        if over is None:
            listed = np.unique(np.concatenate([sites for _, sites, _ in entries]))
            entries = [*entries, (parcels, listed, listed)]
            entries = [(parcel, np.searchsorted(listed, sites), places) for parcel, sites, places in entries]
            parcels, over = parcels + 1, Sites(self.device, len(listed) + -len(listed) % tile)
            over.lanes = self.lattice.sites.lanes
        table = np.full((over.count // tile, parcels, tile), NO_SITE, U32.dtype)
        for parcel, sites, places in entries:
            table[(sites - over.start) // tile, parcel, sites % tile] = places
        storage = table_storage(parcels, tile)
        return Buffer.wrap(over, storage.element, self.device.asarray(table), 1, storage.layout)
