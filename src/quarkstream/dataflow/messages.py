"""The instructions that reach other chips."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.faults import Deadlock, Fault, Overflow
from quarkstream.dataflow.memory import Level, Region
from quarkstream.dataflow.processor import Processor, Semaphore, Signal, Wait
from quarkstream.dataflow.table import NONE, Kind, Message, Operation, Table, pack_instruction

Regions = Region | Sequence[Region]  # several stand for their bytes, one after another


def _listed(regions: Regions) -> tuple[Region, ...]:
    return tuple(regions) if isinstance(regions, Sequence) else (regions,)


def _carry(sources: Sequence[Region], targets: Sequence[Region]) -> None:
    """Targets are filled in turn. In a broadcast each is as long as the message, and so starts it again."""
    data, start = np.concatenate([source.raw.ravel() for source in sources]), 0
    for target in targets:
        target.raw[...] = data[start : start + target.nbytes].reshape(target.count, target.block)
        start = (start + target.nbytes) % len(data)


def _operation(sources: Sequence[Region], targets: Sequence[Region], is_broadcast: bool) -> tuple[Operation, int]:
    """What a message does, and its size."""
    size = sum(source.nbytes for source in sources)
    for room in {target.nbytes for target in targets} if is_broadcast else {sum(t.nbytes for t in targets)}:
        if room != size:
            raise Overflow(f"a message of {size} bytes from {sources[0]} meets {room} bytes at {targets[0]}")
    return Operation(tuple(sources), tuple(targets), partial(_carry, sources, targets), ""), size


class _Half(NamedTuple):
    """A send or a receive that has been queued."""

    instruction: int
    regions: tuple[Region, ...]
    signals: list[int]
    is_broadcast: bool = False
    priority: int = 0
    detour: float = 0


class _Channel:
    """From one processor to another. The n-th send meets the n-th receive, and together they make a write."""

    def __init__(self, table: Table, number: int, sender: Processor, receiver: Processor) -> None:
        self._table, self._number, self._sender, self._receiver = table, number, sender, receiver
        self.sent = Semaphore(table, sender.node, f"the sends to {receiver} by {_short(sender)}")
        self.offered = Semaphore(table, receiver.node, f"the receives from {sender} by {_short(receiver)}")
        self.sends, self.receives, self._matched = deque[_Half](), deque[_Half](), 0

    def match(self) -> None:
        if not (self.sends and self.receives):
            return
        table, sender, send, receive = self._table, self._sender, self.sends[0], self.receives[0]
        operation, size = _operation(send.regions, receive.regions, receive.is_broadcast)
        self.sends.popleft(), self.receives.popleft()
        index, count = len(table.codes), self._matched + 1
        table.rows += pack_instruction(
            Kind.WRITE, False, sender.node, sender.id, table.row(send.instruction)["offset"], NONE, NONE,
            self.sent.id, count, self.offered.id, count, *[*send.signals, NONE, NONE][:2], 0, 0,
        )  # fmt: skip
        table.codes.append(table.codes[send.instruction])
        table.operations[index], self._matched = operation, count
        table.messages[index] = Message(
            self._receiver.node, size, send.priority, send.detour, self._number, receive.instruction
        )
        for semaphore in receive.signals:
            table.arrivals += (index, semaphore)


def _short(processor: Processor) -> str:
    return repr(processor).partition(" of ")[0]


class Channels:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._channels: dict[tuple[Processor, Processor], _Channel] = {}

    def between(self, sender: Processor, receiver: Processor) -> _Channel:
        if (sender, receiver) not in self._channels:
            self._channels[sender, receiver] = _Channel(self._table, len(self._channels), sender, receiver)
        return self._channels[sender, receiver]

    def require_matched(self) -> None:
        for (sender, receiver), channel in self._channels.items():
            channel.match()  # raises again if two sizes differed
            for half in (*channel.sends, *channel.receives):
                lack = f"{receiver} receives nothing more from it" if channel.sends else f"{sender} sends it no more"
                line = self._table.line(half.instruction)
                raise Deadlock(f"{self._table.describe(half.instruction)} never ends: {lack}\n    at {line}", line)


class Messenger(Processor):
    """None of these instructions blocks. `signal` says that the bytes have arrived and the source is free again.

    Low `priority` leaves a port first. `detour` is the share that takes the switch, although a cable joins the chips.
    """

    def __init__(self, table: Table, channels: Channels, node: int, number: int) -> None:
        super().__init__(table, node, number)
        self._channels = channels

    def send(
        self,
        source: Regions,
        receiver: Messenger,
        wait: Wait = None,
        signal: Signal = None,
        priority: int = 0,
        detour: float = 0,
    ) -> None:
        """Write to the address that `receiver` gives, once it has."""
        self._check_peer(receiver)
        if not 0 <= detour <= 1 or not isinstance(priority, int):
            raise Fault(f"detour is a share from 0 to 1 and priority a whole number, not {detour} and {priority}")
        sources, signals = self._reachable(source, self.node), self._signals(signal, self.node)
        channel = self._channels.between(self, receiver)
        index = self._queue(Kind.SEND, True, NONE, NONE, wait, channel.sent, self._issue_cycles)
        channel.sends.append(_Half(index, sources, signals, False, priority, detour))
        channel.match()

    def receive(
        self, target: Regions, sender: Messenger, wait: Wait = None, signal: Signal = None, broadcast: bool = False
    ) -> None:
        """Give `sender` the address for its next send. With `broadcast`, each of several targets gets all of it."""
        self._check_peer(sender)
        targets, signals = self._reachable(target, self.node), self._signals(signal, self.node)
        channel = self._channels.between(sender, self)
        index = self._queue(Kind.RECEIVE, True, NONE, NONE, wait, channel.offered, self._issue_cycles)
        channel.receives.append(_Half(index, targets, signals, broadcast))
        channel.match()

    def write(
        self, target: Regions, source: Regions, wait: Wait = None, signal: Signal = None, arrived: Signal = None
    ) -> None:
        """Write to an address on another chip that is known already. `arrived` is a semaphore of that chip."""
        self._write(_listed(target), source, False, wait, signal, arrived)

    def broadcast(
        self,
        targets: Sequence[Region],
        source: Regions,
        wait: Wait = None,
        signal: Signal = None,
        arrived: Signal = None,
    ) -> None:
        """One write, which the other chip delivers to each of `targets`."""
        self._write(_listed(targets), source, True, wait, signal, arrived)

    def increment(self, semaphore: Semaphore, wait: Wait = None, signal: Signal = None) -> None:
        """Add one to a semaphore of another chip. It may overtake earlier writes, unless it waits for them."""
        arrivals = self._ids([semaphore], getattr(semaphore, "node", NONE))
        self._post(Operation((), (), None, ""), Message(semaphore.node, 0), wait, signal, arrivals, depth=3)

    def _write(
        self, targets: Sequence[Region], source: Regions, broadcast: bool, wait: Wait, signal: Signal, arrived: Signal
    ) -> None:
        node = targets[0].memory.node if targets and isinstance(targets[0], Region) else NONE
        operation, size = _operation(self._reachable(source, self.node), self._reachable(targets, node), broadcast)
        arrivals = self._ids(arrived, node) if isinstance(arrived, Sequence) else self._signals(arrived, node)
        self._post(operation, Message(node, size), wait, signal, arrivals, depth=4)

    def _post(
        self, operation: Operation, message: Message, wait: Wait, signal: Signal, arrivals: list[int], depth: int
    ) -> None:
        self._check_route(message.destination)
        index = self._queue(Kind.WRITE, False, NONE, NONE, wait, signal, self._issue_cycles, depth=depth)
        self._table.operations[index], self._table.messages[index] = operation, message
        for semaphore in arrivals:
            self._table.arrivals += (index, semaphore)

    @property
    def _issue_cycles(self) -> float:
        return self.chip.dma.issue_cycles

    def _signals(self, signal: Signal, node: int) -> list[int]:
        semaphores = signal if isinstance(signal, Sequence) else [] if signal is None else [signal]
        if len(semaphores) > 2:
            raise Fault("an instruction signals at most two semaphores")
        return self._ids(semaphores, node)

    def _reachable(self, regions: Regions, node: int) -> tuple[Region, ...]:
        if not (listed := _listed(regions)):
            raise Fault("a message needs at least one region at each end")
        self._check_regions(listed, node)
        for region in listed:
            if self.chip.host.on_chip and region.memory.level is not Level.MAIN:
                raise Fault(f"on this machine messages join main memories, and cannot reach {region}")
        return listed

    def _check_peer(self, peer: Messenger) -> None:
        if not isinstance(peer, Messenger) or peer._table is not self._table:
            raise Fault(f"the other end of a message is a core or a host of this program, not {peer!r:.80}")
        self._check_route(peer.node)
        peer._check_route(self.node)

    def _check_route(self, node: int) -> None:
        if self.chip.host.on_chip and self.id < self.chip.core_count:
            raise Fault(f"{self} cannot reach the network: on this machine only hosts do")
        if node == self.node:
            raise Fault(f"{self} cannot send a message to its own chip: use get, put, copy or signal")
