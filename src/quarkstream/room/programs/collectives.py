"""The collectives' schedules as programs. Unlike the flow level, these pay for memory and for the additions."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from quarkstream.dataflow import Conditions, Machine, Node, Program, Region, Run, Tally, data_type
from quarkstream.dataflow.network.collectives import Plan, collective
from quarkstream.dataflow.network.execution import planned_packets
from quarkstream.dataflow.network.schedules import Message, Stage
from quarkstream.dataflow.processor import Condition
from quarkstream.dataflow.traffic import require_packets
from quarkstream.errors import InputError
from quarkstream.room.programs.crew import Crew, crews

MOST_MESSAGES = 100_000
_LEAST_STRIPE = 4096  # bytes of a block in each of a chip's memories
Place = tuple[Region, int]  # an array [block, element], and a row of it


class Party(NamedTuple):
    """One chip's part in a collective. `source` and `result` have a row for each chip, and `source` is kept."""

    node: Node
    crew: Crew
    source: Region
    result: Region
    ready: Condition

    @classmethod
    def of(cls, node: Node, crew: Crew, operation: str, blocks: np.ndarray, ready: Condition | None = None) -> Party:
        """An allgather works in place, and is given only the chip's own row of `blocks`."""
        result = crew.memory.alloc(blocks.shape, blocks.dtype, "result")
        if operation == "allgather":
            result[node.id].write(blocks[node.id])
        source = result if operation == "allgather" else crew.memory.array(blocks, name="source")
        return cls(node, crew, source, result, ready or node.semaphore("start") >= 0)


def _add(*terms: np.ndarray) -> np.ndarray:
    return reduce(np.add, terms)


def _runs(*lists: Sequence[Place]) -> Iterator[list[Region]]:
    """Lists of equal length, cut into stretches in which each has evenly spaced rows of one array."""
    first, count = 0, len(lists[0])

    def continues(places: Sequence[Place], stop: int) -> bool:
        (array, row), (before, previous) = places[stop], places[stop - 1]
        return array is before and 0 < row - previous == places[first + 1][1] - places[first][1]

    for stop in range(1, count + 1):
        if stop == count or not all(continues(places, stop) for places in lists):
            steps = (places[first + 1][1] - places[first][1] if stop - first > 1 else 1 for places in lists)
            yield [p[first][0][p[first][1] : p[stop - 1][1] + 1 : step] for p, step in zip(lists, steps)]
            first = stop


def _regions(places: Sequence[Place]) -> list[Region]:
    return [region for (region,) in _runs(places)]


class _Progress:
    """Where a party's blocks are. Each is written only once, into `result` if that is its last value."""

    def __init__(self, party: Party, last_round: dict[int, int]) -> None:
        self.party, self.done, self._last_round = party, party.ready, last_round
        self.where: list[Place] = [(party.source, block) for block in range(len(party.source))]

    def scratch(self, count: int) -> list[Place]:
        source = self.party.source
        array = self.party.crew.memory.alloc((count, source.shape[1]), source.dtype, "scratch")
        return [(array, row) for row in range(count)]

    def moved(self, blocks: list[int], round_number: int) -> list[Place]:
        """New places for blocks that change in this round."""
        for is_last, alike in groupby(blocks, lambda block: self._last_round[block] == round_number):
            some = list(alike)
            for block, place in zip(
                some, [(self.party.result, b) for b in some] if is_last else self.scratch(len(some))
            ):
                self.where[block] = place
        return [self.where[block] for block in blocks]

    def receive(self, number: int, stage: Stage, incoming: list[tuple[Party, Message]]) -> None:
        node, crew = self.party.node, self.party.crew
        arrived, terms = Tally(node.semaphore(f"arrived{number}")), {}
        for sender, message in incoming:
            blocks = message.written.tolist()
            terms[sender.node.id] = self.scratch(len(blocks)) if stage.adds else self.moved(blocks, number)
            crew.messenger.receive(_regions(terms[sender.node.id]), sender.crew.messenger, self.done, arrived.signal())
        crew.messenger.sync(self.done, arrived.signal())  # so that this round's end implies the last one's
        self.done = arrived.all_so_far()
        if stage.adds:
            terms[node.id], added = [self.where[block] for block in blocks], Tally(node.semaphore(f"added{number}"))
            # Chips that add the same terms must get the same bits, so all add them in the chips' order.
            for target, *sources in _runs(self.moved(blocks, number), *(terms[chip] for chip in sorted(terms))):
                crew.apply(target, _add, sources, self.done, added)
            self.done = added.all_so_far()


def queue_collective(program: Program, plan: Plan, parties: Sequence[Party], priority: int = 0) -> list[Condition]:
    """Queue one chunk of `plan`, and return when each chip has the blocks that the plan writes."""
    chips, network = len(parties), program.network
    rounds = [
        (stage, [list(stage.messages(chip, turn, chips)) for chip in range(chips)])
        for stage in plan.schedule.stages
        for turn in range(stage.rounds)
    ]
    last_rounds: list[dict[int, int]] = [{} for _ in parties]
    for number, (_, messages) in enumerate(rounds):
        for message in (message for sent in messages for message in sent):
            last_rounds[message.destination] |= dict.fromkeys(message.written.tolist(), number)
    states = list(map(_Progress, parties, last_rounds))
    for number, (stage, messages) in enumerate(rounds):
        incoming = defaultdict(list)
        for chip, (party, state) in enumerate(zip(parties, states)):
            for message in messages[chip]:
                to, regions = message.destination, _regions([state.where[block] for block in message.read])
                detour = plan.detour(network, chip, to)
                party.crew.messenger.send(regions, parties[to].crew.messenger, state.done, None, priority, detour)
                incoming[to].append((party, message))
        for chip, state in enumerate(states):
            state.receive(number, stage, incoming[chip])
    return [state.done for state in states]


class CollectiveRun(NamedTuple):
    """`seconds` is the run's, and the network's time to launch a collective."""

    result: np.ndarray
    seconds: float
    plan: Plan
    run: Run


def require_size(program: Program, plan: Plan, size: float) -> None:
    """Refuse a collective of `size` bytes on each chip before its buffers are made, if it is too large to run."""
    chips = len(program.chips)
    require_packets(planned_packets(program.network, plan, chips, size))
    messages = chips * plan.chunks * sum(stage.size - 1 for stage in plan.schedule.stages)
    if max(messages, chips * chips * plan.chunks // 16) > MOST_MESSAGES:
        raise InputError(f"this collective on {chips:,} chips is too large for a program: use the flow level")


def run_collective(
    machine: str | os.PathLike[str] | Machine,
    operation: str,
    values: Any,
    algorithm: str = "auto",
    network: str | None = None,
    conditions: Conditions | None = None,
) -> CollectiveRun:
    """`values[chip]` is what each chip gives, and `result[chip]` what it gets.

    An allgather stacks what the chips give. A reduce-scatter and an all-to-all take [chip, receiving chip, ...].
    """
    values = np.asarray(values)
    if not values.size or values.ndim == 0 or data_type(values.dtype).bits < 8:
        raise InputError("a collective needs an array [chip, ...] of numbers that fill whole bytes")
    chips, shape = len(values), values.shape
    if operation in ("reducescatter", "alltoall") and shape[1:2] != (chips,):
        raise InputError(f"{operation} on {chips} chips needs an array [{chips}, {chips}, ...], not {list(shape)}")
    program = Program(machine, chips=chips, network=network, conditions=conditions)
    size = values[0].nbytes * (chips if operation == "allgather" else 1)
    plan = collective(program.network, operation, chips, size, algorithm)
    require_size(program, plan, size)

    own, flat = np.arange(chips), values.reshape(chips, -1)
    if operation == "allgather":
        blocks = np.broadcast_to(flat, (chips, *flat.shape))  # of which each chip is given only its own
    else:
        blocks = np.pad(flat, ((0, 0), (0, -flat.shape[1] % chips))).reshape(chips, chips, -1)
    result, run = _run_blocks(program, operation, plan, blocks)
    if operation == "reducescatter":
        result, shape = result[own, own], (chips, *shape[2:])
    elif operation == "allreduce":
        result = result.reshape(chips, -1)[:, : flat.shape[1]]
    elif operation == "allgather":
        shape = (chips, *shape)
    launch = program.network.transport.launch_seconds * (chips > 1)
    return CollectiveRun(result.reshape(shape), run.seconds + launch, plan, run)


def _run_blocks(program: Program, operation: str, plan: Plan, blocks: np.ndarray) -> tuple[np.ndarray, Run]:
    """On an array [chip, block, element], cut into chunks that take the lanes of each chip in turn."""
    chip, length, chunks = program.chip, blocks.shape[2], plan.chunks
    if blocks[0, 0].nbytes >= _LEAST_STRIPE * chip.memory_count:
        chunks += -chunks % chip.memory_count
    step = -(-length // chunks)
    step += -step % max(1, chip.memory.line_bytes // blocks.itemsize)  # a write of part of a line is slow
    firsts = range(0, length, step)
    lanes, results = [crews(node, len(firsts)) for node in program.chips], []
    for number, first in enumerate(firsts):
        part = blocks[:, :, first : first + step]
        parties = [
            Party.of(node, own[number % len(own)], operation, part[node.id]) for node, own in zip(program.chips, lanes)
        ]
        queue_collective(program, plan, parties, number // chip.memory_count)  # all memories work at once
        for party in parties if operation == "alltoall" else ():
            row, kept = slice(party.node.id, party.node.id + 1), Tally(party.node.semaphore("kept"))
            party.crew.apply(party.result[row], np.copy, [party.source[row]], party.ready, kept)
        results.append([party.result if plan.schedule.stages else party.source for party in parties])
    run = program.run()
    return np.concatenate([[region.read() for region in regions] for regions in results], axis=2), run
