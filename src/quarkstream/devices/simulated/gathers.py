"""Accesses at places that a table gives, as in halos and multigrid's transfers. Each site gets its own transfers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.kernel.ir import BOOL, NO_SITE, U32, Node, Type
from quarkstream.kernel.storage import Layout, Storage
from quarkstream.kernel.trace import Access, Trace


class Gather(NamedTuple):
    """What one access takes from `source`, or gives to it. In a scratchpad that is a field of its own, `slot`."""

    access: Access
    slot: int
    storage: Storage  # there
    runs: tuple[tuple[int, int], ...]  # of bytes, from a place's address: start and size
    pitch: int  # bytes from one place to the next
    is_written: bool

    @property
    def source(self) -> int:
        return self.access.slot

    @property
    def site_bytes(self) -> int:
        return sum(size for _, size in self.runs)

    def addresses(self, sites: Sites, buffers: Sequence[Buffer]) -> np.ndarray:
        """For each site of a launch, its place's first byte in the data of `source`, or -1 if it has none."""
        slot, component = self.access.site.attr
        table, source = buffers[slot], buffers[self.source]
        entries = table.layout.site_address(np.arange(sites.start, sites.start + sites.count))
        places = table.data[entries + table.layout.offsets[component] - table.first_address].astype(np.int64)
        start = places * self.pitch + self.runs[0][0] - source.first_address * source.precision.bytes
        return np.where(places == NO_SITE, -1, start)


def _gather(trace: Trace, access: Access, slot: int) -> Gather | None:
    place, storage = access.site, trace.storages[access.slot]
    layout, is_written = storage.layout, access in trace.stores
    is_listed = place.op == "load" and place.args[0].op == "site" and not place.by_column
    if not is_listed or place.attr[0] in trace.written or not storage.per_site or layout.tile > 1:
        return None
    if (access.column.op != "column" and storage.columns > 1) or (
        access.slot in trace.written and access in trace.loads
    ):
        return None
    nodes = (trace.stores if is_written else trace.loads)[access]
    offsets = np.unique([layout.offsets[node.attr[1]] for node in nodes])
    columns = layout.column_address(np.arange(trace.columns if access.column.op == "column" else 1))
    spanned = np.unique(offsets[:, None] + np.arange(columns.max() + 1))
    if is_written and len(spanned) > len(offsets) * len(columns):  # a put would overwrite what lies between
        return None
    first = np.flatnonzero(np.diff(spanned, prepend=-2) > 1)
    width = storage.type.bytes
    runs = tuple(zip((spanned[first] * width).tolist(), (np.diff(first, append=len(spanned)) * width).tolist()))
    closed = tuple(np.searchsorted(spanned, layout.offsets).clip(0, len(spanned) - 1).tolist())
    near = Layout(closed, len(spanned), layout.pack_stride, pack=layout.pack, column_stride=layout.column_stride)
    storage = storage._replace(layout=near, alignment=width)
    return Gather(access, slot, storage, runs, layout.tile_stride * width, is_written)


def find_gathers(trace: Trace) -> tuple[Gather, ...]:
    found: list[Gather] = []
    for access in (*trace.loads, *trace.stores):
        if gather := _gather(trace, access, len(trace.storages) + len(found)):
            found.append(gather)
    return tuple(found)


def redirected(trace: Trace, gathers: Sequence[Gather]) -> list[Node]:
    """The trace's nodes, with these accesses at the site's own row of their slots, unless the table has no place."""
    if not gathers:
        return trace.nodes
    slots, nowhere = {gather.access: gather.slot for gather in gathers}, Node("const", U32, (), NO_SITE, 0)
    nodes, copies, rows = [nowhere], dict[Node, Node](), dict[Node, Node]()

    def add(op: str, kind: Type, args: Sequence[Node], attr: object = None) -> Node:
        nodes.append(Node(op, kind, tuple(args), attr, len(nodes)))
        return nodes[-1]

    for node in trace.nodes:
        args, attr = [copies[arg] for arg in node.args], node.attr
        if node.op in ("load", "store") and Access.of(node) in slots:
            if (place := args[0]) not in rows:
                rows[place] = add("select", U32, (add("eq", BOOL, (place, nowhere)), nowhere, place.args[0]))
            args[0], attr = rows[place], (slots[Access.of(node)], attr[1])
        copies[node] = add(node.op, node.type, args, attr)
    return nodes
