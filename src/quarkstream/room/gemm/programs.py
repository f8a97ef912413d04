"""The control programs of a product.

Each core keeps a tile of C while tiles of A pass along its row of cores and tiles of B along its column. In SUMMA a
core fetches one tile in turn and broadcasts it by RMA. Otherwise each tile is one multicast from main memory.
Tiles of A that are needed again may be kept in a group's SRAM. Matrices lie in main memory tile by tile, padded with
zeros.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product as cartesian

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.core import Core
from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.memory import Memory, Region
from quarkstream.dataflow.program import Program
from quarkstream.room.gemm.formats import Format
from quarkstream.room.gemm.tiling import Tiling, buffers, home, pages, uses_summa


class _Worker:
    """One core's buffers and semaphores. A slot is full when a tile of A and one of B have arrived."""

    def __init__(self, program: Program, core: Core, form: Format, tiling: Tiling) -> None:
        self.core, slots = core, range(buffers(program.chip))
        shapes = (tiling.m, tiling.k), (tiling.k, tiling.n)
        sizes = [round(rows * columns * form.bytes) for rows, columns in shapes]
        self.raw = [[core.alloc(size, name=f"{name} tile") for _ in slots] for size, name in zip(sizes, "AB")]
        self.factors = [
            [form.views(raw[slot], shape, axis) for raw, shape, axis in zip(self.raw, shapes, (1, 0))] for slot in slots
        ]
        self.sum = core.alloc((tiling.m, tiling.n), form.accumulator, "C tile")
        self.out = self.sum if form.result == form.accumulator else core.alloc(self.sum.shape, form.result, "result")
        self.full = [program.semaphore(f"slot {slot} of {core} is full") for slot in slots]
        self.stored = program.semaphore(f"{core} has stored a tile")
        self.drained = self.stored if self.out is self.sum else program.semaphore(f"{core} has rounded a tile")


class _Line:
    """A row of cores and the tiles of A that it takes, or a column and those of B, one for each step."""

    def __init__(self, program: Program, workers: Sequence[_Worker], factor: int, tiles: list[Region], shift: int):
        self.workers, self.tiles, self.shift, self.depth = workers, tiles, shift, buffers(program.chip)
        slots = range(self.depth)
        self.targets = [[worker.raw[factor][slot] for worker in workers] for slot in slots]
        self.full = [[worker.full[slot] for worker in workers] for slot in slots]
        self.free = [program.semaphore(f"slot {slot} of a line is free") for slot in slots]

    def _owner(self, step: int) -> int:
        return (step + self.shift) % len(self.workers)

    def done_with(self, step: int) -> tuple:  # type: ignore[type-arg]
        """The condition that every core of the line has multiplied the tile of `step`."""
        return self.free[step % self.depth] >= len(self.workers) * (step // self.depth + 1)

    def send(self, step: int) -> None:
        slot, core = step % self.depth, self.workers[self._owner(step)].core
        core.multicast(self.targets[slot], self.tiles[step], self.done_with(step - self.depth), arrived=self.full[slot])

    def prefetch(self, step: int) -> None:
        """Multicasts read main memory themselves."""


class _KeptLine(_Line):
    """A row whose tiles wait in a group's SRAM. They are fetched for the first of the blocks that use them."""

    def keep(self, program: Program, memory: Memory, tiling: Tiling) -> None:
        self.period = tiling.steps * tiling.blocks_n
        self.kept = [memory.alloc(self.tiles[0].nbytes, name="kept tile of A") for _ in range(tiling.steps)]
        self.fetched = [program.semaphore("a tile of A is in the group's SRAM") for _ in self.kept]

    def send(self, step: int) -> None:
        slot, core = step % self.depth, self.workers[self._owner(step)].core
        place, (panel, turn) = step % len(self.kept), divmod(step, self.period)
        if turn < len(self.kept):
            unused = self.done_with(step - len(self.kept)) if panel else None
            core.get(self.kept[place], self.tiles[step], unused, self.fetched[place])
        ready = [self.fetched[place] >= panel + 1, self.done_with(step - self.depth)]
        core.multicast(self.targets[slot], self.kept[place], ready, arrived=self.full[slot])


class _SummaLine(_Line):
    def __init__(self, program: Program, workers: Sequence[_Worker], factor: int, tiles: list[Region], shift: int):
        super().__init__(program, workers, factor, tiles, shift)
        self.staged = [worker.core.alloc(tiles[0].nbytes, name="tile to pass on") for worker in workers]
        self.fetched = [program.semaphore(f"{worker.core} has fetched a tile") for worker in workers]
        self.sent = [program.semaphore(f"{worker.core} has sent a tile") for worker in workers]

    def send(self, step: int) -> None:
        slot, owner, turn = step % self.depth, self._owner(step), step // len(self.workers)
        ready = [self.fetched[owner] >= turn + 1, self.done_with(step - self.depth)]
        self.workers[owner].core.multicast(
            self.targets[slot], self.staged[owner], ready, self.sent[owner], arrived=self.full[slot]
        )

    def prefetch(self, step: int) -> None:
        if step < len(self.tiles):
            owner, turn = self._owner(step), step // len(self.workers)
            core = self.workers[owner].core
            core.get(self.staged[owner], self.tiles[step], self.sent[owner] >= turn, self.fetched[owner])


def _stored_tile(chip: Chip, memory: Memory, form: Format, size: int, name: str) -> Region:
    pieces = int(pages(chip, form, round(size / form.bytes)))
    if pieces == 1:
        return memory.alloc(size, name=name)
    pitch = (size // pieces // chip.memory.page_bytes + 1) * chip.memory.page_bytes
    return memory.alloc(pieces * pitch, name=name).span(0, size // pieces, pieces, pitch)


class Team:
    """The instructions of one grid of cores. `a[block][row][step]` and so on are its tiles in main memory."""

    def __init__(self, program: Program, cores: Sequence[Core], memory: Memory, form: Format, tiling: Tiling) -> None:
        rows, columns = tiling.grid[:2]
        self.tiling, self.depth = tiling, buffers(program.chip)
        self.workers = [_Worker(program, core, form, tiling) for core in cores]
        sizes = [raw[0].nbytes for raw in self.workers[0].raw]
        tile = partial(_stored_tile, program.chip, memory, form)
        self.a, self.b = (
            [[[tile(size, name) for _ in range(tiling.steps)] for _ in range(lines)] for _ in range(count)]
            for size, name, lines, count in zip(sizes, "AB", (rows, columns), (tiling.blocks_m, tiling.blocks_n))
        )
        blocks = list(cartesian(range(tiling.blocks_m), range(tiling.blocks_n)))
        self.c = [[memory.alloc((tiling.m, tiling.n), form.result, "C") for _ in cores] for _ in blocks]
        line = _SummaLine if uses_summa(program.chip) else _Line
        row = _KeptLine if tiling.kept else line
        self.rows = [
            row(program, self.workers[r * columns :][:columns], 0, [t for i, _ in blocks for t in self.a[i][r]], r)
            for r in range(rows)
        ]
        self.columns = [
            line(program, self.workers[c::columns], 1, [t for _, j in blocks for t in self.b[j][c]], c + 1)
            for c in range(columns)
        ]
        for number, each in enumerate(self.rows):
            if isinstance(each, _KeptLine):
                each.keep(program, program.shared[home(program.chip, tiling.grid, number)], tiling)
        self._queue()

    def _queue(self) -> None:
        lines, total, ahead = self.rows + self.columns, self.tiling.blocks * self.tiling.steps, self.depth - 1
        for step in range(max(len(line.workers) for line in lines)):
            for line in lines:
                if step < len(line.workers):
                    line.prefetch(step)
        for step in range(-ahead, total):
            for line in lines:
                if step >= 0:  # a step after the tile was sent, so that its core need not wait for that
                    line.prefetch(step + len(line.workers))
                if step + ahead < total:
                    line.send(step + ahead)
            if step >= 0:
                self._multiply(step)

    def _multiply(self, step: int) -> None:
        slot, (block, place) = step % self.depth, divmod(step, self.tiling.steps)
        for worker, (row, column), result in zip(self.workers, cartesian(self.rows, self.columns), self.c[block]):
            core, ((a, a_scales), (b, b_scales)) = worker.core, worker.factors[slot]
            ready = [worker.full[slot] >= 2 * (step // self.depth + 1)] + [worker.drained >= block] * (place == 0)
            scales = None if a_scales is None else (a_scales, b_scales)
            core.matmul(worker.sum, a, b, place > 0, scales, ready, (row.free[slot], column.free[slot]))
            if place < self.tiling.steps - 1:
                continue
            finished = row.done_with(step)
            if worker.out is not worker.sum:
                waits = [finished, worker.stored >= block]
                core.vector(worker.out, np.asarray, worker.sum, flops=0, wait=waits, signal=worker.drained)
                finished = worker.drained >= block + 1
            core.put(result, worker.out, finished, worker.stored)


def build(machine: Machine, form: Format, tiling: Tiling, one_team: bool = False) -> tuple[Program, list[Team]]:
    """The program, with inputs that hold nothing yet. Each team has its own tiles in its nearest memory."""
    program = Program(machine)
    crews = program.groups if uses_summa(program.chip) else [program.cores]
    crews = crews[:1] if one_team else crews
    return program, [Team(program, cores, memory, form, tiling) for cores, memory in zip(crews, program.memories)]
