"""Prints the loads and stores of a CPU kernel, whose vectors run across sites."""

from collections import Counter

from quarkstream.devices.cpu.addresses import LINE, Addresses, Place, line_of
from quarkstream.devices.cpu.builder import SCALAR
from quarkstream.devices.cpu.staging import Staging
from quarkstream.kernel.ir import Node
from quarkstream.kernel.trace import Access


class MemoryPrinter:
    """Whole vectors are read in place. Any other access goes through the stack, so the arithmetic never branches."""

    def __init__(self, addresses: Addresses, streamed: frozenset[int]) -> None:
        self.addresses, self.builder = addresses, addresses.builder
        self.trace, self.width = addresses.trace, addresses.width
        self.streamed = streamed  # slots whose stores bypass the caches
        self._staging = Staging(addresses)
        self._stores_done: Counter[Access] = Counter()
        self._places: dict[tuple[Access, str], Place] = {}

    def load(self, node: Node) -> str:
        place, scalar = self._place(node), SCALAR[node.type]
        pointer = self.builder.offset(scalar, place.pointer, place.offsets[node.attr[1]])
        if place.kind == "scalar":
            return self.builder.splat(scalar, self.builder.value(f"load volatile {scalar}, ptr {pointer}"), self.width)
        return self.builder.value(f"load volatile <{self.width} x {scalar}>, ptr {pointer}, align 1")

    def moves_whole_vector(self, node: Node) -> bool:
        """Whether `node` is a load or store that needs no arithmetic to be located."""
        sites = {"load": ("site", "neighbour"), "store": ("site",)}.get(node.op)
        if not sites or not self.addresses.lanes_are_adjacent(self.trace.storages[node.attr[0]].layout):
            return False
        return node.args[0].op in sites and node.args[1].op in ("column", "const")

    def locate(self, nodes: list[Node]) -> None:
        """Find the places of `nodes` now, so that no branch interrupts the arithmetic that uses them."""
        for node in nodes:
            self._place(node)

    def upcoming(self, column: str, slots: int) -> list[tuple[str, int, bool]]:
        """The cache lines to fetch during a column: those of the next, and a share of the next sites' common data.

        A stencil reads more streams than the hardware follows. The streams take turns, so that the slow ones do not
        fill the core's queue of misses. Only the first `slots` arrays are in memory. Lines that will be written are
        marked: a store to a line that the core does not own holds up all later stores, and so the spills.
        """
        turns: list[tuple[float, str, int, bool]] = []
        for (access, op), place in self._places.items():
            storage, pointer = self.trace.storages[access.slot], place.source or place.pointer
            if op == "store" and (access in self.trace.loads or access.slot in self.streamed):
                continue
            if place.kind != "vector" or storage.layout.tile == 1 or access.slot >= slots:
                continue
            nodes = (self.trace.loads if op == "load" else self.trace.stores)[access]
            lines = sorted({line_of(self.trace, node)[1] for node in nodes})
            ahead = storage.layout.pack_stride if access.column.by_column else storage.layout.tile_stride
            if self.trace.columns > 1 and not access.column.by_column:
                share = -(-(lines[-1] + 1 - lines[0]) // self.trace.columns)
                pointer = self.builder.value(f"getelementptr [{LINE * share} x i8], ptr {pointer}, i64 {column}")
                lines = list(range(lines[0], lines[0] + share))
            for index, line in enumerate(lines):
                offset = ahead * storage.type.bytes + LINE * line
                turns.append(((index + 0.5) / len(lines), pointer, offset, access in self.trace.stores))
        return [turn[1:] for turn in sorted(turns, key=lambda turn: turn[0])]

    def store(self, node: Node) -> None:
        access, place, scalar = Access.of(node), self._place(node), SCALAR[node.type]
        pointer = self.builder.offset(scalar, place.pointer, place.offsets[node.attr[1]])
        value = self.addresses.names[node.args[2]]
        streams = place.kind == "vector" and access.slot in self.streamed
        manner = f"{self.width * node.type.bytes}, !nontemporal !{{i32 1}}" if streams else "1"
        self.builder.do(f"store <{self.width} x {scalar}> {value}, ptr {pointer}, align {manner}")
        self._stores_done[access] += 1
        if place.kind == "staged" and self._stores_done[access] == len(self.trace.stores[access]):
            self._staging.move(access, place, outward=True)

    def _place(self, node: Node) -> Place:
        key = (Access.of(node), node.op)
        if key not in self._places:
            self._places[key] = self._locate(*key)
        return self._places[key]

    def _locate(self, access: Access, op: str) -> Place:
        storage = self.trace.storages[access.slot]
        layout, scalar = storage.layout, SCALAR[storage.type]
        nodes = (self.trace.loads if op == "load" else self.trace.stores)[access]
        offsets = {node.attr[1]: layout.offsets[node.attr[1]] for node in nodes}
        if access.column not in self.trace.by_site:
            column = self.addresses.lane(access.column, None)
            if op == "load" and access.site.op == "const":
                return Place(
                    self.addresses.address(access.slot, self.addresses.lane(access.site, None), column),
                    offsets,
                    "scalar",
                )
            if self.addresses.lanes_are_adjacent(layout) and access.site.op == "site":
                return Place(
                    self.addresses.address(access.slot, self.addresses.first_lane[access.site], column),
                    offsets,
                    "vector",
                )
            # Lanes are exchanged tile by tile. An array without tiles has its components far apart, and is staged.
            is_tiled = layout.tile > 1 or self.width == 1 or len(offsets) == 1
            if (
                self.addresses.lanes_are_adjacent(layout)
                and is_tiled
                and access.site.op == "neighbour"
                and op == "load"
            ):
                return self._neighbour(access, column, offsets)
        staged = {component: i * self.width for i, component in enumerate(offsets)}
        place = Place(self.builder.stack(scalar, len(staged) * self.width), staged, "staged")
        if op == "load":
            self._staging.move(access, place, outward=False)
        return place

    def _neighbour(self, access: Access, column: str, offsets: dict[int, int]) -> Place:
        """The neighbours of a vector are one vector, with its lanes exchanged where a sub-lattice ends."""
        builder, width, storage = self.builder, self.width, self.trace.storages[access.slot]
        scalar, first = SCALAR[storage.type], self.addresses.first_lane[access.site]
        vector = f"<{width} x {scalar}>"
        start = builder.value(f"and i64 {first}, {-width}")
        source = self.addresses.address(access.slot, start, column)
        if width == 1:
            return Place(source, offsets, "vector")
        in_field = source
        low, high = min(offsets.values()), max(offsets.values())
        source, copy = builder.offset(scalar, source, low), builder.stack(scalar, high - low + width)
        exchanged = builder.value(f"icmp ne i64 {first}, {start}")
        with builder.when(exchanged):
            bits = [1 << power for power in range(width.bit_length() - 1)]
            tests = [builder.value(f"icmp ne i64 {builder.value(f'and i64 {first}, {bit}')}, 0") for bit in bits]
            origin = source
            for bit, test in zip(bits, tests):
                swap = ", ".join(f"i32 {lane ^ bit}" for lane in range(width))
                with builder.when(test), builder.loop(0, high - low + 1, storage.layout.tile) as at:
                    entry = builder.value(f"load {vector}, ptr {builder.offset(scalar, origin, at)}, align 1")
                    entry = builder.value(f"shufflevector {vector} {entry}, {vector} poison, <{width} x i32> <{swap}>")
                    builder.do(f"store {vector} {entry}, ptr {builder.offset(scalar, copy, at)}, align 1")
                origin = builder.value(f"select i1 {test}, ptr {copy}, ptr {origin}")
        pointer = builder.value(f"select i1 {exchanged}, ptr {copy}, ptr {source}")
        return Place(pointer, {component: offset - low for component, offset in offsets.items()}, "vector", in_field)
