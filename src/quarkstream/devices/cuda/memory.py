"""Prints the loads and stores of a CUDA kernel, as wide as the layout allows."""

from collections.abc import Callable, Iterator
from math import gcd
from typing import NamedTuple

from quarkstream.kernel.ir import BOOL, F16, F32, F64, NO_SITE, U32, Node, Type
from quarkstream.kernel.trace import Access, Trace

STORED = {U32: "unsigned", F16: "unsigned short", F32: "float", F64: "double"}
COMPUTED = STORED | {BOOL: "bool", F16: "half2"}
_VECTOR = {U32: "uint", F16: "uint", F32: "float", F64: "double"}


class Window(NamedTuple):
    """Adjacent numbers that move in one instruction."""

    base: str
    start: int
    size: int

    def c_type(self, kind: Type) -> str:
        words = self.size // 2 if kind is F16 else self.size
        return STORED[kind] if self.size == 1 else "unsigned" if words == 1 else f"{_VECTOR[kind]}{words}"

    def word(self, name: str, kind: Type, offset: int) -> str:
        """The register that holds the number at `offset`."""
        per_word = 2 if kind is F16 else 1
        return name if self.size <= per_word else f"{name}.{'xyzw'[(offset - self.start) // per_word]}"


def _windows(base: str, start: int, size: int, wanted: set[int], exact: bool) -> Iterator[Window]:
    """Cover the wanted offsets in an aligned range. Stores must be `exact`; loads may fetch more than they need."""
    halves = [[offset in wanted for offset in range(at, at + size // 2)] for at in (start, start + size // 2)]
    if size == 1:
        yield from [Window(base, start, 1)] if start in wanted else []
    elif all(map(all if exact else any, halves)):
        yield Window(base, start, size)
    else:
        for at in (start, start + size // 2):
            yield from _windows(base, at, size // 2, wanted, exact)


class MemoryPrinter:
    """A thread works on `pair` adjacent columns. `scalar(node, i)` is the text of a node's value in the i-th."""

    def __init__(self, lines: list[str], trace: Trace, pair: int, scalar: Callable[[Node, int], str]) -> None:
        self.lines, self.trace, self.pair, self.scalar = lines, trace, pair, scalar
        self._plans: dict[tuple[Access, str], dict[tuple[int, int], tuple[Window, int]]] = {}
        # A stencil marks what it touches only once, so that the caches keep the neighbours instead.
        self._reread = trace.written | {access.slot for access in trace.loads if access.site.op != "site"}
        self._streams = bool(trace.displacements)
        self.if_live = "if (live) " if trace.shown else ""
        self._guards: dict[str, str] = {}
        self._loaded: dict[Window, str] = {}
        self._pending: dict[Window, dict[int, str]] = {}

    def load(self, node: Node) -> list[str]:
        """The value in each of the thread's columns; one half2 for both in 16 bits."""
        plan = self._plan(node)
        places = [plan[node.attr[1], i] for i in range(self._count(Access.of(node)))]
        words = [window.word(self._fetch(window, node), node.type, offset) for window, offset in places]
        if node.type is not F16:
            return words
        halves = [
            word if window.size == 1 else f"part{offset % 2}({word})" for word, (window, offset) in zip(words, places)
        ]
        return [_join(halves[0], halves[-1])]

    def store(self, node: Node, values: list[str]) -> None:
        """`values` has the stored number for each of the thread's columns."""
        plan, kind = self._plan(node), node.type
        for i in range(self._count(Access.of(node))):
            window, offset = plan[node.attr[1], i]
            ready = self._pending.setdefault(window, {})
            ready[offset] = values[i]
            if len(ready) == window.size:
                words = [ready[at] for at in sorted(ready)]
                if kind is F16 and window.size > 1:
                    words = list(map(_join, words[::2], words[1::2]))
                c_type = window.c_type(kind)
                value = words[0] if len(words) == 1 else f"make_{c_type}({', '.join(words)})"
                guard = self.if_live + (f"if ({self._guards[window.base]}) " if window.base in self._guards else "")
                self.lines.append(guard + self._write(f"({c_type}*)({window.base} + {window.start})", value, node))

    def _write(self, pointer: str, value: str, node: Node) -> str:
        return f"__stcs({pointer}, {value});" if self._streams else f"*{pointer} = {value};"

    def _read(self, pointer: str, node: Node) -> str:
        if self._streams and node.args[0].op == "site" and node.attr[0] not in self._reread:
            return f"__ldcs({pointer})"
        return f"*{pointer}" if node.attr[0] in self.trace.written else f"__ldg({pointer})"

    def _fetch(self, window: Window, node: Node) -> str:
        if window not in self._loaded:
            name = self._loaded[window] = f"w{len(self._loaded)}"
            c_type = window.c_type(node.type)
            value = self._read(f"({c_type}*)({window.base} + {window.start})", node)
            if window.base in self._guards:
                self.lines.append(f"{c_type} {name} = {{}}; if ({self._guards[window.base]}) {name} = {value};")
            else:
                self.lines.append(f"{c_type} {name} = {value};")
        return self._loaded[window]

    def _count(self, access: Access) -> int:
        return self.pair if access.site.by_column or access.column.by_column else 1

    def _plan(self, node: Node) -> dict[tuple[int, int], tuple[Window, int]]:
        """For each component and column of the node's access, its window and offset."""
        access = Access.of(node)
        if (access, node.op) in self._plans:
            return self._plans[access, node.op]
        plan = self._plans[access, node.op] = {}
        storage = self.trace.storages[access.slot]
        layout = storage.layout
        components = [n.attr[1] for n in (self.trace.loads if node.op == "load" else self.trace.stores)[access]]
        packed = access.column.op == "column" and not access.site.by_column and layout.pack == self.pair
        alignment = gcd(layout.pack_alignment, 0 if packed else layout.column_stride)
        size = gcd(alignment, storage.alignment // storage.type.bytes)
        columns = range(self._count(access))
        for group in [columns] if packed else [[i] for i in columns]:
            base = self._base(access, group[0])
            offsets = {(c, i): layout.offsets[c] + packed * i * layout.column_stride for c in components for i in group}
            wanted = set(offsets.values())
            covering = {
                at: window
                for start in {offset - offset % size for offset in wanted}
                for window in _windows(base, start, size, wanted, node.op == "store")
                for at in range(window.start, window.start + window.size)
            }
            plan.update({key: (covering[offset], offset) for key, offset in offsets.items()})
        return plan

    def _base(self, access: Access, i: int) -> str:
        storage = self.trace.storages[access.slot]
        layout, site, column = storage.layout, self.scalar(access.site, i), self.scalar(access.column, i)
        name = f"p{len(self.lines)}"
        self.lines.append(
            f"{STORED[storage.type]}* {name} = array{access.slot} + {site} / {layout.tile}u * {layout.tile_stride}ull"
            f" + {column} / {layout.pack}u * {layout.pack_stride}ull"
            f" + ({site} % {layout.tile}u * {layout.site_stride}u"
            f" + {column} % {layout.pack}u * {layout.column_stride}u);"
        )
        if access.site.op not in ("site", "neighbour", "const"):
            self._guards[name] = f"{site} != {NO_SITE}u"
        return name


def _join(low: str, high: str) -> str:
    """A half2 from two halves. Both halves of one register are that register."""
    if low.startswith("part0(") and high == f"part1({low[6:]}":
        return low[6:-1]
    return f"join({low}, {high})"
