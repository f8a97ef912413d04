"""Evaluates a trace with NumPy. Slow and plain: it is the oracle for every back end."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quarkstream.kernel.ir import NO_SITE, U32, Node
from quarkstream.kernel.trace import Displacement, Trace

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "mod": np.remainder, "neg": np.negative,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift, "lt": np.less, "le": np.less_equal, "eq": np.equal,
    "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "acos": np.arccos,
    "fabs": np.abs, "floor": np.floor, "select": np.where, "cast": np.asarray,
}  # fmt: skip


def evaluate(node: Node, args: Sequence[Any]) -> Any:
    """The value of an arithmetic node, from the values of its arguments."""
    if node.op == "const":
        value = node.attr
    elif node.op == "fma":
        a, b, c = (np.asarray(arg, np.float64) for arg in args)
        value = node.attr[0] * a * b + node.attr[1] * c
    elif node.op == "bitcast":
        value = args[0].view(node.type.dtype)
    elif node.op == "div" and node.type is U32:
        value = args[0] // args[1]
    else:
        value = _OPERATIONS[node.op](*args)
    return np.asarray(value).astype(node.type.dtype, copy=False)


def interpret(
    trace: Trace,
    sites: np.ndarray,
    neighbours: Callable[[Displacement], np.ndarray],
    arrays: Sequence[tuple[np.ndarray, int]],
    numbers: Sequence[float],
) -> None:
    """Run `trace` on `sites`. Each array is a flat buffer with the address at which it starts."""
    values: dict[Node, Any] = {}

    def locate(node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        slot, component = node.attr
        (data, start), layout = arrays[slot], trace.storages[slot].layout
        site, column = (values[arg].astype(np.int64) for arg in node.args[:2])
        address = layout.site_address(site) + layout.column_address(column) + layout.offsets[component] - start
        return data, address, np.broadcast_to(site != NO_SITE, np.shape(address))

    with np.errstate(all="ignore"):
        for node in trace.nodes:
            if node.op == "site":
                values[node] = sites.astype(np.uint32)[:, None]
            elif node.op == "column":
                values[node] = np.arange(trace.columns, dtype=np.uint32)[None, :]
            elif node.op == "neighbour":
                values[node] = neighbours(node.attr)[sites][:, None]
            elif node.op == "number":
                values[node] = np.asarray(numbers[node.attr]).astype(node.type.dtype)
            elif node.op == "load":
                data, address, valid = locate(node)
                values[node] = np.where(valid, data[np.where(valid, address, 0)], data.dtype.type(0))
            elif node.op == "store":
                data, address, valid = locate(node)
                address, valid, value = np.broadcast_arrays(address, valid, values[node.args[2]])
                data[address[valid]] = value[valid]
            elif node.op == "across":
                size, member = node.attr
                values[node] = values[node.args[0]][:, np.arange(trace.columns) // size * size + member]
            elif node.op != "sum":
                values[node] = evaluate(node, [values[arg] for arg in node.args])
        for node in trace.sums:
            slot, component = node.attr
            layout = trace.storages[slot].layout
            terms = np.broadcast_to(values[node.args[0]], (len(sites), trace.columns))
            address = layout.column_address(np.arange(trace.columns)) + layout.offsets[component]
            arrays[slot][0][address] = terms.sum(0, dtype=np.float64)
