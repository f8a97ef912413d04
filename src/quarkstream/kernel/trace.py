"""A traced kernel: its operations in order, and what they cost."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import Node
from quarkstream.kernel.storage import Storage

Displacement = tuple[int, int, int, int]


class Access(NamedTuple):
    """One array at one site and column: the unit in which back ends load and store."""

    slot: int
    site: Node
    column: Node

    @classmethod
    def of(cls, node: Node) -> "Access":
        return cls(node.attr[0], node.args[0], node.args[1])

    @property
    def is_near(self) -> bool:
        """Whether it is at the kernel's site, or a fixed distance from it."""
        return self.site.op in ("site", "neighbour")


class Trace:
    """What a kernel does for one site and column."""

    NEVER_CHANGES = True  # for kernels that take one: see devices/surroundings.py
    key = ""  # names the trace in the disk cache, if it is there
    # What each launch must check. `hazards.inspect` finds it.
    column_numbers: Collection[int] = ()  # the run-time numbers that choose columns
    site_race = ""  # why it can run on one site only
    numbered: Collection[int] = ()  # the slots whose sites it chooses by arithmetic

    def __init__(self, name: str, nodes: list[Node], storages: tuple[Storage, ...], columns: int) -> None:
        self.name, self.nodes, self.storages, self.columns = name, nodes, storages, columns
        self.sum_count = len(self.sums)
        self.summed = sorted({node.attr[0] for node in self.sums})
        self.displacements: list[Displacement] = [node.attr for node in nodes if node.op == "neighbour"]
        self.written = {access.slot for access in self.stores}
        for access, stores in self.stores.items():
            if columns > 1 and not access.column.by_column and any(store.by_column for store in stores):
                raise KernelError(f"{name}: all {columns} columns would be stored in one place")
        for access in (*self.loads, *self.stores):
            if access.column.op == "column" and storages[access.slot].columns < columns:
                raise KernelError(f"{name}: fields of {storages[access.slot].columns} and {columns} columns are mixed")
        for total in self.sums:
            if storages[total.attr[0]].columns != columns:
                raise KernelError(f"{name}: its sums need Scalars of {columns} columns")

    @cached_property
    def loads(self) -> dict[Access, list[Node]]:
        return self._accesses("load")

    @cached_property
    def stores(self) -> dict[Access, list[Node]]:
        return self._accesses("store")

    @cached_property
    def sums(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "sum"]

    @cached_property
    def shown(self) -> list[Node]:
        """The values that other columns read, in the order in which they first do."""
        return list(dict.fromkeys(node.args[0] for node in self.nodes if node.op == "across"))

    def _accesses(self, op: str) -> dict[Access, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            if node.op == op:
                found[Access.of(node)].append(node)
        return dict(found)

    @cached_property
    def by_site(self) -> set[Node]:
        """The nodes whose values differ from site to site."""
        found: set[Node] = set()
        for node in self.nodes:
            if node.op in ("site", "neighbour") or not found.isdisjoint(node.args):
                found.add(node)
        return found

    def times(self, node: Node) -> int:
        """How often a site computes `node`."""
        return self.columns if node.by_column else 1

    @cached_property
    def flops(self) -> int:
        """Floating-point operations per site, over all columns."""
        return sum(node.flops * self.times(node) for node in self.nodes)

    @cached_property
    def single_flops(self) -> float:
        """The same, each weighted by its width over that of FP32."""
        return sum(node.flops * self.times(node) * node.type.bytes / 4 for node in self.nodes)

    @cached_property
    def bytes(self) -> int:
        """The least memory traffic per site: each number that is read or written counts once."""
        moved = {
            (node.op, node.attr, node.args[1].attr if node.args[1].op == "const" else 0): node.type.bytes
            * self.times(node)
            for node in self.nodes
            if node.op in ("load", "store") and self.storages[node.attr[0]].per_site
        }
        return sum(moved.values())

    def peak_live(self, size: Callable[[Node], int]) -> int:
        """The most that is ever held between operations, where a node's value takes `size(node)`."""
        needed: set[Node] = set()
        held = peak = 0
        for node in reversed(self.nodes):
            held -= size(node) if node in needed else 0
            for arg in node.args:
                held += 0 if arg in needed else size(arg)
                needed.add(arg)
            peak = max(peak, held)
        return peak

    @cached_property
    def parities(self) -> set[tuple[int, int]]:
        """Each slot that is indexed by a site or its neighbour, with 1 if that is of the other parity, or else 0."""
        sites = ((access.slot, access.site) for access in (*self.loads, *self.stores))
        return {(slot, sum(site.attr or ()) % 2) for slot, site in sites if site.op in ("site", "neighbour")}

    @cached_property
    def meetings(self) -> list[tuple[Access, Access]]:
        """Each store, with each load and other store of the same components of the same array."""
        touched = [
            (access, {node.attr for node in nodes}) for access, nodes in (*self.stores.items(), *self.loads.items())
        ]
        stores = touched[: len(self.stores)]
        return [(a, b) for a, ours in stores for b, theirs in touched if ours is not theirs and ours & theirs]

    @cached_property
    def contended(self) -> set[Displacement]:
        """How far apart two sites are that use the same numbers, which one of them writes. Such sites race."""
        pairs = ((a.site, b.site) for a, b in self.meetings if a.site is not b.site and a.is_near and b.is_near)
        return {tuple(np.subtract(b.attr or 0, a.attr or 0).tolist()) for a, b in pairs}
