"""Turns a schedule into a double-buffered control program."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from quarkstream.dataflow import Core, Machine, Program, Region, Tally
from quarkstream.devices.simulated.schedule import GET, PULL, PUT, Array, Schedule
from quarkstream.devices.simulated.search import vector_slots


class _Buffer:
    """One of a core's two buffers, and what has been queued on it."""

    def __init__(self, program: Program, core: Core, side: int, size: int) -> None:
        self.region = core.alloc(size, name=f"buffer{side}")
        self.filled, self.used, self.stored = (
            Tally(program.semaphore(f"{n}{side}")) for n in ("filled", "used", "stored")
        )
        self._parts: dict[tuple[int, int], Region] = {}

    def part(self, start: int, size: int) -> Region:
        if (start, size) not in self._parts:
            self._parts[start, size] = self.region.span(start, size)
        return self._parts[start, size]


class Pipeline:
    """While a core computes one tile, it fetches the next. `compute(buffer, sites)` makes a tile's values."""

    def __init__(
        self, machine: Machine, schedule: Schedule, compute: Callable[[Region, int], None] | None = None
    ) -> None:
        self.program, self._schedule, self._compute = Program(machine), schedule, compute
        self.pieces = [self._allocate(array) if array else [] for array in schedule.arrays]
        self._ends = np.concatenate([[0], np.cumsum(schedule.counts)]).tolist()
        self._rows = schedule.transfers[["other", "far", "near", "size"]].tolist()
        self._updates_in_place = any(operand.reads and operand.is_written for operand in schedule.kernel.operands)
        for group in np.unique(schedule.group).tolist():
            tiles = np.flatnonzero(schedule.group == group)
            steps = np.split(tiles, np.flatnonzero(np.diff(schedule.step[tiles])) + 1)
            self._queue_group(self.program.groups[group][: max(map(len, steps))], [step.tolist() for step in steps])
        del self._rows, self._ends

    def _allocate(self, array: Array) -> list[Region]:
        """Each piece keeps its place within a line of memory."""
        line, pieces = self.program.chip.memory.line_bytes, []
        for start, stop, home in zip(array.cuts, array.cuts[1:], array.homes):
            memory = self.program.memories[home]
            pieces.append(memory.alloc(stop - start, name=array.name, skew=start % line).assume_written())
        return pieces

    def _transfers(self, tile: int, kind: int) -> list[tuple[int, int, int, int]]:
        return self._rows[self._ends[3 * tile + kind] : self._ends[3 * tile + kind + 1]]  # type: ignore[no-any-return]

    def _far(self, number: int, offset: int, size: int) -> Region:
        array: Any = self._schedule.arrays[number]
        piece = bisect_right(array.cuts, offset) - 1
        return self.pieces[number][piece].span(
            offset - array.cuts[piece], size // array.planes, array.planes, array.plane_pitch
        )

    def _spans(self, buffer: _Buffer, tile: int, *kinds: int) -> Iterator[Region]:
        """The parts of a buffer that these transfers cover, joined where they touch."""
        start = stop = 0
        for near, size in sorted(row[2:] for kind in kinds for row in self._transfers(tile, kind)):
            if near != stop:
                if stop:
                    yield buffer.part(start, stop - start)
                start = near
            stop = near + size
        if stop:
            yield buffer.part(start, stop - start)

    def _queue_group(self, cores: list[Core], steps: list[list[int]]) -> None:
        """A reply word counts only its own core's requests, so in-order cores meet at a barrier before they pull."""
        program, schedule = self.program, self._schedule
        sides = [[_Buffer(program, core, side, schedule.buffer_bytes) for core in cores] for side in range(2)]
        fetched, pulled = (
            [Tally(program.semaphore(f"{name}{side}")) for side in range(2)] for name in ("fetched", "pulled")
        )
        shares, in_order = bool(schedule.counts[:, PULL].any()), program.chip.cores.one_queue
        barrier, split = Tally(program.semaphore("barrier")), shares and not in_order

        def fetch(step: int) -> None:
            side = step % 2
            for core, buffer, tile in zip(cores, sides[side], steps[step]):
                free = buffer.stored if self._updates_in_place else buffer.used
                wait: Any = [free.all_so_far(), pulled[side].all_so_far()] if split else free.all_so_far()
                for array, far, near, size in self._transfers(tile, GET):
                    signal: Any = [buffer.filled.signal(), fetched[side].signal()] if split else buffer.filled.signal()
                    core.get(buffer.part(near, size), self._far(array, far, size), wait, signal)
                    wait = None

        def share(step: int) -> None:
            side = step % 2
            for core, buffer, tile in zip(cores, sides[side], steps[step]):
                wait: Any = [fetched[side].all_so_far(), buffer.used.all_so_far()] if split else None
                for peer, far, near, size in self._transfers(tile, PULL):
                    signal: Any = [buffer.filled.signal(), pulled[side].signal()] if split else buffer.filled.signal()
                    core.copy(buffer.part(near, size), sides[side][peer].part(far, size), wait, signal)
                    wait = None

        fetch(0)
        for step, tiles in enumerate(steps):
            if shares and in_order:
                for core, buffer in zip(cores, sides[step % 2]):
                    core.sync(buffer.filled.all_so_far(), barrier.signal())
                for core in cores:
                    core.sync(barrier.all_so_far())
            if step + 1 < len(steps):
                fetch(step + 1)
            share(step)
            for core, buffer, tile in zip(cores, sides[step % 2], tiles):
                self._finish_tile(core, buffer, tile)

    def _finish_tile(self, core: Core, buffer: _Buffer, tile: int) -> None:
        kernel, sites = self._schedule.kernel, int(self._schedule.size[tile])
        core.compute(
            self._compute and partial(self._compute, buffer.region, sites),
            reads=list(self._spans(buffer, tile, GET, PULL)),
            writes=list(self._spans(buffer, tile, PUT)),
            flops=kernel.trace.flops * sites,
            dtype=kernel.dtype,
            slots=vector_slots(kernel, core.chip, sites),
            wait=[buffer.filled.all_so_far(), buffer.stored.all_so_far()],
            signal=buffer.used.signal(),
        )
        wait: Any = buffer.used.all_so_far()
        for array, far, near, size in self._transfers(tile, PUT):
            core.put(self._far(array, far, size), buffer.part(near, size), wait, buffer.stored.signal())
            wait = None
