"""Joins the chips' event loop to the packets of the network. Chips count cycles, and the network seconds."""

from functools import partial
from heapq import heappush
from math import inf
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.costs import Costs
from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.packets import Conditions, PacketNetwork, Semaphore, Write
from quarkstream.dataflow.table import NONE, Columns
from quarkstream.errors import InputError

MAX_PACKETS = 4_000_000
Bookings = list[tuple[int, float]]  # resources, and the cycles for which a whole message holds each


class NetworkReport(NamedTuple):
    messages: int
    bytes: int
    packets: int
    lost: int
    resent: int
    pauses: int
    paused_seconds: float  # added over all links
    fullest_buffer_bytes: int
    busiest_link_seconds: float

    def __str__(self) -> str:
        return (
            f"{self.messages:,} messages of {self.bytes:,} bytes took {self.packets:,} packets, "
            f"of which {self.resent:,} were sent again. Links were paused {self.pauses:,} times."
        )


def require_packets(packets: int) -> None:
    if packets > MAX_PACKETS:
        raise InputError(f"a program sends at most {MAX_PACKETS:,} packets, and this one would send {packets:,}")


class Traffic:
    """Each packet takes its share of the memories and on-chip networks at both ends, in turn with the chips' own
    transfers. A slow sender leaves its links idle, and a slow receiver fills its buffers and pauses them."""

    def __init__(self, network: Network, conditions: Conditions, columns: Columns, costs: Costs) -> None:
        self._columns, self._costs, self._hertz = columns, costs, columns.table.chip.hertz
        self._wires, messages = PacketNetwork(network, conditions), columns.table.messages
        self._packets = sum(network.transport.packets(message.size) for message in messages.values())
        require_packets(self._packets)
        self._write_of_receive = {m.receive: index for index, m in messages.items() if m.receive != NONE}
        self._writes: dict[int, Write] = {}

    def attach(self, events: list[tuple[float, int]], free_at: np.ndarray, finish: np.ndarray) -> None:
        """Share the event loop's state."""
        self._events, self._free_at, self._finish = events, free_at.data, finish

    def advance(self) -> None:
        """Move packets until a chip has something to do."""
        wires, events, hertz = self._wires, self._events, self._hertz
        while wires.next_time * hertz < (events[0][0] if events else inf):
            wires.step(self._packets)

    def takes_over(self, index: int, now: float) -> bool:
        """Told of each instruction that starts. If it is a write, the network ends it and raises its signals."""
        wires, message = self._wires, self._columns.table.messages.get(index)
        if message is None and index not in self._write_of_receive:
            return False
        wires.now = now / self._hertz
        if message is None:
            write = self._write_of_receive[index]
            self._writes[write] = self._prepared(write)
            wires.receive(self._writes[write])
            return False
        if message.receive == NONE:
            self._writes[index] = self._prepared(index)
            self._writes[index].ready.signal()
        wires.send(self._writes.pop(index))
        return True

    def _prepared(self, index: int) -> Write:
        costs, message, source = self._costs, self._columns.table.messages[index], int(self._columns.node[index])
        detour = message.detour if self._wires.network.tiers else 0
        write = Write(source, message.destination, message.size, Semaphore(), message.priority, detour)
        write.semaphore.when(1, partial(self._raise, index, True))
        write.acknowledged.when(1, partial(self._raise, index, False))
        own = slice(*costs.booking_start[index : index + 2])
        resources, which = np.unique(costs.booked[own], return_inverse=True)
        bookings = list(zip(resources.tolist(), np.bincount(which, costs.booked_cycles[own]).tolist()))
        near, far = ([b for b in bookings if costs.node_of_resource[b[0]] == n] for n in (source, message.destination))
        # A port reads ahead by the memory's latency, which the network's own already counts.
        write.fetch = partial(self._turn, near, costs.chip.dma.get_latency)
        write.store = partial(self._turn, far, 0)
        return write

    def _turn(self, bookings: Bookings, lead: float, share: float) -> float:
        """Book a packet's share, and return when its turn comes, less `lead` cycles. Zero if it need not wait."""
        free_at, now, latest = self._free_at, self._wires.now * self._hertz, 0.0
        for resource, cycles in bookings:
            turn = free_at[resource]
            free_at[resource] = max(turn, now) + cycles * share  # type: ignore[call-overload]
            if turn > latest:
                latest = turn
        return (latest - lead) / self._hertz if latest - lead > now else 0

    def _raise(self, index: int, on_arrival: bool) -> None:
        columns, delays, now = self._columns, self._costs.signal_delay, self._wires.now * self._hertz
        if on_arrival:
            self._finish[index] = now
        for entry in range(*columns.signal_start[index : index + 2]):
            if columns.on_arrival[entry] == on_arrival:
                heappush(self._events, (now + delays[entry], ~int(columns.signals[entry])))
                delays[entry] += now - self._finish[index]  # the way back, for `Run.seconds_until`

    def report(self) -> NetworkReport:
        """Of a finished run."""
        wires, control, messages = self._wires, self._wires.flow_control, self._columns.table.messages
        control.require_none_paused()
        return NetworkReport(
            len(messages),
            sum(message.size for message in messages.values()),
            wires.counts["sent"],
            wires.counts["lost"],
            wires.counts["resent"],
            control.pauses,
            control.paused_seconds,
            control.fullest,
            max((wire.busy for wire in wires.wiring.wires()), default=0),
        )
