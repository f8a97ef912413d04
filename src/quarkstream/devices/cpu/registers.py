"""Decides which values of straight-line code wait in memory, so that the rest fit a CPU's 16 or 32 vector registers.

LLVM would keep a number that it has loaded until its last use, and copy it to the stack to do so. Reading it again
from its field saves that store, and a CPU runs out of loads and stores before it runs out of arithmetic.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum, auto

from quarkstream.kernel.ir import Node
from quarkstream.kernel.trace import Trace

_TAIL, _GAP = 5, 16  # operations before an output that may move, and the least distance that is worth it


class Move(Enum):
    COMPUTE = auto()  # perhaps not for the first time
    SPILL = auto()
    RELOAD = auto()


def rereadable(trace: Trace) -> set[Node]:
    """The loads that no store of the kernel changes. Sites may not write what they read as a neighbour."""
    stores = [node for nodes in trace.stores.values() for node in nodes]
    stored, elsewhere = {node.attr for node in stores}, {node.attr for node in stores if node.args[0].op != "site"}
    return {
        node
        for access, nodes in trace.loads.items()
        for node in nodes
        if node.attr not in (elsewhere if access.site.op == "neighbour" else stored)
    }


def fit_registers(
    nodes: Sequence[Node], registers: int, repeatable: set[Node], spilled: set[Node]
) -> Iterator[tuple[Move, Node]]:
    """The moves that compute `nodes`. When registers run out, the value that is needed last gives way (Belady's rule).

    A `repeatable` value is computed wherever it is needed. `spilled` ones are on the stack already. Integers are left
    to LLVM.
    """
    operands = {node: [arg for arg in node.args if arg.type.is_float] for node in nodes if node not in repeatable}
    uses: dict[Node, list[int]] = defaultdict(list)  # the next one is last
    for index, args in reversed(list(enumerate(operands.values()))):
        for arg in args:
            uses[arg].append(index)
    held: list[Node] = []
    spilled = set(spilled)

    def hold(value: Node) -> Iterator[tuple[Move, Node]]:
        if len(held) == registers:
            victim = max(held, key=lambda other: uses[other][-1])
            held.remove(victim)
            if victim not in spilled and victim not in repeatable:
                spilled.add(victim)
                yield Move.SPILL, victim
        held.append(value)

    for node, args in operands.items():
        for arg in args:
            if arg not in held:
                yield from hold(arg)
                yield Move.RELOAD if arg in spilled else Move.COMPUTE, arg
        for arg in args:
            uses[arg].pop()
            if not uses[arg]:
                held.remove(arg)
        if uses[node]:
            yield from hold(node)
        yield Move.COMPUTE, node


def finish_early(nodes: Sequence[Node]) -> list[Node]:
    """Move the last few operations before each output up to their operands.

    Array expressions make one operation on every entry before the next, and so keep all entries waiting.
    """
    heights: dict[Node, int] = defaultdict(int)
    for node in reversed(nodes):
        for arg in node.args:
            heights[arg] = max(heights[arg], heights[node] + (node.op != "cast"))
    moments: dict[Node, int] = {}  # of what is computed here, and not just read
    stored = set()
    for index, node in enumerate(nodes):
        if node.op == "store":
            stored.add(node.attr)
        if computed := [moments[arg] for arg in node.args if arg in moments]:
            is_late = heights[node] <= _TAIL and index - max(computed) > _GAP and node.op not in ("load", "store")
            moments[node] = max(computed) if is_late else index
        elif node.op not in ("load", "cast") or node.attr in stored:  # a load may not pass a store
            moments[node] = index
    places = {node: moments.get(node, index) for index, node in enumerate(nodes)}
    for node in reversed(nodes):
        for arg in node.args:
            if arg in places:
                places[arg] = min(places[arg], places[node])
    return sorted(nodes, key=places.__getitem__)


def store_early(nodes: Sequence[Node], line_of: Callable[[Node], Hashable]) -> list[Node]:
    """Move each store up to where its cache line is complete. That frees registers, and spreads the writes out."""
    moments: dict[Node, int] = {}
    complete: dict[Hashable, int] = {}
    last_access: dict[Hashable, int] = {}
    for index, node in enumerate(nodes):
        ready = max((moments.get(arg, -1) for arg in node.args), default=index)
        moments[node] = ready if node.op in ("cast", "neg") else index
        if node.op == "store":
            line = line_of(node)
            complete[line] = max(complete.get(line, -1), ready, last_access.get(node.attr, -1))
        if node.op in ("load", "store"):
            last_access[node.attr] = index
    return sorted(nodes, key=lambda node: complete[line_of(node)] if node.op == "store" else moments[node])
