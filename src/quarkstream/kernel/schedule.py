"""Turns a traced graph into an ordered list of operations, with every sum of products a chain of FMAs."""

from collections import Counter

from quarkstream.kernel.ir import Node


def reachable(outputs: list[Node]) -> list[Node]:
    """The nodes that `outputs` need, in the order they were made."""
    seen = set(outputs)
    stack = list(outputs)
    while stack:
        for arg in stack.pop().args:
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=lambda node: node.position)


def schedule(outputs: list[Node]) -> list[Node]:
    return _read_late(_chain_sums(reachable(outputs)))


def _chain_sums(nodes: list[Node]) -> list[Node]:
    """Flatten each tree of additions, and add its terms one by one as they become ready.

    (a b - c d) + (e f - g h) then takes four instructions instead of five, and holds one partial sum.
    """
    uses = Counter(arg for node in nodes for arg in node.args)
    sums = {node for node in nodes if node.op in ("add", "sub") and node.type.is_float}
    absorbed = {arg for node in sums for arg in node.args if uses[arg] == 1 and (arg in sums or arg.op == "mul")}
    rebuilt: dict[Node, Node] = {}
    result: list[Node] = []

    def emit(like: Node, op: str, args: tuple[Node, ...], attr: object, position: float) -> Node:
        result.append(Node(op, like.type, args, attr, position))
        return result[-1]

    def terms(root: Node) -> list[tuple[float, int, tuple[Node, ...]]]:
        found: list[tuple[float, int, tuple[Node, ...]]] = []
        stack = [(root, 1)]
        while stack:
            node, sign = stack.pop()
            for arg, arg_sign in zip(node.args, (sign, sign if node.op == "add" else -sign)):
                if arg not in absorbed:
                    found.append((node.position, arg_sign, (rebuilt[arg],)))
                elif arg.op == "mul":
                    found.append((arg.position, arg_sign, tuple(rebuilt[factor] for factor in arg.args)))
                else:
                    stack.append((arg, arg_sign))
        return sorted(found, key=lambda term: term[0])

    def chain(root: Node) -> Node:
        pending = terms(root)
        # Starting from a plain term that is ready saves the multiplication that would open the chain.
        ready = (i for i, term in enumerate(pending) if len(term[2]) == 1 and term[2][0].position <= pending[0][0])
        position, sign, factors = pending.pop(next(ready, 0))
        total = factors[0] if len(factors) == 1 else emit(root, "mul", factors, None, position)
        for position, term_sign, factors in pending:
            if len(factors) == 2:
                total, sign = emit(root, "fma", (*factors, total), (term_sign, sign), position), 1
            elif term_sign == sign:
                total = emit(root, "add", (total, *factors), None, position)
            else:
                total, sign = emit(root, "sub", (total, *factors)[::sign], None, position), 1
        return total if sign > 0 else emit(root, "neg", (total,), None, root.position)

    for node in nodes:
        if node in absorbed:
            continue
        if node in sums:
            rebuilt[node] = chain(node)
        else:
            rebuilt[node] = emit(node, node.op, tuple(rebuilt[arg] for arg in node.args), node.attr, node.position)
    return sorted(result, key=lambda node: node.position)


def _read_late(nodes: list[Node]) -> list[Node]:
    """Move each load down to its first use, to keep few values live, but never past a store that may change it."""
    waiting: set[Node] = set()
    loads: dict[tuple[int, int], list[Node]] = {}
    ordered: list[Node] = []
    shown = {node.args[0] for node in nodes if node.op == "across"}  # to other columns, all at one time

    def place(node: Node) -> None:
        waiting.discard(node)
        for arg in node.args:
            if arg in waiting:
                place(arg)
        ordered.append(node)

    for node in nodes:
        if node.op == "load":
            loads.setdefault(node.attr, []).append(node)
    for node in nodes:
        is_read = node.op in ("load", "across") or (node.op == "cast" and node.args[0] in waiting)
        if is_read and node not in shown:
            waiting.add(node)
            continue
        for load in loads.get(node.attr, ()) if node.op == "store" else ():
            if load in waiting:
                place(load)
        place(node)
    return ordered
