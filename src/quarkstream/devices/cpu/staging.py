"""Prints the copies between a field and the stack, for accesses whose lanes do not lie side by side."""

from quarkstream.devices.cpu.addresses import LINE, Addresses, Place
from quarkstream.devices.cpu.builder import SCALAR
from quarkstream.devices.cpu.transpose import Transposer, runs
from quarkstream.kernel.ir import NO_SITE, Node
from quarkstream.kernel.trace import Access


class Staging:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.builder = addresses, addresses.builder
        self.trace, self.width = addresses.trace, addresses.width

    def move(self, access: Access, place: Place, outward: bool) -> None:
        builder, width = self.builder, self.width
        if following := self._following(access.site):
            self._prefetch_lanes(access, place, following)
        if access.site.op in ("site", "neighbour", "const"):
            self._move_all_lanes(access, place, outward)
            return
        missing = builder.value(f"icmp eq <{width} x i32> {self.addresses.names[access.site]}, splat (i32 {NO_SITE})")
        missing = builder.value(f"bitcast <{width} x i1> {missing} to i{width}")
        with builder.when(builder.value(f"icmp eq i{width} {missing}, 0")):
            self._move_all_lanes(access, place, outward)
        with builder.when(builder.value(f"icmp ne i{width} {missing}, 0")):
            self._move_present_lanes(access, place, outward)

    def _following(self, site: Node) -> str:
        """If `site` is read from a table: where the table has the entries of the next vector, else nothing."""
        if site.op != "load" or site.args[0].op != "site" or site.args[1].op != "const":
            return ""
        layout = self.trace.storages[site.attr[0]].layout
        if not self.addresses.lanes_are_adjacent(layout):
            return ""
        ahead = self.builder.value(f"add i64 {self.addresses.first_lane[site.args[0]]}, {self.width}")
        ahead = self.builder.least(ahead, self.builder.value(f"sub i64 %stop, {self.width}"))
        row = self.addresses.address(site.attr[0], ahead, str(site.args[1].attr))
        return self.builder.offset("i32", row, layout.offsets[site.attr[1]])

    def _share_of_lines(self, access: Access, place: Place) -> list[int | str]:
        """The byte offsets to fetch during this column. Columns lie in the same cache lines, so they share them out."""
        builder, storage = self.builder, self.trace.storages[access.slot]
        layout, columns = storage.layout, self.trace.columns if access.column.op == "column" else 1
        offsets = (
            layout.column_address(column) + layout.offsets[c] for column in range(columns) for c in place.offsets
        )
        lines = sorted({offset * storage.type.bytes // LINE * LINE for offset in offsets})
        if columns == 1:
            return [*lines]
        share = -(-len(lines) // columns)
        table = builder.constants(lines + lines[-1:] * (share * columns - len(lines)))
        row = builder.offset(f"[{share} x i64]", table, self.addresses.lane(access.column, None))
        return [builder.value(f"load i64, ptr {builder.offset('i64', row, i)}") for i in range(share)]

    def _prefetch_lanes(self, access: Access, place: Place, sites: str) -> None:
        builder, offsets = self.builder, self._share_of_lines(access, place)
        with builder.loop(0, self.width) as lane:
            site = builder.value(f"load i32, ptr {builder.offset('i32', sites, lane)}")
            site = builder.value(f"zext i32 {site} to i64")
            with builder.when(builder.value(f"icmp ne i64 {site}, {NO_SITE}")):
                column = "0" if access.column.op == "column" else self.addresses.lane(access.column, lane)
                pointer = self.addresses.address(access.slot, site, column)
                for offset in offsets:
                    builder.prefetch(pointer, offset)

    def _move_all_lanes(self, access: Access, place: Place, outward: bool) -> None:
        builder, storage, width = self.builder, self.trace.storages[access.slot], self.width
        scalar, lanes = SCALAR[storage.type], map(str, range(width))
        transposer, vector = Transposer(builder, scalar, width), f"<{width} x {scalar}>"
        starts = [
            self.addresses.address(
                access.slot, self.addresses.lane(access.site, i), self.addresses.lane(access.column, i)
            )
            for i in lanes
        ]
        staged = {storage.layout.offsets[component]: offset for component, offset in place.offsets.items()}
        for run in runs(staged, min(16 // storage.type.bytes, width)):
            piece = f"<{len(run)} x {scalar}>"
            in_field = [builder.offset(scalar, start, run.start) for start in starts]
            on_stack = [builder.offset(scalar, place.pointer, staged[offset]) for offset in run]
            if outward:
                pieces = transposer.to_pieces([builder.value(f"load {vector}, ptr {at}, align 1") for at in on_stack])
                for value, at in zip(pieces, in_field):
                    builder.do(f"store {piece} {value}, ptr {at}, align 1")
            else:
                pieces = [builder.value(f"load {piece}, ptr {at}, align 1") for at in in_field]
                for value, at in zip(transposer.to_vectors(pieces, len(run)), on_stack):
                    builder.do(f"store {vector} {value}, ptr {at}, align 1")

    def _move_present_lanes(self, access: Access, place: Place, outward: bool) -> None:
        builder, storage = self.builder, self.trace.storages[access.slot]
        scalar = SCALAR[storage.type]
        for offset in () if outward else place.offsets.values():  # what NO_SITE reads
            target = builder.offset(scalar, place.pointer, offset)
            builder.do(f"store <{self.width} x {scalar}> zeroinitializer, ptr {target}, align 1")
        with builder.loop(0, self.width) as lane:
            site = self.addresses.lane(access.site, lane)
            with builder.when(builder.value(f"icmp ne i64 {site}, {NO_SITE}")):
                memory = self.addresses.address(access.slot, site, self.addresses.lane(access.column, lane))
                stack = builder.offset(scalar, place.pointer, lane)
                for component, offset in place.offsets.items():
                    ends = (
                        builder.offset(scalar, memory, storage.layout.offsets[component]),
                        builder.offset(scalar, stack, offset),
                    )
                    source, target = ends[::-1] if outward else ends
                    builder.do(f"store {scalar} {builder.value(f'load {scalar}, ptr {source}')}, ptr {target}")
