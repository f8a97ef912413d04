"""Moves and computes a program's values."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from quarkstream.dataflow.faults import Fault
from quarkstream.dataflow.memory import Region
from quarkstream.dataflow.table import INSTRUCTION, NONE, Columns, Table


def _move(source: Region, target: Region) -> None:
    if source.count == target.count == 1:
        size = source.nbytes
        moved = source.allocation.data[source.offset : source.offset + size]
        target.allocation.data[target.offset : target.offset + size] = moved
    else:
        target.raw[...] = source.raw.reshape(target.count, target.block)


def _steps(
    table: Table, instructions: Iterable[tuple[int, int, int]], more_targets: Iterable[Sequence[int]]
) -> Callable[[], None]:
    """`instructions` are numbers, sources and targets."""
    regions, receivers = table.regions, defaultdict(list)
    for index, target in more_targets:
        receivers[index].append(target)
    steps: list[tuple[int, Callable[[], object]]] = []
    for index, source, target in instructions:
        if source != NONE:
            steps += [
                (index, partial(_move, regions[source], regions[end])) for end in (target, *receivers.get(index, ()))
            ]
        elif index in table.operations and (execute := table.operations[index].execute):
            steps.append((index, execute))

    def perform() -> None:
        table.is_running = True
        for index, step in steps:
            try:
                step()
            except (ValueError, TypeError) as error:
                line = table.line(index)
                raise Fault(f"{table.describe(index)} failed: {error}\n  at {line}", line) from error
        table.is_running = False

    return perform


def value_steps(columns: Columns, order: np.ndarray) -> Callable[[], None]:
    """A function that performs the instructions in `order`. Without races, every possible order gives the same."""
    ends = (columns.rows[end][order].tolist() for end in ("source", "target"))
    return _steps(columns.table, zip(order.tolist(), *ends), columns.receivers.tolist())


class EarlyValues:
    """Performs instructions while a program is still being written, in the order in which they were queued."""

    def __init__(self, table: Table) -> None:
        self._table, self._counts = table, Counter[int]()
        self.done = self._arrivals = self._receivers = 0

    def catch_up(self) -> None:
        table, counts, arrivals = self._table, self._counts.copy(), defaultdict(list)
        for index, semaphore in _pairs(table.arrivals[self._arrivals :]):
            arrivals[index].append(semaphore)
        rows = np.frombuffer(table.rows[self.done * INSTRUCTION.itemsize :], INSTRUCTION)
        synchronisation = rows[["wait", "count", "wait2", "count2", "signal", "signal2"]].tolist()
        for index, (awaited, count, awaited2, count2, *signals) in enumerate(synchronisation, self.done):
            if any(s != NONE and counts[s] < least for s, least in ((awaited, count), (awaited2, count2))):
                line = table.line(index)
                problem = "waits for an instruction that is queued after it, so the program cannot catch up"
                raise Fault(f"{table.describe(index)} {problem}\n  at {line}", line)
            counts.update([*signals, *arrivals[index]])
        instructions = zip(range(self.done, len(table.codes)), rows["source"].tolist(), rows["target"].tolist())
        _steps(table, instructions, _pairs(table.receivers[self._receivers :]))()
        self.done, self._arrivals, self._receivers = len(table.codes), len(table.arrivals), len(table.receivers)
        self._counts = counts


def _pairs(flat: list[int]) -> Iterable[tuple[int, int]]:
    return zip(flat[::2], flat[1::2])
