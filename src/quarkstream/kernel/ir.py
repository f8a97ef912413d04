"""The IR: straight-line code for one site and one column, made of one node type.

op                      args                    attr
const                                           the value
number                                          index of a run-time number
site, column
neighbour                                       displacement (x, y, z, t)
load                    site, column            (slot, component)
store                   site, column, value     (slot, component)
sum                     value                   (slot, component); summed over all sites
fma                     a, b, c                 (sign of a*b, sign of c)
across                  value                   (size, member); the value in that member of the column's group

These take only their operands: add, sub, mul, div, mod, neg, and, or, xor, not, shl, shr, lt, le, eq, select, cast,
bitcast and the FUNCTIONS.
"""

from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np


class Type(Enum):
    """The type of a node or of stored numbers."""

    BOOL = "bool"
    U32 = "uint32"
    F16 = "float16"
    F32 = "float32"
    F64 = "float64"

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(name)
        self.bytes = self.dtype.itemsize
        self.is_float = self.dtype.kind == "f"
        self.rank = self.bytes + 8 * self.is_float

    __hash__ = object.__hash__  # Enum's own hash is slow, and tracing hashes a type for every node

    def __repr__(self) -> str:
        return self.name


BOOL, U32, F16, F32, F64 = Type

FUNCTIONS = ("sqrt", "exp", "log", "sin", "cos", "acos", "fabs", "floor")
NO_SITE = 2**32 - 1  # a site index at which loads give zero and stores do nothing

_FLOPS = {"fma": 2} | dict.fromkeys(("add", "sub", "mul", "div", *FUNCTIONS, "sum"), 1)


def widest(types: Iterable[Type]) -> Type:
    return max(types, key=lambda kind: kind.rank)


class Node:
    """One operation. `position` orders nodes as the kernel's author wrote them."""

    __slots__ = ("args", "attr", "by_column", "op", "position", "type")

    def __init__(self, op: str, kind: Type, args: tuple["Node", ...], attr: Any, position: float) -> None:
        self.op, self.type, self.args, self.attr, self.position = op, kind, args, attr, position
        self.by_column = op == "column"
        for arg in args:  # a loop, as any() would be the slowest line of tracing
            if arg.by_column:
                self.by_column = True

    @property
    def flops(self) -> int:
        return _FLOPS.get(self.op, 0) if self.type.is_float else 0

    def __repr__(self) -> str:
        return f"<{self.op} {self.type!r} {'' if self.attr is None else self.attr}>"


class Graph:
    """Makes nodes, and returns the existing one where an equal node was made before."""

    def __init__(self, precision: Type, columns: int, registers: int) -> None:
        self.precision, self.columns, self.registers = precision, columns, registers
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def node(self, op: str, kind: Type, args: tuple[Node, ...] = (), attr: Any = None) -> Node:
        key = (op, kind, args, attr)
        found = self._nodes.get(key)
        if found is None:
            found = self._nodes[key] = Node(op, kind, args, attr, len(self._nodes))
        return found

    def __contains__(self, node: Node) -> bool:
        return self._nodes.get((node.op, node.type, node.args, node.attr)) is node
