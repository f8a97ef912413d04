"""Cuts a long trace into stages, each of which runs over a batch of vectors before the next begins.

A core keeps a few thousand decoded instructions. A longer loop is decoded again in every round, and the decoder
delivers long vector instructions more slowly than they can be executed.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

from quarkstream.devices.cpu.addresses import line_of
from quarkstream.devices.cpu.registers import rereadable, store_early
from quarkstream.kernel.ir import BOOL, U32, Node, Type
from quarkstream.kernel.storage import Element, Layout, Storage
from quarkstream.kernel.trace import Trace

LONGEST, STAGE_LENGTH = 1700, 750  # operations in a kernel that stays whole, and in a stage; as tuned on Zen 3
_CHEAP = ("const", "number", "site", "column", "neighbour", "cast")


def _repeated(trace: Trace) -> set[Node]:
    """What each stage finds for itself."""
    loads, found = rereadable(trace), set[Node]()
    for node in trace.nodes:
        if node.op == "across" or ((node.op in _CHEAP or node in loads) and found.issuperset(node.args)):
            found.add(node)
    return found


def _cut(nodes: Sequence[Node], count: int) -> list[Sequence[Node]]:
    """`count` parts of about equal length, between which few values pass."""
    last_use = {arg: index for index, node in enumerate(nodes) for arg in node.args}
    ends = Counter(last_use.get(node, index) for index, node in enumerate(nodes))
    live, length = [0, *accumulate(1 - ends[index] for index in range(len(nodes)))], len(nodes) // count
    shifts = sorted(range(-length // 5, length // 5 + 1), key=abs)
    cuts = [min((number * length + shift for shift in shifts), key=live.__getitem__) for number in range(1, count)]
    return [nodes[start:stop] for start, stop in pairwise([0, *cuts, len(nodes)])]


def _stored_type(node: Node) -> Type:
    return U32 if node.type is BOOL else node.type


def stages(trace: Trace, width: int) -> list[Trace]:
    """Traces that together do the work of `trace`. What they pass on is in arrays that follow the kernel's own.

    A loop over columns stays whole, as each stage would prepare again what the columns share.
    """
    repeated = _repeated(trace)
    if trace.columns > 1 or len(trace.nodes) - len(repeated) <= LONGEST:
        return [trace]
    nodes = [node for node in store_early(trace.nodes, partial(line_of, trace)) if node not in repeated]
    return _joined(trace, _cut(nodes, -(-len(nodes) // STAGE_LENGTH)), width)


def rounds(trace: Trace, width: int) -> list[Trace]:
    """The stages of a kernel whose columns read each other's values. All columns end one before any starts the next."""
    if not trace.shown:
        return [trace]
    later = dict.fromkeys(trace.nodes, 0)  # how many rounds must follow a node's own
    for node in reversed(trace.nodes):
        for arg in node.args:
            later[arg] = max(later[arg], later[node] + (node.op == "across"))
    repeated = _repeated(trace).difference(trace.shown)
    nodes = [node for node in trace.nodes if node not in repeated]
    parts = [[node for node in nodes if later[node] == left] for left in range(max(later.values()), -1, -1)]
    return _joined(trace, parts, width)


def _joined(trace: Trace, parts: Sequence[Sequence[Node]], width: int) -> list[Trace]:
    storages, columns = list(trace.storages), trace.columns
    places: dict[Node, tuple[int, int]] = {}
    for number, part in enumerate(parts):
        needed = {arg for later in parts[number + 1 :] for node in later for arg in node.args}.union(trace.shown)
        for kind in Type:
            if values := [node for node in part if node in needed and _stored_type(node) is kind]:
                places |= {node: (len(storages), component) for component, node in enumerate(values)}
                size = len(values) * width
                layout = Layout(tuple(range(0, size, width)), size * columns, size * (columns > 1), width, 1)
                storages.append(Storage(Element((len(values),), False), kind, columns, layout, 16))
    return [Trace(trace.name, _stage(part, places, columns), tuple(storages), columns) for part in parts]


def _stage(part: Sequence[Node], places: dict[Node, tuple[int, int]], columns: int) -> list[Node]:
    """`part`, with all that it needs. `places` has the slot and component of each value that is passed on."""
    twins: dict[Node, Node] = {}
    made: dict[tuple[object, ...], Node] = {}

    def make(op: str, kind: Type, args: tuple[Node, ...] = (), attr: object = None) -> Node:
        return made.setdefault((op, kind, args, attr), Node(op, kind, args, attr, len(made)))

    def cast(node: Node, kind: Type) -> Node:
        return node if node.type is kind else make("cast", kind, (node,))

    def whole(number: int) -> Node:
        return make("const", U32, (), number)

    def member(size: int, index: int) -> Node:
        if size == columns:
            return whole(index)
        first = make("sub", U32, (here[1], make("mod", U32, (here[1], whole(size)))))
        return make("add", U32, (first, whole(index)))

    def copy(node: Node) -> Node:
        if node.op == "across":
            return make("load", node.type, (here[0], member(*node.attr)), places[node.args[0]])
        return make(node.op, node.type, tuple(map(twin, node.args)), node.attr)

    def twin(node: Node) -> Node:
        if node not in twins and node in places:
            twins[node] = cast(make("load", _stored_type(node), here, places[node]), node.type)
        return twins.get(node) or copy(node)

    here = make("site", U32), make("column", U32) if columns > 1 else whole(0)
    for node in part:
        twins[node] = copy(node)
        if node in places:
            make("store", _stored_type(node), (*here, cast(twins[node], _stored_type(node))), places[node])
    return list(made.values())
