"""Maia's ATLv2 transport, packet by packet.

The receiver sends its address, the sender writes there, and the last packet to arrive raises a semaphore at the
receiver. Each port has a window of unacknowledged bytes, and priority flow control keeps the queues short.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

import numpy as np

from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.paths import GoodPaths, Wire, Wiring
from quarkstream.dataflow.network.pauses import FlowControl
from quarkstream.errors import InputError
from quarkstream.progress import report

WINDOW = 1.5  # bytes in flight from a port, over those of one round trip
FROZEN = 10  # time-outs for which no new path is tried after one
CONGESTED = 0.25  # a packet is marked if it has queued for this part of its latency, and its path is not used again


@dataclass(frozen=True)
class Conditions:
    loss: float = 0  # the chance that a packet is lost, control packets too
    reuse_paths: bool = True  # REPS: send again on the paths whose acknowledgements came back unmarked
    encrypted: bool = True
    failed_link: str | None = None  # see Wiring.fail; only the chips at its ends know
    seed: int = 0

    def applied_to(self, network: Network) -> Network:
        return network if self.encrypted else replace(network, transport=replace(network.transport, encryption=0))


class Semaphore:
    """A counter on one chip, which others raise."""

    def __init__(self) -> None:
        self.value = 0
        self._waiting: dict[int, list[Callable[[], None]]] = defaultdict(list)

    def when(self, value: int, then: Callable[[], None]) -> None:
        if self.value >= value:
            then()
        else:
            self._waiting[value].append(then)

    def signal(self) -> None:
        self.value += 1
        for then in self._waiting.pop(self.value, ()):
            then()


@dataclass(eq=False)
class Write:
    """One message. It starts once the receiver has called `receive` and the sender `send`. Low priorities go first."""

    source: int
    destination: int
    size: int
    semaphore: Semaphore
    priority: int = 0
    detour: float = 0  # the share of the packets inside a tray that goes through the switch
    data: np.ndarray | None = None  # bytes at the sender
    target: np.ndarray | None = None  # bytes at the receiver
    ready: Semaphore = field(default_factory=Semaphore)
    missing: set[int] = field(default_factory=set)
    unacknowledged: int = 0
    acknowledged: Semaphore = field(default_factory=Semaphore)  # at the sender
    # If memory can be slower than the links: given a packet's share of the message, when it can leave, or be stored.
    fetch: Callable[[float], float] | None = None
    store: Callable[[float], float] | None = None


@dataclass(eq=False)
class _Port:
    wire: Wire
    index: int
    wired: bool
    queue: list[Any]  # shared by the ports of a bundle: whichever is free takes the next packet
    siblings: int  # ports in the bundle
    in_flight: float = 0  # in seconds of this wire
    awake: bool = False
    paths: dict[int, GoodPaths] = field(default_factory=lambda: defaultdict(GoodPaths))  # by destination


@dataclass(slots=True)
class _Packet:
    write: Write
    number: int
    port: _Port
    entropy: int
    path: list[Wire]
    latency: float
    size: int
    share: float  # of its message
    sent: float
    queued: float = 0
    hop: int = 0


class PacketNetwork:
    """Post writes, then `run`. `counts` tallies packets sent, lost and resent."""

    def __init__(self, network: Network, conditions: Conditions = Conditions()) -> None:
        if not 0 <= conditions.loss <= 0.5:
            raise InputError(f"the loss must be a chance between 0 and 0.5, not {conditions.loss}")
        self.network, self.conditions = conditions.applied_to(network), conditions
        self.transport, self.wiring = self.network.transport, Wiring(self.network)
        if conditions.failed_link:
            self.wiring.fail(conditions.failed_link)
        self.now, self.counts = 0.0, Counter(dict.fromkeys(("sent", "lost", "resent"), 0))
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order, self._random = count(), random.Random(conditions.seed)
        self._ports: dict[Wire, list[_Port]] = {}
        self._port_of: dict[Wire, _Port] = {}
        self.flow_control = FlowControl(self.transport.pause, self._at, self._cross, self._resume)

    def run(self, expected_packets: int = 0) -> None:
        """Until nothing is in flight. With `expected_packets` it reports its progress."""
        while self._events:
            self.step(expected_packets)

    @property
    def next_time(self) -> float:
        return self._events[0][0] if self._events else inf

    def step(self, expected_packets: int = 0) -> None:
        self.now, number, action, arguments = heappop(self._events)
        if expected_packets and number % 10_000 == 0:
            report("packets", min(1, self.counts["sent"] / expected_packets))
        action(*arguments)

    def receive(self, write: Write, target: np.ndarray | None = None) -> None:
        """The receiver's half: tell the sender where to write."""
        write.target = target
        if not self.transport.receiver_driven:
            write.ready.signal()
            return
        port = self._random.choice(self._bundle(write.destination, write.source, self._is_wired(write)))
        path, latency = self.wiring.path(write.destination, write.source, port.wired, port.index, self._entropy())
        if self._control_arrives(path):
            self._at(self.now + latency, write.ready.signal)
        else:
            self._at(self.now + max(self.transport.timeout, 2 * latency), self.receive, write, target)

    def send(self, write: Write, data: np.ndarray | None = None) -> None:
        """The sender's half. Without `data` only the time is simulated."""
        write.data = data
        write.ready.when(1, lambda: self._start(write))

    def _at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heappush(self._events, (time, next(self._order), action, arguments))

    def _entropy(self) -> int:
        return self._random.getrandbits(16) or 1  # a UDP source port

    def _is_wired(self, write: Write) -> bool:
        return write.source // self.network.tray == write.destination // self.network.tray

    def _bundle(self, source: int, destination: int, wired: bool) -> list[_Port]:
        wires = self.wiring.cables(source, destination)[0] if wired else self.wiring.uplinks(0, source)
        if wires[0] not in self._ports:
            queue: list[Any] = []
            alive = [(wire, index) for index, wire in enumerate(wires) if not wire.dead]
            self._ports[wires[0]] = [_Port(wire, index, wired, queue, len(alive)) for wire, index in alive]
            self._port_of |= {port.wire: port for port in self._ports[wires[0]]}
        return self._ports[wires[0]]

    def _control_arrives(self, path: Sequence[Wire]) -> bool:
        """Control packets overtake the queues, but take their share of each wire."""
        for wire in path:
            wire.free_at = max(wire.free_at, self.now) + self.transport.control_packet / wire.rate
        return not any(wire.dead for wire in path) and self._random.random() >= self.conditions.loss

    def _start(self, write: Write) -> None:
        packets = self.transport.packets(write.size)
        write.missing, write.unacknowledged = set(range(packets)), packets
        wired = round(packets * (1 - write.detour)) if self._is_wired(write) else 0
        self._enqueue(write, range(wired), True, write.priority)
        self._enqueue(write, range(wired, packets), False, write.priority)

    def _enqueue(self, write: Write, numbers: range, wired: bool, priority: int) -> None:
        if numbers:
            ports = self._bundle(write.source, write.destination, wired)
            heappush(ports[0].queue, (priority, next(self._order), write, numbers))
            for port in ports:
                self._wake(port)

    def _wake(self, port: _Port) -> None:
        if port.queue and not port.awake:
            port.awake = True
            self._at(max(self.now, port.wire.free_at), self._transmit, port)

    def _transmit(self, port: _Port) -> None:
        """Send one packet, of the messages in turn, if the window allows."""
        port.awake, transport = False, self.transport
        if not port.queue or port.wire in self.flow_control.paused:
            return
        priority, turn, write, numbers = port.queue[0]
        paths = port.paths[write.destination]
        entropy = paths.next(self.now) or self._entropy()
        path, latency = self.wiring.path(write.source, write.destination, port.wired, port.index, entropy)
        slowest = min(wire.rate for wire in path)
        if port.in_flight > WINDOW * (2 * latency + len(path) * transport.payload / slowest):
            return
        heappop(port.queue)
        paths.use()
        if len(numbers) > 1:  # a message keeps its turn for one packet a port, which spreads it over all planes
            turn = next(self._order) if numbers[1] % port.siblings == 0 else turn
            heappush(port.queue, (priority, turn, write, numbers[1:]))
        payload = min(transport.payload, write.size - numbers[0] * transport.payload)
        size = payload + transport.header + transport.encryption
        packet = _Packet(write, numbers[0], port, entropy, path, latency, size, payload / (write.size or 1), self.now)
        if write.fetch:
            port.wire.free_at = max(port.wire.free_at, write.fetch(packet.share))
        self.counts["sent"] += 1
        port.in_flight += size / port.wire.rate
        self._cross(packet)
        if packet.number == 0:
            port.wire.free_at += max(0, transport.message_seconds - size / port.wire.rate)
        self._wake(port)

    def _cross(self, packet: _Packet) -> None:
        """Switches cut through: the head of a packet goes on while its tail still arrives."""
        wire, last = packet.path[packet.hop], packet.hop == len(packet.path) - 1
        start = max(self.now, wire.free_at)
        packet.queued += start - self.now
        wire.free_at = start + packet.size / wire.rate
        wire.busy += packet.size / wire.rate
        flight = packet.latency / len(packet.path)
        if wire.dead or (last and self._random.random() < self.conditions.loss):
            self.counts["lost"] += 1
            self._time_out(packet)
        elif last:
            self._at(wire.free_at + flight, self._arrive, packet)
        else:
            self._at(start + flight, self._forward, packet)

    def _forward(self, packet: _Packet) -> None:
        """The packet has reached a switch, or a chip that passes it on."""
        packet.hop += 1
        self.flow_control.pass_on(packet, packet.path[packet.hop - 1], packet.path[packet.hop], self.now)

    def _resume(self, wire: Wire) -> None:
        if wire in self._port_of:
            self._wake(self._port_of[wire])

    def _arrive(self, packet: _Packet) -> None:
        """It stays in the port's buffer until the receiver's memory takes it."""
        taken = packet.write.store(packet.share) if packet.write.store else self.now
        if taken <= self.now:
            self._deliver(packet, False)
            return
        self.flow_control.hold(packet.path[-1], packet.size, self.now)
        self._at(taken, self._deliver, packet, True)

    def _deliver(self, packet: _Packet, was_held: bool) -> None:
        write = packet.write
        if was_held:
            self.flow_control.release(packet.path[-1], packet.size, self.now)
        if packet.number in write.missing:  # or it is a copy, sent because an acknowledgement was lost
            write.missing.remove(packet.number)
            if write.data is not None and write.target is not None:
                part = slice(packet.number * self.transport.payload, (packet.number + 1) * self.transport.payload)
                write.target[part] = write.data[part]
            if not write.missing:
                write.semaphore.signal()
        if self._control_arrives([wire.back for wire in packet.path]):
            self._at(self.now + packet.latency, self._settle, packet, True)
        else:
            self._time_out(packet)

    def _time_out(self, packet: _Packet) -> None:
        """Timers never fire for packets that only queue, so they are set for lost ones alone."""
        self._at(max(packet.sent + self.transport.timeout, self.now + packet.latency), self._settle, packet, False)

    def _settle(self, packet: _Packet, acknowledged: bool) -> None:
        port, write = packet.port, packet.write
        paths = port.paths[write.destination]
        port.in_flight -= packet.size / port.wire.rate
        if not acknowledged:
            self.counts["resent"] += 1
            paths.frozen_until = self.now + FROZEN * self.transport.timeout
            self._enqueue(write, range(packet.number, packet.number + 1), port.wired, -1)
        elif self.conditions.reuse_paths and packet.queued < CONGESTED * packet.latency:
            paths.unused.append(packet.entropy)
            paths.recent.append(packet.entropy)
        write.unacknowledged -= acknowledged
        if not write.unacknowledged:
            write.acknowledged.signal()
        self._wake(port)
