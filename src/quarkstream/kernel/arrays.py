"""What a kernel is given: its site, and its arrays."""

import dis
import sys
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.hazards import column_values, depends_on_data
from quarkstream.kernel.integers import Integer
from quarkstream.kernel.ir import BOOL, F16, F32, F64, U32, Graph, Node, Type
from quarkstream.kernel.numbers import Complex, Real
from quarkstream.kernel.storage import Storage
from quarkstream.kernel.tensor import Tensor
from quarkstream.kernel.trace import Displacement

Place = tuple[Node, Node]  # site and column


def _shown(value: Any) -> str:
    return "a value that is known only at run time" if isinstance(value, Real | Complex) else f"{value!r:.40}"


@lru_cache(maxsize=1024)
def _assigned_in_part(code: CodeType) -> list[range]:
    """Where in the bytecode `a[x]` is the start of a longer target, as in `a[x][0] = value`."""
    instructions = list(dis.get_instructions(code))
    spans = [((p.lineno, p.col_offset), (p.end_lineno, p.end_col_offset)) for i in instructions if (p := i.positions)]
    stores = ("STORE_SUBSCR", "STORE_SLICE")
    targets = {start: end for one, (start, end) in zip(instructions, spans) if one.opname in stores}
    return [
        range(one.offset, following.offset)
        for one, following, (start, end) in zip(instructions, instructions[1:], spans)
        if targets.get(start, end) != end
    ]


class Site:
    """The site and column that a kernel is working on, or a site at a fixed distance from it."""

    def __init__(self, graph: Graph, displacement: Displacement = (0, 0, 0, 0)) -> None:
        self._graph, self.displacement = graph, displacement

    def step(self, mu: int, distance: int = 1) -> "Site":
        """The site `distance` further in direction mu, wrapping around the lattice."""
        if not isinstance(mu, int | np.integer) or not 0 <= mu < 4:
            raise KernelError(f"a step's direction is a constant 0, 1, 2 or 3, for x, y, z or t, not {_shown(mu)}")
        if not isinstance(distance, int | np.integer):
            raise KernelError(f"a step's distance is a constant whole number, not {_shown(distance)}")
        x, y, z, t = (d + int(distance) * (axis == int(mu)) for axis, d in enumerate(self.displacement))
        return Site(self._graph, (x, y, z, t))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Site):
            return self.displacement == other.displacement
        raise KernelError("a site has no value to compare: pass lattice.coordinates, and use where(condition, a, b)")

    def __hash__(self) -> int:
        return hash(self.displacement)

    @property
    def index(self) -> Real:
        """The site's place in the device's storage order."""
        if any(self.displacement):
            return Real(self._graph, self._graph.node("neighbour", U32, (), self.displacement))
        return Real(self._graph, self._graph.node("site", U32))

    @property
    def column(self) -> Real:
        return Integer(Real(self._graph, self._graph.node("column", U32)), 0, self.columns - 1)

    @property
    def columns(self) -> int:
        """How many columns the kernel runs over."""
        return self._graph.columns

    @property
    def precision(self) -> Type:
        """The type of the kernel's arithmetic."""
        return self._graph.precision

    @property
    def registers(self) -> int:
        """How many real numbers the device can hold for a site without going to memory."""
        return self._graph.registers


def _is_below(index: Real, stop: int) -> bool:
    if isinstance(index, Integer):
        return index.least >= 0 and index.most < stop
    node = index.node
    if node.op in ("mod", "and") and node.args[1].op == "const":
        return bool(node.args[1].attr + (node.op == "and") <= stop)
    return index.type is BOOL


class Effects(NamedTuple):
    """What a kernel has done to all its arrays."""

    outputs: dict[Any, Node]  # its stores and sums
    copies: list[tuple[Tensor, Tensor]]  # those handed out since the latest of them, each with its original

    def has_lost_change(self) -> bool:
        return any(now is not then for copy, original in self.copies for now, then in zip(copy.flat, original.flat))


class TracedArray:
    """An array inside a kernel: `a[x]`, `a[x, column]`, `a[index]`, `a[x] = value` and `a.accumulate(value)`."""

    def __init__(self, graph: Graph, slot: int, storage: Storage, effects: Effects) -> None:
        self._graph, self._slot, self._storage = graph, slot, storage
        self._outputs, self._copies = effects
        self._read: dict[Place, dict[Type, Tensor]] = {}
        self._columns: dict[Any, Node] = {}
        self.element, self.columns, self.type = storage.element, storage.columns, storage.type
        self._read_as = graph.precision

    def to(self, kind: Type) -> "TracedArray":
        """The same array, read in `kind` instead of the kernel's precision."""
        view = copy(self)
        view._read_as = kind
        return view

    def _integer(self, value: Any) -> Node:
        if isinstance(value, Real) and value.type in (U32, BOOL):
            return value.to(U32).node
        if isinstance(value, int | np.integer) and 0 <= value < 2**32:
            return self._graph.node("const", U32, (), int(value))
        raise KernelError(f"a field is indexed as a[x] or a[x, column], with whole numbers, not by {_shown(value)}")

    def _column(self, column: Any) -> Node:
        """One node for all ways to write the same column. `hazards` checks those that do not come from fields."""
        last = self.columns - 1
        if isinstance(column, int | np.integer) and not 0 <= column <= last:
            raise KernelError(f"a kernel uses column {column} of a field whose columns are 0 to {last}")
        node = self._integer(column)
        if not last:
            return self._integer(0)
        if node not in self._columns:
            if depends_on_data(node) and not _is_below(column, self.columns):
                raise KernelError(f"a column that comes from a field may leave 0 to {last}: write n % {self.columns}")
            values = column_values(node, self._graph.columns, {})
            self._columns[node] = self._columns.setdefault(tuple(values), node) if values else node
        return self._columns[node]

    def _place(self, key: Any) -> Place:
        site, column = key if isinstance(key, tuple) and len(key) == 2 else (key, Site(self._graph).column)
        site = site.index if isinstance(site, Site) else site
        if not self._storage.per_site and not isinstance(site, Real) and (self.columns > 1 or site != 0):
            raise KernelError(f"Scalars are indexed as s[x] or s[x, column], not by {_shown(site)}")
        return self._integer(site if self._storage.per_site else 0), self._column(column)

    def _load(self, place: Place, component: int) -> Real:
        written = self._outputs.get((self._slot, component, place))
        node = written.args[2] if written else self._graph.node("load", self.type, place, (self._slot, component))
        value = Real(self._graph, node)
        if self._storage.limit:
            return Integer(value, 0, self._storage.limit - 1)
        return value.to(self._read_as) if self.type.is_float else value

    def __getitem__(self, key: Any) -> Any:
        place = self._place(key)
        if (self._slot, 0) in self._outputs:
            raise KernelError("a sum is complete only when its kernel has ended: read it in the next one")
        read = self._read.setdefault(place, {})
        if self._read_as not in read:
            parts: list[Any] = [self._load(place, component) for component in range(self.element.components)]
            entries = list(map(Complex, parts[::2], parts[1::2])) if self.element.is_complex else parts
            read[self._read_as] = np.array(entries, object).reshape(self.element.shape).view(Tensor)
        value, caller = read[self._read_as].copy(), sys._getframe(1)
        self._copies.append((value, read[self._read_as]))
        if any(caller.f_lasti in span for span in _assigned_in_part(caller.f_code)):
            value.on_change = lambda: self.__setitem__(key, value)
        return value if self.element.shape else value[()]

    def __iter__(self) -> Any:
        raise KernelError("a kernel sees one site of a field: write a[x]")

    def _parts(self, value: Any, kind: Callable[[Type], Type]) -> list[Node]:
        try:
            entries = np.broadcast_to(np.asarray(value, object), self.element.shape).ravel()
        except ValueError:
            raise KernelError(f"cannot store shape {np.shape(value)} in a field of {self.element.shape}") from None
        if self.element.is_complex:
            entries = np.array([part for z in entries for part in (z.real, z.imag)], object)
        elif any(isinstance(z, Complex | complex | np.complexfloating) for z in entries):
            raise KernelError("cannot store a complex value in a real field: take its .real")
        maker = Site(self._graph).column
        parts = (p if isinstance(p, Real) else maker.constant(p, kind(self._graph.precision)) for p in entries)
        return [part.to(kind(part.type)).signed_node() for part in parts]

    def __setitem__(self, key: Any, value: Any) -> None:
        place = self._place(key)
        if self._storage.limit:
            raise KernelError("a kernel cannot change the coordinates")
        self._read.pop(place, None)
        self._copies.clear()
        for component, node in enumerate(self._parts(value, lambda _: self.type)):
            attr = (self._slot, component)
            if node.op == "load" and node.attr == attr and node.args == place:
                self._outputs.pop((*attr, place), None)
            else:
                self._outputs[(*attr, place)] = self._graph.node("store", self.type, (*place, node), attr)

    def accumulate(self, value: Any) -> None:
        """Make this array of scalars the sum of `value` over all sites, for each column."""
        if self._storage.per_site or self.type is not F64:
            raise KernelError("sums go into double-precision Scalars")
        self._copies.clear()
        for component, node in enumerate(self._parts(value, lambda kind: F32 if kind in (F16, F32) else F64)):
            attr = (self._slot, component)
            if earlier := self._outputs.get(attr):
                node = (Real(self._graph, earlier.args[0]) + Real(self._graph, node)).signed_node()
            self._outputs[attr] = self._graph.node("sum", node.type, (node,), attr)
