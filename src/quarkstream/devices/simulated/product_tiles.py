"""Chooses the pieces in which a block product passes through the scratchpads."""

from functools import partial
from typing import NamedTuple

from quarkstream.dataflow.chip import Chip
from quarkstream.devices.blocks import WIDTH_MULTIPLE
from quarkstream.devices.simulated.search import room_for_a_buffer
from quarkstream.errors import InputError

COMPLEX = 8  # bytes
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


def step_slots(chip: Chip, rows: int, width: int, columns: int) -> float:
    """The flops that the vector unit could do in the time of a step. Its lanes run over rows and columns."""
    lanes = chip.vector.flops_per_cycle["fp32"] / 2
    return 8 * -(-rows * columns // lanes) * lanes * width / chip.vector.matmul_efficiency


def _estimate(chip: Chip, shape: ProductShape, tile: ProductTile) -> float:
    """Cycles. Fewer rows keep more cores busy, but each of those reads the same x."""
    line, groups = chip.memory.line_bytes, chip.cores.groups
    jobs, steps = shape.blocks * -(-shape.rows // tile.rows), shape.terms * -(-shape.width // tile.width)
    row = COMPLEX * tile.width + (line if tile.width < shape.width else 0)  # part of a row starts inside a line
    matrices, x = steps * tile.rows * row, COMPLEX * shape.terms * shape.width * shape.columns
    slots = shape.terms * step_slots(chip, tile.rows, shape.width, shape.columns)
    fetching = (matrices + x) / line * chip.dma.line_cycles * chip.cores.router_side**2
    alone = max(slots / chip.vector.flops_per_cycle["fp32"], fetching, steps * chip.dma.get_latency / tile.buffers)
    streams = (matrices, shape.blocks), (x, shape.x_blocks)
    streaming = sum(chip.streaming_cycles(jobs * size, 0, min(groups, blocks)) for size, blocks in streams)
    return max(-(-jobs // chip.core_count) * alone, streaming) + alone / steps


def choose_tile(chip: Chip, shape: ProductShape) -> ProductTile:
    if "fp32" not in chip.vector.flops_per_cycle:
        raise InputError("a block product needs fp32 arithmetic, which this machine's cores lack")
    room, columns, tiles = room_for_a_buffer(chip) // COMPLEX, shape.columns, []
    for rows in (-(-shape.rows // 2**halvings) for halvings in range(shape.rows.bit_length() + 1)):
        fitting = (room - _PADDING - rows * columns) // (rows + columns) // WIDTH_MULTIPLE * WIDTH_MULTIPLE
        if (width := min(fitting, shape.width)) > 0:
            size = rows * width + (rows + width) * columns + _PADDING
            tiles.append(ProductTile(rows, width, min(2 * room // size, _MOST_BUFFERS)))
    if not tiles:
        raise InputError(f"a scratchpad of this machine cannot hold a block product of {columns} columns")
    return min(tiles, key=partial(_estimate, chip, shape))
