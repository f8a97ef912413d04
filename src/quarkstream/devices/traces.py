"""Keeps the traces of quarkstream's own kernels on disk, with what is printed from them.

Tracing and printing a solver's kernels would take each new process over a second.
"""

import hashlib
import marshal
import sys
from collections.abc import Callable, Hashable
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

from quarkstream.devices.cache import cached
from quarkstream.devices.surroundings import Surroundings
from quarkstream.errors import KernelError
from quarkstream.kernel.ir import Node, Type
from quarkstream.kernel.storage import Layout
from quarkstream.kernel.trace import Trace
from quarkstream.kernel.tracer import Group, Signature, trace

_KEPT_STATES = 8
_SUMMARY = (
    *("name", "displacements", "parities", "written", "summed", "sum_count", "flops", "single_flops", "bytes"),
    *("columns", "column_numbers", "contended", "site_race", "numbered"),
)


@cache
def _source_version() -> str:
    """Changes with any file of the package, and with Python, whose marshal format may change."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join([sys.version.encode(), *map(Path.read_bytes, files)])).hexdigest()


def _name(value: Any) -> str:
    """Text that stands for `value` in any process. Users' functions and closures have none: they can change unseen."""
    if isinstance(value, tuple):
        return f"({','.join(map(_name, value))}){_name(type(value))}"
    if value is None or isinstance(value, int | str | bytes | Type | Layout):
        return repr(value)
    if isinstance(value, Trace) and value.key:
        return value.key
    # A decorator can copy a function's __module__, but not its globals.
    module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else getattr(value, "__module__", "")
    is_ours = isinstance(value, type | FunctionType) and str(module).startswith("quarkstream.")
    if value is tuple or (is_ours and "<" not in value.__qualname__):
        return f"{value.__module__}.{value.__qualname__}"
    raise LookupError


def _dump(traced: Trace) -> bytes:
    index = {node: i for i, node in enumerate(traced.nodes)}
    rows = [(n.op, n.type.name, [index[arg] for arg in n.args], n.attr, n.position) for n in traced.nodes]
    return marshal.dumps(({name: getattr(traced, name) for name in _SUMMARY}, marshal.dumps(rows)))


class _StoredTrace(Trace):
    """Its nodes are rebuilt only if they are needed, which a GPU's launch of a cached kernel does not."""

    def __init__(self, key: str, like: Signature | Trace, make: Callable[[], Trace]) -> None:
        summary, self._rows = marshal.loads(cached(key, lambda: _dump(make())))
        vars(self).update(summary, key=key, storages=like.storages)

    @cached_property
    def nodes(self) -> list[Node]:  # type: ignore[override]
        nodes: list[Node] = []
        types = dict(Type.__members__)
        for op, kind, args, attr, position in marshal.loads(self._rows):
            nodes.append(Node(op, types[kind], tuple([nodes[i] for i in args]), attr, position))
        return vars(self).setdefault("nodes", nodes)  # type: ignore[no-any-return]  # racing threads share one list


class _Watched:
    """The latest traces of a kernel that can read more than its arguments, each with the state that it saw."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._traces: list[tuple[Surroundings, Trace]] = []

    def __call__(self) -> Trace:
        for surroundings, traced in self._traces:
            if surroundings.are_unchanged():
                return traced
        roots = (self._signature.function, self._signature.arguments)
        traced = trace(self._signature, Surroundings(roots).has_users_code)
        # Looked at again, as tracing may have filled the kernel's own caches.
        self._traces = [(Surroundings(roots), traced), *self._traces[: _KEPT_STATES - 1]]
        return traced


@lru_cache(maxsize=4096)
def _source_of_traces(signature: Signature) -> Callable[[], Trace]:
    try:
        key = _name(signature) + _source_version()
    except LookupError:
        return _Watched(signature)
    stored = _StoredTrace(key, signature, lambda: trace(signature))
    return lambda: stored


def traced_once(signature: Signature) -> Trace:
    """It is traced again only if a global, closure or attribute that it can read has changed."""
    try:
        source = _source_of_traces(signature)
    except TypeError:
        for argument in signature.arguments:
            _refuse_unhashable(argument)
        raise
    return source()


def _refuse_unhashable(argument: Any) -> None:
    if isinstance(argument, Group):
        for item in argument.items:
            _refuse_unhashable(item)
    elif not isinstance(argument, Hashable):
        raise KernelError(f"a {type(argument).__name__} cannot be a kernel's argument: use a tuple or named tuple")


def derived(traced: Trace, name: str, make: Callable[[], Trace]) -> Trace:
    """A trace on the same arrays that follows from `traced` and `name` alone."""
    return _StoredTrace(f"{traced.key} {name}", traced, make) if traced.key else make()


def printed(printer: Callable[..., Any], traced: Trace, *options: Any) -> Any:
    """printer(traced, *options), which gives text, or a plain tuple of text and numbers."""
    if not traced.key:
        return printer(traced, *options)
    key = f"{traced.key} {printer.__name__} {options}"
    return marshal.loads(cached(key, lambda: marshal.dumps(printer(traced, *options))))
