"""Runs a kernel on symbolic arguments, and records what it reads, computes and writes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import F16, F32, F64, U32, Graph, Node, Type
from quarkstream.kernel.numbers import Complex, Real
from quarkstream.kernel.schedule import schedule
from quarkstream.kernel.storage import Storage
from quarkstream.kernel.trace import Displacement, Trace


class Slot(NamedTuple):
    """Stands for an array in a kernel's arguments."""

    position: int


class Number(NamedTuple):
    """Stands for a run-time number in a kernel's arguments."""

    position: int
    kind: str  # "real", "complex" (two numbers) or "integer"


class Group(NamedTuple):
    """Stands for a tuple, named or not, in a kernel's arguments."""

    kind: type
    items: tuple[Any, ...]


class Constants(NamedTuple):
    """Stands for a NumPy array in a kernel's arguments, by its value."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


class Signature(NamedTuple):
    """Everything that the trace of a kernel depends on."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]  # Slots, Numbers, Groups, Constants and other constants
    storages: tuple[Storage, ...]
    precision: Type
    columns: int
    registers: int


class Site:
    """The site and column that a kernel is working on, or a site at a fixed distance from it."""

    def __init__(self, graph: Graph, displacement: Displacement = (0, 0, 0, 0)) -> None:
        self._graph, self.displacement = graph, displacement

    def step(self, mu: int, distance: int = 1) -> "Site":
        """The site `distance` further in direction mu, wrapping around the lattice."""
        x, y, z, t = (d + distance * (axis == mu) for axis, d in enumerate(self.displacement))
        return Site(self._graph, (x, y, z, t))

    @property
    def index(self) -> Real:
        """The site's place in the device's storage order."""
        if any(self.displacement):
            return Real(self._graph, self._graph.node("neighbour", U32, (), self.displacement))
        return Real(self._graph, self._graph.node("site", U32))

    @property
    def column(self) -> Real:
        return Real(self._graph, self._graph.node("column", U32))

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


class TracedArray:
    """An array inside a kernel: `a[x]`, `a[x, column]`, `a[index]`, `a[x] = value` and `a.accumulate(value)`."""

    def __init__(self, graph: Graph, slot: int, storage: Storage, outputs: dict[Any, Node]) -> None:
        self._graph, self._slot, self._storage, self._outputs = graph, slot, storage, outputs
        self._read: dict[tuple[Node, Node], np.ndarray] = {}
        self.element, self.columns, self.type = storage.element, storage.columns, storage.type
        self._read_as = graph.precision

    def to(self, kind: Type) -> "TracedArray":
        """The same array, read in `kind` instead of the kernel's precision."""
        view = TracedArray(self._graph, self._slot, self._storage, self._outputs)
        view._read_as = kind
        return view

    def _integer(self, value: Any) -> Node:
        if isinstance(value, Real) and value.type is U32:
            return value.node
        if isinstance(value, int | np.integer):
            return self._graph.node("const", U32, (), int(value))
        raise KernelError(f"a field is indexed by a site or an integer, not by {type(value).__name__}")

    def _place(self, key: Any) -> tuple[Node, Node]:
        site, column = key if isinstance(key, tuple) else (key, Site(self._graph).column)
        site = site.index if isinstance(site, Site) else site
        return self._integer(site if self._storage.per_site else 0), self._integer(column if self.columns > 1 else 0)

    def _load(self, place: tuple[Node, Node], component: int) -> Real:
        written = self._outputs.get((self._slot, component, place))
        node = written.args[2] if written else self._graph.node("load", self.type, place, (self._slot, component))
        value = Real(self._graph, node)
        return value.to(self._read_as) if self.type.is_float else value

    def __getitem__(self, key: Any) -> Any:
        place = self._place(key)
        if place not in self._read:
            parts: list[Any] = [self._load(place, component) for component in range(self.element.components)]
            entries = list(map(Complex, parts[::2], parts[1::2])) if self.element.is_complex else parts
            self._read[place] = np.array(entries, object).reshape(self.element.shape)
        return self._read[place].copy()[()]

    def _parts(self, value: Any, kind: Callable[[Type], Type]) -> list[Node]:
        try:
            entries = np.broadcast_to(np.asarray(value, object), self.element.shape).ravel()
        except ValueError:
            raise KernelError(f"cannot store shape {np.shape(value)} in a field of {self.element.shape}") from None
        if self.element.is_complex:
            entries = np.array([part for z in entries for part in (z.real, z.imag)], object)
        elif any(isinstance(z, Complex | complex) for z in entries):
            raise KernelError("cannot store a complex value in a real field: take its .real")
        maker = Site(self._graph).column
        parts = (p if isinstance(p, Real) else maker.constant(p, kind(self._graph.precision)) for p in entries)
        return [part.to(kind(part.type)).signed_node() for part in parts]

    def __setitem__(self, key: Any, value: Any) -> None:
        place = self._place(key)
        self._read.pop(place, None)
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
        for component, node in enumerate(self._parts(value, lambda kind: F32 if kind in (F16, F32) else F64)):
            attr = (self._slot, component)
            if earlier := self._outputs.get(attr):
                node = (Real(self._graph, earlier.args[0]) + Real(self._graph, node)).signed_node()
            self._outputs[attr] = self._graph.node("sum", node.type, (node,), attr)


def trace(signature: Signature) -> Trace:
    graph = Graph(signature.precision, signature.columns, signature.registers)
    outputs: dict[Any, Node] = {}
    arrays = [TracedArray(graph, slot, storage, outputs) for slot, storage in enumerate(signature.storages)]

    def number(position: int, kind: Type) -> Real:
        return Real(graph, graph.node("number", kind, (), position))

    def symbolic(argument: Any) -> Any:
        if isinstance(argument, Slot):
            return arrays[argument.position]
        if isinstance(argument, Group):
            items = map(symbolic, argument.items)
            return tuple(items) if argument.kind is tuple else argument.kind(*items)
        if isinstance(argument, Constants):
            return np.frombuffer(argument.data, argument.dtype).reshape(argument.shape).copy()
        if not isinstance(argument, Number):
            return argument
        if argument.kind == "complex":
            return Complex(number(argument.position, graph.precision), number(argument.position + 1, graph.precision))
        return number(argument.position, U32 if argument.kind == "integer" else graph.precision)

    signature.function(Site(graph), *map(symbolic, signature.arguments))
    functions = [signature.function, *(argument for argument in signature.arguments if callable(argument))]
    name = "+".join(getattr(function, "__name__", "kernel").strip("_") for function in functions)
    return Trace(name, schedule(list(outputs.values())), signature.storages, signature.columns)
