"""Runs a kernel on symbolic arguments, and records what it reads, computes and writes."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.arrays import Effects, Site, TracedArray
from quarkstream.kernel.hazards import inspect
from quarkstream.kernel.ir import U32, Graph, Node, Type
from quarkstream.kernel.lending import lent_to_users
from quarkstream.kernel.numbers import Complex, Real
from quarkstream.kernel.schedule import reachable, schedule
from quarkstream.kernel.storage import Storage
from quarkstream.kernel.trace import Trace

__all__ = ["Constants", "Group", "Number", "Signature", "Site", "Slot", "TracedArray", "refuse_in_kernel", "trace"]

_is_tracing = ContextVar("tracing", default=False)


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


def refuse_in_kernel() -> None:
    """For whatever reads a field's numbers on the host: a trace would keep those of its first launch."""
    if _is_tracing.get():
        raise KernelError("a kernel uses a field or Scalars that it was not given: pass it as an argument")


def trace(signature: Signature, is_users: bool = False) -> Trace:
    """Users' code runs twice, which shows whether it has effects or inputs that a trace cannot hold."""
    functions = [signature.function, *(argument for argument in signature.arguments if callable(argument))]
    name = "+".join(getattr(function, "__name__", "kernel").strip("_") for function in functions)
    graph = Graph(signature.precision, signature.columns, signature.registers)
    with lent_to_users() if is_users else nullcontext():
        outputs = _run(name, signature, graph)
        again = _run(name, signature, graph) if is_users else outputs
    if is_users and (again != outputs or not all(map(graph.__contains__, reachable(outputs)))):
        raise KernelError(
            f"{name} does something else each time it runs: pass random numbers, counters and the like as arguments"
        )
    # If no result depends on the column, all columns would repeat one another's work, and race.
    columns = signature.columns if any(node.by_column or node.op == "sum" for node in outputs) else 1
    return inspect(Trace(name, schedule(outputs), signature.storages, columns))


def _run(name: str, signature: Signature, graph: Graph) -> list[Node]:
    """The kernel's stores and sums."""
    effects = Effects({}, [])
    arrays = [TracedArray(graph, slot, storage, effects) for slot, storage in enumerate(signature.storages)]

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

    token = _is_tracing.set(True)
    try:
        returned = signature.function(Site(graph), *map(symbolic, signature.arguments))
    finally:
        _is_tracing.reset(token)
    if effects.has_lost_change():
        raise KernelError(f"{name} changes a copy of a field's site, and never stores it: add a[x] = copy")
    if returned is not None and not effects.outputs:
        raise KernelError(f"{name} returns its result: store it, as in out[x] = value")
    return list(effects.outputs.values())
