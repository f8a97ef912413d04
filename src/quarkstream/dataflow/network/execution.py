"""Runs a collective's plan on real numbers: in lock step, or packet by packet."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from quarkstream.dataflow.network.collectives import Plan
from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.packets import Conditions, PacketNetwork, Semaphore, Write
from quarkstream.dataflow.network.schedules import Message, Schedule, Stage
from quarkstream.errors import InputError

MOST_PACKETS = 1_000_000
MOST_CHECKED_CHIPS = 256
MOST_CHECKED_BYTES = 2**27  # on all chips together; larger runs carry no data


def sample(operation: str, chips: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Buffers with axes [chip, block, byte], and what they should become. Sums of bytes wrap around, and are exact.

    A chip starts an allgather, and ends a reduce-scatter, with the block of its own number.
    """
    start, own = np.random.default_rng(0).integers(0, 256, (chips, chips, length), np.uint8), np.arange(chips)
    if operation == "alltoall":
        return start, start.swapaxes(0, 1).copy()
    result = start[own, own] if operation == "allgather" else start.sum(0, np.uint8)
    return start, np.broadcast_to(result, start.shape)


def is_right(operation: str, buffers: np.ndarray, expected: np.ndarray) -> bool:
    if operation == "reducescatter":
        buffers, expected = buffers.diagonal(), expected.diagonal()
    return np.array_equal(buffers, expected)


def _rounds(schedule: Schedule) -> Iterator[tuple[Stage, int]]:
    return ((stage, turn) for stage in schedule.stages for turn in range(stage.rounds))


def _deliver(stage: Stage, buffer: np.ndarray, message: Message, data: np.ndarray) -> None:
    data = data.reshape(len(message.written), -1)
    buffer[message.written] = buffer[message.written] + data if stage.adds else data


def execute(schedule: Schedule, buffers: np.ndarray) -> None:
    """Run `schedule` in place on buffers with axes [chip, block, element]."""
    for stage, turn in _rounds(schedule):
        before = buffers.copy()
        for chip in range(len(buffers)):
            for message in stage.messages(chip, turn, len(buffers)):
                _deliver(stage, buffers[message.destination], message, before[chip, message.read])


def verify(operation: str, schedule: Schedule, chips: int) -> bool:
    """Whether `schedule` gives the right result on random data."""
    buffers, expected = sample(operation, chips, 4)
    execute(schedule, buffers)
    return is_right(operation, buffers, expected)


@dataclass
class PacketRun:
    seconds: float
    packets: dict[str, int]
    right: bool | None  # None if it carried no data


class _Chunk:
    """One part of every chip's buffer. A chip starts a round when its semaphore has counted the last one's writes."""

    def __init__(
        self, wires: PacketNetwork, plan: Plan, chips: int, priority: int, length: int, buffers: np.ndarray | None
    ) -> None:
        self.wires, self.buffers, self.rounds = wires, buffers, list(_rounds(plan.schedule))
        self.finished: list[float] = []
        self.outgoing: dict[tuple[int, int], list[tuple[Message, Write]]] = defaultdict(list)
        self.incoming: dict[tuple[int, int], list[tuple[Message, Write]]] = defaultdict(list)
        for index, (stage, turn) in enumerate(self.rounds):
            semaphores = [Semaphore() for _ in range(chips)]
            for chip in range(chips):
                for message in stage.messages(chip, turn, chips):
                    to = message.destination
                    detour = plan.detour(wires.network, chip, to)
                    write = Write(chip, to, len(message.read) * length, semaphores[to], priority, detour)
                    self.outgoing[chip, index].append((message, write))
                    self.incoming[to, index].append((message, write))

    def start(self, chip: int, index: int) -> None:
        buffer = None if self.buffers is None else self.buffers[chip]
        for message, write in self.incoming.pop((chip, index - 1), ()):
            if buffer is not None and write.target is not None:
                _deliver(self.rounds[index - 1][0], buffer, message, write.target)
        if index == len(self.rounds):
            self.finished.append(self.wires.now)
            return
        for message, write in self.outgoing.pop((chip, index)):
            self.wires.send(write, None if buffer is None else buffer[message.read].ravel())
        awaited = self.incoming[chip, index]
        for _, write in awaited:
            self.wires.receive(write, None if buffer is None else np.zeros(write.size, np.uint8))
        awaited[0][1].semaphore.when(len(awaited), partial(self.start, chip, index + 1))


def planned_packets(network: Network, plan: Plan, chips: int, size: float) -> int:
    messages = [(chips * plan.chunks * (stage.size - 1), stage.share) for stage in plan.schedule.stages]
    return sum(number * network.transport.packets(share * size / plan.chunks) for number, share in messages)


def run_packets(
    network: Network, operation: str, plan: Plan, chips: int, size: float, conditions: Conditions
) -> PacketRun:
    """Every packet of a collective, with real bytes in them unless the buffers are large."""
    length, packets = max(1, round(size / chips / plan.chunks)), planned_packets(network, plan, chips, size)
    if packets > MOST_PACKETS or chips > MOST_CHECKED_CHIPS:
        raise InputError(
            f"the packet level takes up to {MOST_PACKETS:,} packets on {MOST_CHECKED_CHIPS} chips, and this is "
            f"{packets:,} on {chips:,}: use fewer chips or bytes, or the flow level"
        )
    wires = PacketNetwork(network, conditions)
    checked = chips * size <= MOST_CHECKED_BYTES
    buffers, expected = sample(operation, chips, length * plan.chunks if checked else 0)
    parts = np.split(buffers, plan.chunks, axis=2)
    chunks = [_Chunk(wires, plan, chips, i, length, part if checked else None) for i, part in enumerate(parts)]
    for chunk in chunks:
        for chip in range(chips):
            chunk.start(chip, 0)
    wires.run(packets)
    wires.flow_control.require_none_paused()
    seconds = max(max(chunk.finished) for chunk in chunks) + network.transport.launch_seconds * (chips > 1)
    return PacketRun(
        seconds,
        dict(wires.counts, pauses=wires.flow_control.pauses),
        is_right(operation, buffers, expected) if checked else None,
    )
