"""Launches that visit a GPU's sites in another order than they are stored in.

All even sites are stored before all odd ones. A stencil that follows that order reads its input from memory twice, and
the threads of a block share few neighbours. Here even and odd tiles take turns, so both parities of a region meet in
the caches.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from quarkstream.devices import Buffer, Sites
from quarkstream.devices.launch import launch_trace
from quarkstream.devices.traces import derived
from quarkstream.kernel.ir import Node
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.lattice.geometry import Lattice


class _Visits(Sites):
    """Its "neighbours" are where the sites that it visits are stored, and where their neighbours are."""

    def __init__(self, lattice: Lattice) -> None:
        super().__init__(lattice.device, lattice.local_volume)
        self.lattice, self.in_storage_order = lattice, lattice.sites

    def neighbours(self, displacement: Displacement) -> Any:
        lattice, key = self.lattice, ("both parities", displacement)
        if key not in lattice.derived:
            table = lattice.neighbours(displacement)
            lattice.derived[key] = table.reshape(2, -1, lattice.sites.tile).transpose(1, 0, 2).ravel()
        return lattice.derived[key]


def launch_both_parities(trace: Trace, buffers: list[Buffer], numbers: list[float]) -> None:
    """Launch a stencil on a whole lattice. A CPU and a split lattice keep the order of storage."""
    lattice = buffers[0].sites.lattice  # type: ignore[attr-defined]
    if lattice.device.is_gpu and trace.displacements and not lattice.split.cut:
        launch_trace(_looking_up_its_site(trace), buffers, numbers, _Visits(lattice))
    else:
        launch_trace(trace, buffers, numbers)


@lru_cache(maxsize=1024)
def _looking_up_its_site(trace: Trace) -> Trace:
    return moved(trace, "visits", lambda node: node.attr or (0, 0, 0, 0))


def moved(trace: Trace, name: str, displacement: Callable[[Node], Displacement | None]) -> Trace:
    """The trace with each site at `displacement` of its node. None is the site of the thread itself."""

    def make() -> Trace:
        twins: dict[Node, Node] = {}
        for node in trace.nodes:
            op, attr = node.op, node.attr
            if op in ("site", "neighbour") and (attr := displacement(node)):
                op = "neighbour"
            twins[node] = Node(op, node.type, tuple(twins[arg] for arg in node.args), attr, node.position)
        return Trace(trace.name, list(twins.values()), trace.storages, trace.columns)

    return derived(trace, name, make)
