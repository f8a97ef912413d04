"""Multigrid's block product as a program: a core keeps some rows of a result while pieces of its terms stream past."""

from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow import Core, Machine, Program, Region, Tally
from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.values import value_steps
from quarkstream.devices.blocks import WIDTH_MULTIPLE
from quarkstream.devices.simulated.search import room_for_a_buffer
from quarkstream.errors import InputError

_COMPLEX = 8  # bytes
_PADDING = 24  # complex numbers that the alignment of a buffer's three parts may take
_MOST_BUFFERS = 8  # small pieces need many in flight to hide the memory's latency


class ProductShape(NamedTuple):
    blocks: int
    terms: int
    rows: int
    width: int
    columns: int
    x_blocks: int
    x_type: str = "float32"
    out_type: str = "float32"
    has_addend: bool = False

    @property
    def flops(self) -> int:
        return 8 * self.blocks * self.terms * self.rows * self.width * self.columns


class ProductTile(NamedTuple):
    rows: int
    width: int
    buffers: int

    def __str__(self) -> str:
        return f"{self.rows} x {self.width} of a matrix a step"


def _slots(chip: Chip, rows: int, width: int, columns: int) -> float:
    """The flops that the vector unit could do in the time of a step. Its lanes run over rows and columns."""
    lanes = chip.vector.flops_per_cycle["fp32"] / 2
    return 8 * -(-rows * columns // lanes) * lanes * width / chip.vector.matmul_efficiency


def _estimate(chip: Chip, shape: ProductShape, tile: ProductTile) -> float:
    """Cycles. Fewer rows keep more cores busy, but each of those reads the same x."""
    line, groups = chip.memory.line_bytes, chip.cores.groups
    jobs, steps = shape.blocks * -(-shape.rows // tile.rows), shape.terms * -(-shape.width // tile.width)
    row = _COMPLEX * tile.width + (line if tile.width < shape.width else 0)  # part of a row starts inside a line
    matrices, x = steps * tile.rows * row, _COMPLEX * shape.terms * shape.width * shape.columns
    slots = shape.terms * _slots(chip, tile.rows, shape.width, shape.columns)
    fetching = (matrices + x) / line * chip.dma.line_cycles * chip.cores.router_side**2
    alone = max(slots / chip.vector.flops_per_cycle["fp32"], fetching, steps * chip.dma.get_latency / tile.buffers)
    streams = (matrices, shape.blocks), (x, shape.x_blocks)
    streaming = sum(chip.streaming_cycles(jobs * size, 0, min(groups, blocks)) for size, blocks in streams)
    return max(-(-jobs // chip.core_count) * alone, streaming) + alone / steps


def choose_tile(chip: Chip, shape: ProductShape) -> ProductTile:
    if "fp32" not in chip.vector.flops_per_cycle:
        raise InputError("a block product needs fp32 arithmetic, which this machine's cores lack")
    room, columns, tiles = room_for_a_buffer(chip) // _COMPLEX, shape.columns, []
    for rows in (-(-shape.rows // 2**halvings) for halvings in range(shape.rows.bit_length() + 1)):
        fitting = (room - _PADDING - rows * columns) // (rows + columns) // WIDTH_MULTIPLE * WIDTH_MULTIPLE
        if (width := min(fitting, shape.width)) > 0:
            size = rows * width + (rows + width) * columns + _PADDING
            tiles.append(ProductTile(rows, width, min(2 * room // size, _MOST_BUFFERS)))
    if not tiles:
        raise InputError(f"a scratchpad of this machine cannot hold a block product of {columns} columns")
    return min(tiles, key=partial(_estimate, chip, shape))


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
            return [core.alloc(numbers * _COMPLEX, name=f"{name}{side}") for side in range(tile.buffers)]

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
            slots=_slots(core.chip, *sizes),
            wait=[worker.filled[side].all_so_far(), stored.all_so_far()],
            signal=worker.used[side].signal(),
        )
        if step.out is not None:
            core.put(step.out, result, worker.used[side].all_so_far(), stored.signal())
