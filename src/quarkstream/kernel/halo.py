"""Divides a trace between the rank that runs it and the ranks that hold its neighbours.

What a kernel computes from the fields at one neighbour alone is computed where that neighbour is, and sent. For the
Wilson hop that is the spin projection, in the kernel's precision. No kernel has to say so.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import BOOL, F16, NO_SITE, U32, Node, Type
from quarkstream.kernel.regrouping import homes, regrouped
from quarkstream.kernel.schedule import reachable
from quarkstream.kernel.storage import Element, Layout, Storage
from quarkstream.kernel.trace import Displacement, Trace

UNIT = 16  # bytes. A place in a halo is counted in these, so that one array holds rows of any length.
HERE = (0, 0, 0, 0)


class Channel(NamedTuple):
    """The halo, seen as numbers of one type: with a value for each column, or one for all."""

    type: Type
    columns: int

    @property
    def pack(self) -> int:
        return 2 if self.type is F16 and self.columns % 2 == 0 else 1

    @property
    def piece(self) -> int:
        return UNIT // (self.type.bytes * self.pack)

    def units(self, values: int) -> int:
        """The length of a site's row."""
        return -(-values // self.piece) * self.columns // self.pack

    def storage(self, values: int) -> Storage:
        """A row is [piece, column, 16 bytes of values], so a shorter row is the start of a longer one."""
        piece, pack = self.piece, self.pack
        offsets = tuple(v // piece * self.columns * piece + v % piece * pack for v in range(values))
        layout = Layout(offsets, piece * pack, piece * pack, pack=pack, column_stride=pack - 1)
        return Storage(Element((values,), False), self.type, self.columns, layout, UNIT)


class Parcel(NamedTuple):
    """The values of one channel that a site needs from one displacement."""

    displacement: Displacement
    channel: Channel
    values: list[Node]
    recipe: tuple[int, ...]  # equal for parcels that are the same function of their neighbours

    @property
    def units(self) -> int:
        return self.channel.units(len(self.values))


def table_storage(parcels: int, tile: int) -> Storage:
    """For each site and parcel, the place of its row in the halo, or NO_SITE. The axes are [tile, parcel, site]."""
    layout = Layout(tuple(range(0, parcels * tile, tile)), parcels * tile, 0, tile, 1)
    return Storage(Element((parcels,), False), U32, 1, layout, U32.bytes)


def _node(op: str, kind: Type, args: Sequence[Node] = (), attr: Any = None) -> Node:
    return Node(op, kind, tuple(args), attr, 0)


def over_list(trace: Trace) -> Trace:
    """The same kernel for a list of sites, each of which is the neighbour `HERE` of its place in the list."""
    new: dict[Node, Node] = {}
    for node in trace.nodes:
        op, attr = ("neighbour", HERE) if node.op == "site" else (node.op, node.attr)
        new[node] = Node(op, node.type, tuple(new[arg] for arg in node.args), attr, node.position)
    return Trace(f"{trace.name}+listed", list(new.values()), trace.storages, trace.columns)


class Stencil:
    """The part of `trace` that looks at displacements for which `leaves` is true.

    Its traces take the original's buffers, then a table of places, then the halo once for each of `channels`.
    """

    def __init__(self, trace: Trace, leaves: Callable[[Displacement], bool]) -> None:
        self.trace, self._nodes = trace, regrouped(trace.nodes, leaves)
        self._remote: set[Node] = set()  # what senders compute
        self._whole: dict[Node, Node] = {}  # loads from other columns, each with that of the sender's own column
        self._recipes: dict[Any, int] = {}
        self.parcels: list[Parcel] = []
        users, at_home = defaultdict(list), defaultdict(list)
        for node, home in homes(self._nodes, leaves).items():
            if home:
                at_home[home].append(node)
        for node in self._nodes:
            for arg in node.args:
                users[arg].append(node)
        for displacement, nodes in sorted(at_home.items()):
            by_channel = defaultdict(list)
            for value in self._cheapest_cut(nodes, users):
                by_channel[Channel(value.type, trace.columns if value.by_column else 1)].append(value)
            for channel, values in by_channel.items():
                self.parcels.append(self._parcel(displacement, channel, values))
        lengths: dict[Channel, int] = {}
        for parcel in self.parcels:
            lengths[parcel.channel] = max(lengths.get(parcel.channel, 0), len(parcel.values))
        self.channels = {channel: channel.storage(length) for channel, length in lengths.items()}

    def _parcel(self, displacement: Displacement, channel: Channel, values: list[Node]) -> Parcel:
        """If an earlier parcel computes the same from its neighbour, this one gets the same order."""
        number: dict[Node, int] = {}
        for node in reachable(values):
            key = (node.op, node.type, node.op == "neighbour" or node.attr, *(number[arg] for arg in node.args))
            number[node] = self._recipes.setdefault(key, len(self._recipes))
        recipe = tuple(number[value] for value in values)
        if earlier := next((p.recipe for p in self.parcels if sorted(p.recipe) == sorted(recipe)), None):
            values = sorted(values, key=lambda value: earlier.index(number[value]))
        return Parcel(displacement, channel, values, tuple(number[value] for value in values))

    def _cheapest_cut(self, nodes: list[Node], users: dict[Node, list[Node]]) -> list[Node]:
        """The numbers that `nodes` load, the last of them, or all columns of what they load: the fewest bytes."""
        neighbour, columns = nodes[0], self.trace.columns
        loads = [node for node in users[neighbour] if node.op == "load" and node.args[0] is neighbour]
        cuts: list[tuple[list[Node], set[Node], dict[Node, Node]]] = []
        for sent in ({neighbour, *loads}, set(nodes)):
            values = [node for node in nodes if node in sent and not sent.issuperset(users[node])]
            is_address = any(user.op in ("load", "store") and user.args[0] is v for v in values for user in users[v])
            is_local = any(node is not neighbour and node.op in ("site", "neighbour") for node in reachable(values))
            if not (neighbour in values or is_address or is_local or any(value.type is BOOL for value in values)):
                cuts.append((values, sent, {}))
        wide = [load for load in loads if self.trace.storages[load.attr[0]].columns == columns > 1]
        narrow = [load for load in loads if load not in wide]
        if wide and len(loads) == len(users[neighbour]) and all(load.args[1].op == "const" for load in narrow):
            column = Node("column", U32, (), None, -1)
            own = {load.attr: Node("load", load.type, (neighbour, column), load.attr, load.position) for load in wide}
            cuts.append(([*own.values(), *narrow], set(), {load: own[load.attr] for load in wide}))
        if not cuts:
            raise KernelError(
                f"{self.trace.name} cannot be split over ranks: it may only read fields at its neighbours"
            )
        values, sent, whole = min(cuts, key=lambda cut: sum(v.type.bytes * self.trace.times(v) for v in cut[0]))
        self._remote |= sent
        self._whole |= whole
        return values

    def pack(self, chosen: Sequence[int], tile: int) -> Trace:
        """Runs over a list of senders, whose table ends with their sites. Each stores what other ranks need of it."""
        nodes, site, columns = self._start()
        sender = _node("load", U32, (site, columns[False]), (len(self.trace.storages), len(self.parcels)))
        nodes.append(sender)
        copies: dict[Node, Node] = {}
        shared: dict[Any, Node] = {}  # opposite faces load the same numbers
        for index in chosen:
            parcel = self.parcels[index]
            for node in reachable(parcel.values):
                if node.op in ("neighbour", "column"):
                    copies[node] = sender if node.op == "neighbour" else columns[True]
                    continue
                key = (node.op, node.type, tuple(copies[arg] for arg in node.args), node.attr)
                if key not in shared:
                    shared[key] = _node(*key)
                    nodes.append(shared[key])
                copies[node] = shared[key]
            place = _node("load", U32, (site, columns[False]), (len(self.trace.storages), index))
            where = (place, columns[parcel.channel.columns > 1])
            nodes.append(place)
            for k, value in enumerate(parcel.values):
                nodes.append(_node("store", value.type, (*where, copies[value]), (self._slot(parcel), k)))
        return self._finish("pack", nodes, table_storage(len(self.parcels) + 1, tile))

    def boundary(self, tile: int, listed: bool) -> Trace:
        """The kernel itself, but taking each parcel from the halo where the table has a place for it.

        If `listed`, it runs over a list of sites, as `over_list` does.
        """
        nodes, site, columns = self._start()
        nowhere = _node("const", U32, (), NO_SITE)
        own = _node("neighbour", U32, (), HERE) if listed else site
        nodes += [nowhere, own] if listed else [nowhere]
        arriving = {value: (i, k) for i, parcel in enumerate(self.parcels) for k, value in enumerate(parcel.values)}
        places: dict[int, tuple[Node, Node]] = {}
        local: dict[Node, Node] = {}
        merged: dict[Node, Node] = {}
        for node in self._nodes:
            if node.op in ("site", "column"):
                local[node] = merged[node] = own if node.op == "site" else columns[True]
                continue
            source = local if node in self._remote else merged
            local[node] = merged[node] = _node(node.op, node.type, [source[arg] for arg in node.args], node.attr)
            nodes.append(local[node])
            if (value := self._whole.get(node, node)) not in arriving:
                continue
            index, k = arriving[value]
            if index not in places:
                place = _node("load", U32, (site, columns[False]), (len(self.trace.storages), index))
                places[index] = place, _node("eq", BOOL, (place, nowhere))
                nodes += places[index]
            (place, is_local), parcel = places[index], self.parcels[index]
            column = merged[node.args[1]] if node in self._whole else columns[parcel.channel.columns > 1]
            arrived = _node("load", node.type, (place, column), (self._slot(parcel), k))
            merged[node] = _node("select", node.type, (is_local, local[node], arrived))
            nodes += [arrived, merged[node]]
        return self._finish("boundary", nodes, table_storage(len(self.parcels), tile))

    def _start(self) -> tuple[list[Node], Node, dict[bool, Node]]:
        site, column, zero = _node("site", U32), _node("column", U32), _node("const", U32, (), 0)
        return [site, column, zero], site, {True: column, False: zero}

    def _slot(self, parcel: Parcel) -> int:
        return len(self.trace.storages) + 1 + list(self.channels).index(parcel.channel)

    def _finish(self, role: str, nodes: list[Node], table: Storage) -> Trace:
        for position, node in enumerate(nodes):
            node.position = position
        storages = (*self.trace.storages, table, *self.channels.values())
        return Trace(f"{self.trace.name}+{role}", nodes, storages, self.trace.columns)
