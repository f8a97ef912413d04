"""Multigrid's block product as a program: a core keeps some rows of a result while pieces of its terms stream past."""

from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow import Core, Machine, Program, Region, Tally
from quarkstream.dataflow.values import value_steps
from quarkstream.devices.simulated.product_tiles import COMPLEX, ProductShape, ProductTile, choose_tile, step_slots


class _Blocked:
    """An array [block, row, real number] in main memory, whose blocks are shared out among the groups' memories."""

    def __init__(self, program: Program, name: str, blocks: int, rows: int, length: int, dtype: str) -> None:
        groups = program.chip.cores.groups
        self._rows, self._row_bytes = rows, length * np.dtype(dtype).itemsize
        self.cuts = [-(-group * blocks // groups) for group in range(groups + 1)]
        self._pieces = {
            group: memory.alloc(((stop - start) * rows, length), np.dtype(dtype), name).assume_written()
            for group, (memory, (start, stop)) in enumerate(zip(program.memories, pairwise(self.cuts)))
            if start < stop
        }

    def part(self, block: int, rows: slice, entries: slice = slice(None)) -> Region:
        group = block * (len(self.cuts) - 1) // self.cuts[-1]
        first = (block - self.cuts[group]) * self._rows
        return self._pieces[group][first + rows.start : first + rows.stop, entries]

    def attach(self, values: np.ndarray | None) -> None:
        for group, piece in self._pieces.items():
            start = self.cuts[group] * self._rows * self._row_bytes
            piece.allocation.data = (
                None if values is None else values.reshape(-1).view(np.uint8)[start:][: piece.nbytes]
            )


def _numbers(region: Region) -> np.ndarray:
    return region.raw.view(region.dtype.numpy).reshape(region.shape)


def _multiply(out: np.ndarray, matrix: np.ndarray, x: np.ndarray, addend: np.ndarray | None) -> None:
    result = (matrix.view(np.complex64) @ x.astype(np.float32, copy=False).view(np.complex64)).view(np.float32)
    out[...] = result if addend is None else result + addend


class _Worker:
    """A core with its buffers, for factors and for results, which it uses in turn."""

    def __init__(self, program: Program, core: Core, tile: ProductTile, columns: int) -> None:
        def buffers(name: str, numbers: int) -> list[Region]:
            return [core.alloc(numbers * COMPLEX, name=f"{name}{side}") for side in range(tile.buffers)]

        def tallies(name: str) -> list[Tally]:
            return [Tally(program.semaphore(f"{name}{side}")) for side in range(tile.buffers)]

        self.core, self.matrix, self.x = (
            core,
            buffers("matrix", tile.rows * tile.width),
            buffers("x", tile.width * columns),
        )
        self.sums = buffers("sums", tile.rows * columns)
        self.filled, self.used, self.stored = map(tallies, ("filled", "used", "stored"))


class _Step(NamedTuple):
    job: int  # of its core
    matrix: Region
    x: Region
    addend: Region | None  # in a job's first step
    out: Region | None  # in its last
    is_first: bool


class BlockProduct:
    """A program that is checked and timed once, and then moves and multiplies the numbers of each launch."""

    def __init__(self, machine: Machine, shape: ProductShape, index: np.ndarray) -> None:
        program, (blocks, terms, rows, width, columns, *_) = Program(machine), shape
        self.shape = tile = choose_tile(program.chip, shape)
        self._arrays = matrices, x, out, addend = (
            _Blocked(program, "matrices", blocks, terms * rows, 2 * width, "float32"),
            _Blocked(program, "x", shape.x_blocks, width, 2 * columns, shape.x_type),
            _Blocked(program, "out", blocks, rows, 2 * columns, shape.out_type),
            _Blocked(program, "addend", blocks * shape.has_addend, rows, 2 * columns, "float32"),
        )
        pieces = list(product(range(terms), _spans(width, tile.width)))

        def steps(job: int, block: int, own: slice) -> list[_Step]:
            return [
                _Step(
                    job,
                    matrices.part(block, _moved(own, term * rows), slice(2 * span.start, 2 * span.stop)),
                    x.part(int(index[block, term]), span),
                    addend.part(block, own) if shape.has_addend and number == 0 else None,
                    out.part(block, own) if number == len(pieces) - 1 else None,
                    number == 0,
                )
                for number, (term, span) in enumerate(pieces)
            ]

        for cores, (start, stop) in zip(program.groups, pairwise(out.cuts)):
            jobs = list(product(range(start, stop), _spans(rows, tile.rows)))
            for place, core in enumerate(cores[: len(jobs)]):
                own = enumerate(jobs[place :: len(cores)])
                _queue(_Worker(program, core, tile, columns), [step for n, job in own for step in steps(n, *job)])
        self.run = program.run(values=False)
        self.seconds = self.run.seconds + machine.chip.cores.launch_cycles / machine.chip.hertz
        self._perform = value_steps(self.run.columns, self.run.order)

    def __call__(self, *arrays: np.ndarray | None) -> None:
        """On the matrices, x, the result and the addend."""
        try:
            for blocked, values in zip(self._arrays, arrays):
                blocked.attach(values)
            self._perform()
        finally:
            for blocked in self._arrays:
                blocked.attach(None)


def _spans(length: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]


def _moved(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def _queue(worker: _Worker, steps: list[_Step]) -> None:
    """While a core multiplies one piece, it fetches the next ones."""
    core, fetched, depth = worker.core, {}, len(worker.x)

    def fetch(number: int) -> None:
        step, side = steps[number], number % depth
        matrix, x = (
            near[side].view(far.shape, far.dtype) for near, far in ((worker.matrix, step.matrix), (worker.x, step.x))
        )
        sums = worker.sums[step.job % depth].view((len(matrix), x.shape[1]), "fp32")
        core.get(matrix, step.matrix, worker.used[side].all_so_far(), worker.filled[side].signal())
        core.get(x, step.x, None, worker.filled[side].signal())
        if step.addend is not None:
            core.get(sums, step.addend, worker.stored[step.job % depth].all_so_far(), worker.filled[side].signal())
        fetched[number] = matrix, x, sums

    for number in range(min(depth - 1, len(steps))):
        fetch(number)
    for number, step in enumerate(steps):
        if number + depth - 1 < len(steps):
            fetch(number + depth - 1)
        (matrix, x, sums), side, stored = fetched.pop(number), number % depth, worker.stored[step.job % depth]
        result = sums if step.out is None else sums.view(sums.shape, step.out.dtype)
        adds = not step.is_first or step.addend is not None
        sizes = len(matrix), len(x), x.shape[1] // 2
        core.compute(
            partial(_multiply, _numbers(result), _numbers(matrix), _numbers(x), _numbers(sums) if adds else None),
            reads=[matrix, x, *[sums] * adds],
            writes=[result],
            flops=8 * sizes[0] * sizes[1] * sizes[2],
            dtype="fp32",
            slots=step_slots(core.chip, *sizes),
            wait=[worker.filled[side].all_so_far(), stored.all_so_far()],
            signal=worker.used[side].signal(),
        )
        if step.out is not None:
            core.put(step.out, result, worker.used[side].all_so_far(), stored.signal())
