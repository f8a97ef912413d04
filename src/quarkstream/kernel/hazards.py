"""Finds what would make a kernel's result depend on the order of its sites and columns, or leave its fields."""

from collections.abc import Mapping

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.interpreter import evaluate
from quarkstream.kernel.ir import Node
from quarkstream.kernel.schedule import reachable
from quarkstream.kernel.trace import Trace

_DATA = ("load", "site", "neighbour")


def depends_on_data(node: Node) -> bool:
    return any(source.op in _DATA for source in reachable([node]))


def column_values(node: Node, columns: int, numbers: Mapping[int, float]) -> list[int] | None:
    """An index in each of a kernel's columns, unless it depends on fields or on other run-time numbers."""
    values = {}
    with np.errstate(all="ignore"):
        for part in reachable([node]):
            if part.op in _DATA or (part.op == "number" and part.attr not in numbers):
                return None
            if part.op in ("column", "number"):
                given = range(columns) if part.op == "column" else numbers[part.attr]
                values[part] = np.array(given).astype(part.type.dtype)
            else:
                values[part] = evaluate(part, [values[arg] for arg in part.args])
    return np.broadcast_to(values[node].astype(np.int32), columns).tolist()  # type: ignore[no-any-return]


def check_columns(trace: Trace, numbers: Mapping[int, float]) -> None:
    """Refuse columns that do not exist, or that two of the kernel's columns contend for."""
    accesses = dict.fromkeys((*trace.loads, *trace.stores))
    values = {node: column_values(node, trace.columns, numbers) for node in {access.column for access in accesses}}
    for access in accesses:
        held = trace.storages[access.slot].columns
        for column in values[access.column] or ():
            if not 0 <= column < held:
                raise KernelError(f"{trace.name} uses column {column} of a field whose columns are 0 to {held - 1}")

    def may_repeat(*nodes: Node) -> bool:
        columns = [column for node in nodes for column in values[node] or ()]
        is_open = len(nodes) * trace.columns > 1 and any(map(depends_on_data, nodes))
        return is_open or len(set(columns)) < len(columns)

    for store, nodes in trace.stores.items():
        if may_repeat(store.column) and any(node.args[2].by_column for node in nodes):
            raise KernelError(f"{trace.name}: several of its {trace.columns} columns would be stored in one place")
    for store, other in trace.meetings:
        if store.column is other.column:
            collides = may_repeat(store.column)
        else:
            ours, theirs = values[store.column], values[other.column]
            is_open = depends_on_data(store.column) or depends_on_data(other.column)
            collides = is_open or not set(ours or ()).isdisjoint(theirs or ())
        if collides:
            raise KernelError(f"{trace.name} overwrites a column that it also uses for another: write to another field")


def _column_numbers(trace: Trace) -> list[int]:
    sources = reachable([access.column for access in (*trace.loads, *trace.stores)])
    return [node.attr for node in sources if node.op == "number"]


def _is_from_table(trace: Trace, site: Node) -> bool:
    """Whether an index comes from a table of places, rather than from constants, x.index or coordinates."""
    return any(node.op == "load" and not trace.storages[node.attr[0]].limit for node in reachable([site]))


def _site_race(trace: Trace) -> str:
    shared = {store for store in trace.stores if not store.is_near and not _is_from_table(trace, store.site)}
    is_own = any(node.args[2] in trace.by_site for store in shared for node in trace.stores[store])
    if is_own or any(store in shared for store, _ in trace.meetings):
        return "stores to one place from many sites: to add them up, use accumulate"
    if any(a.site is not b.site and not (a.is_near and b.is_near) for a, b in trace.meetings):
        return "overwrites a field that it also uses at computed sites: write to another field"
    return ""


def inspect(trace: Trace) -> Trace:
    """Refuse what is wrong in any launch, and note on the trace what each launch must check."""
    check_columns(trace, {})
    if trace.written.intersection(trace.summed):
        raise KernelError(f"{trace.name} both stores to and accumulates in the same Scalars")
    trace.column_numbers = _column_numbers(trace)
    trace.site_race = _site_race(trace)
    trace.numbered = {
        access.slot
        for access in (*trace.loads, *trace.stores)
        if trace.storages[access.slot].per_site and not access.is_near and not _is_from_table(trace, access.site)
    }
    return trace
