"""Finds what a kernel computes from one neighbour alone, and keeps such terms of a sum together."""

from collections import Counter
from collections.abc import Callable, Sequence

from quarkstream.kernel.ir import Node
from quarkstream.kernel.trace import Displacement

Leaves = Callable[[Displacement], bool]


def homes(nodes: Sequence[Node], leaves: Leaves) -> dict[Node, Displacement | None]:
    """The one displacement that leaves the rank on which a node depends, or None. Constants have no entry."""
    home: dict[Node, Displacement | None] = {}
    for node in nodes:
        if node.op == "neighbour":
            home[node] = node.attr if leaves(node.attr) else None
        elif node.op in ("site", "number", "store", "sum", "across"):
            home[node] = None
        elif node.op == "load":
            home[node] = home.get(node.args[0])
        elif found := {home[arg] for arg in node.args if arg in home}:
            home[node] = found.pop() if len(found) == 1 else None
    return home


def regrouped(nodes: Sequence[Node], leaves: Leaves) -> list[Node]:
    """The same kernel, with each neighbour's products summed before they join a longer chain of FMAs.

    A sum over neighbours of link times quark is one chain, from which only the factors could be sent.
    """
    home, uses = homes(nodes, leaves), Counter(arg for node in nodes for arg in node.args)

    def remote_product(node: Node) -> Displacement | None:
        is_mixed = node.op == "fma" and not home.get(node)
        return home.get(node.args[0]) if is_mixed and home.get(node.args[0]) == home.get(node.args[1]) else None

    # A link of a chain continues a run if the link before it is a product at the same neighbour.
    continued = {
        node.args[2]
        for node in nodes
        if remote_product(node) and remote_product(node) == remote_product(node.args[2]) and uses[node.args[2]] == 1
    }
    new: dict[Node, Node] = {}
    runs: dict[Node, tuple[int, Node, int, Node]] = {}  # the signs and values of a run so far, and of what it joins
    result: list[Node] = []

    def emit(like: Node, op: str, args: Sequence[Node], attr: object = None) -> Node:
        result.append(Node(op, like.type, tuple(args), attr, len(result)))
        return result[-1]

    for node in nodes:
        if node not in continued and not (node.op == "fma" and node.args[2] in continued):
            new[node] = emit(node, node.op, [new[arg] for arg in node.args], node.attr)
            continue
        factors, before, (sign, before_sign) = [new[arg] for arg in node.args[:2]], node.args[2], node.attr
        if before in continued:
            run_sign, run, rest_sign, rest = runs.pop(before)
            run = emit(node, "fma", [*factors, run], (sign, run_sign * before_sign))
            sign, rest_sign = 1, rest_sign * before_sign
        else:
            run, rest_sign, rest = emit(node, "mul", factors), before_sign, new[before]
        if node in continued:
            runs[node] = sign, run, rest_sign, rest
        else:
            new[node] = emit(node, "add" if rest_sign > 0 else "sub", [run, rest])
    return result
