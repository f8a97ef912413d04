"""Prints the addresses at which a CPU kernel's lanes find their numbers."""

from typing import NamedTuple

from quarkstream.devices.cpu.builder import SCALAR, Builder
from quarkstream.kernel.ir import Node
from quarkstream.kernel.storage import Layout
from quarkstream.kernel.trace import Access, Trace

LINE = 64  # bytes in a cache line


class Place(NamedTuple):
    """Where the components of one access are found."""

    pointer: str
    offsets: dict[int, int]
    kind: str  # "vector"; "scalar", shared by all lanes; or "staged", a stack copy that is moved lane by lane
    source: str = ""  # for a neighbour: where it lies in its field, as `pointer` may lead to a copy


def line_of(trace: Trace, node: Node) -> tuple[Access, int]:
    """Which cache line of its access a load or store touches."""
    storage = trace.storages[node.attr[0]]
    return Access.of(node), storage.layout.offsets[node.attr[1]] * storage.type.bytes // LINE


class Addresses:
    def __init__(self, builder: Builder, trace: Trace, width: int, names: dict[Node, str]) -> None:
        self.builder, self.trace, self.width, self.names = builder, trace, width, names
        self.first_lane: dict[Node, str] = {}  # as i64, where the printer knows it without the vector

    def lanes_are_adjacent(self, layout: Layout) -> bool:
        if layout.tile == 1:
            return self.width == 1 or layout.tile_stride == 1
        return layout.site_stride == 1 and layout.tile % self.width == 0

    def lane(self, node: Node, lane: str | None) -> str:
        if node.op == "const":
            return str(node.attr)
        if node in self.first_lane and (lane is None or node not in self.trace.by_site):
            return self.first_lane[node]
        entry = self.builder.value(f"extractelement <{self.width} x i32> {self.names[node]}, i64 {lane or 0}")
        return self.builder.value(f"zext i32 {entry} to i64")

    def address(self, slot: int, site: str, column: str) -> str:
        storage, value = self.trace.storages[slot], self.builder.value
        layout, total = storage.layout, "0"
        for index, group, outer, inner in (
            (site, layout.tile, layout.tile_stride, layout.site_stride),
            (column, layout.pack, layout.pack_stride, layout.column_stride),
        ):
            for op, stride in (("udiv", outer), ("urem", inner)):
                if stride and index != "0":
                    part = value(f"mul i64 {value(f'{op} i64 {index}, {group}')}, {stride}")
                    total = value(f"add i64 {total}, {part}")
        return value(f"getelementptr {SCALAR[storage.type]}, ptr %array{slot}, i64 {total}")
