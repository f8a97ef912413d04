"""What cores and hosts have in common: queues of instructions, which semaphores put in order.

Each instruction takes `wait`, up to two conditions `semaphore >= count` that must hold before it starts, and `signal`,
up to two semaphores to which it adds one when it has finished.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from struct import error as PackingError
from sys import _getframe
from typing import Any

from quarkstream.dataflow.faults import Fault
from quarkstream.dataflow.memory import Region
from quarkstream.dataflow.table import MAX_INSTRUCTIONS, NONE, Kind, Operation, Table, pack_instruction
from quarkstream.errors import InputError

_SEMAPHORE_RULE = (
    "wait takes at most two conditions `semaphore >= count`, and signal two semaphores, all of this program"
)


class Semaphore:
    """A counter on one chip that starts at zero and only grows. `semaphore >= count` is a condition."""

    __slots__ = ("id", "node", "table")

    def __init__(self, table: Table, node: int, name: str) -> None:
        self.table, self.node, self.id = table, node, len(table.semaphores)
        table.semaphores.append((name or f"semaphore{self.id}") + table.of_chip(node))

    def __ge__(self, count: int) -> Condition:
        return self, count

    def __repr__(self) -> str:
        return self.table.semaphores[self.id]


Condition = tuple[Semaphore, int]
Wait = Condition | Sequence[Condition] | None
Signal = Semaphore | Sequence[Semaphore] | None


class Tally:
    """A semaphore that remembers how many signals have been queued for it."""

    def __init__(self, semaphore: Semaphore) -> None:
        self._semaphore, self._queued = semaphore, 0

    def signal(self) -> Semaphore:
        self._queued += 1
        return self._semaphore

    def all_so_far(self) -> Condition:
        return self._semaphore >= self._queued


class Processor:
    """`node` numbers its chip, and `id` numbers it on that chip."""

    def __init__(self, table: Table, node: int, number: int) -> None:
        self.chip, self.node, self.id, self._table = table.chip, node, number, table

    def sync(self, wait: Wait = None, signal: Signal = None) -> None:
        """Only wait and signal. Where each engine has its own queue, this joins the vector unit's."""
        self._queue(Kind.SYNC, True, NONE, NONE, wait, signal, self.chip.cores.sync_cycles)

    def launch(
        self,
        name: str,
        seconds: float,
        reads: Sequence[Region] = (),
        writes: Sequence[Region] = (),
        execute: Callable[[], object] | None = None,
        wait: Wait = None,
        signal: Signal = None,
    ) -> None:
        """A kernel that takes the whole chip for `seconds`, as a program of its own has shown."""
        self._check_regions([*reads, *writes], self.node)
        if not 0 <= seconds < 1e9:
            raise Fault(f"a kernel cannot take {seconds} seconds")
        index = self._queue(Kind.LAUNCH, True, NONE, NONE, wait, signal, seconds * self.chip.hertz)
        self._table.operations[index] = Operation(tuple(reads), tuple(writes), execute, "")
        self._table.names[index] = name

    def _check_regions(self, regions: Sequence[Region], node: int) -> None:
        for region in regions:
            if not isinstance(region, Region) or region.memory.table is not self._table:
                raise Fault(f"{region!r:.80} is not a region of this program")
            if region.memory.node != node:
                raise Fault(f"{self} needs a region on chip {node} here, not {region}")

    def _ids(self, semaphores: Sequence[Semaphore], node: int) -> list[int]:
        for each in semaphores:
            if type(each) is not Semaphore or each.table is not self._table:
                raise Fault(_SEMAPHORE_RULE)
            if each.node != node:
                raise Fault(
                    f"{self} needs a semaphore of chip {node} here, not {each}. "
                    "Only `increment` and the `arrived` of a write reach another chip's"
                )
        return [each.id for each in semaphores]

    def _two(self, semaphores: Sequence[Semaphore]) -> list[int]:
        ids = self._ids(semaphores, self.node)
        return [*ids, NONE] if len(ids) == 1 else ids

    def _queue(
        self,
        kind: int,
        blocking: bool,
        target: int,
        source: int,
        wait: Any,
        signal: Any,
        cycles: float = 0,
        flops: float = 0,
        depth: int = 2,
    ) -> int:
        """Append a row. This runs for every instruction, so the usual cases come first and call nothing.

        The line that queued it is `depth` calls up.
        """
        table, node, frame = self._table, self.node, _getframe(depth)
        index = len(table.codes)
        if index >= MAX_INSTRUCTIONS:
            raise InputError(f"a program has at most {MAX_INSTRUCTIONS:,} instructions")
        try:
            if not wait:
                awaited, count, awaited2, count2 = NONE, 0, NONE, 0
            elif type(first := wait[0]) is Semaphore:
                if first.table is not table or first.node != node:
                    self._ids([first], node)
                awaited, count, awaited2, count2 = first.id, wait[1], NONE, 0
            else:
                awaited, awaited2 = self._two([semaphore for semaphore, _ in wait])
                count, count2 = wait[0][1], wait[-1][1]
            if type(signal) is Semaphore:
                if signal.table is not table or signal.node != node:
                    self._ids([signal], node)
                signalled, signalled2 = signal.id, NONE
            else:
                signalled, signalled2 = self._two(signal) if signal else (NONE, NONE)
            table.rows += pack_instruction(
                kind, blocking, node, self.id, frame.f_lasti, target, source,
                awaited, count, awaited2, count2, signalled, signalled2, cycles, flops,
            )  # fmt: skip
        except (TypeError, ValueError, AttributeError, PackingError):
            raise Fault(_SEMAPHORE_RULE) from None
        table.codes.append(frame.f_code)
        return index

    def __repr__(self) -> str:
        return self._table.processor(self.node, self.id)
