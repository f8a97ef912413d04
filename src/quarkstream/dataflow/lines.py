"""How transfers fall on the lines of main memory, and for how long they occupy it."""

from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.chip import Chip, MainMemory
from quarkstream.dataflow.memory import ADDRESS_BITS

_MAX_PHASES = 64  # a strided transfer's blocks are sampled at this many places, which is exact for 256-byte lines


class Lines(NamedTuple):
    """How a transfer falls on the lines of main memory."""

    touched: np.ndarray
    whole: np.ndarray
    merges: np.ndarray  # that writing the others takes


def count_lines(memory: MainMemory, regions: np.ndarray) -> Lines:
    line, sector = memory.line_bytes, memory.sector_bytes or memory.line_bytes

    def merges_of(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        is_ragged = (start % memory.word_bytes | end % memory.word_bytes) != 0
        return (end > start) * (1 + is_ragged * ((end - 1) // sector - start // sector))

    def of_block(start: np.ndarray, size: np.ndarray) -> np.ndarray:
        end = start + size
        head_end, tail_start = np.minimum(start + -start % line, end), end - end % line
        whole = np.maximum(tail_start - head_end, 0) // line
        merges = merges_of(start, head_end) + merges_of(np.maximum(tail_start, head_end), end)
        return np.stack([(end - 1) // line - start // line + 1, whole, merges])

    start, size, count, pitch = (regions[name] for name in ("address", "block", "count", "pitch"))
    start = start & (1 << ADDRESS_BITS) - 1
    total = of_block(start, size) * count
    drifting = np.flatnonzero(pitch % line)
    if len(drifting):
        start, size, count, pitch = (column[drifting] for column in (start, size, count, pitch))
        total[:, drifting] = sum(
            of_block(start + phase * pitch, size) * ((count - phase + _MAX_PHASES - 1) // _MAX_PHASES)
            for phase in range(min(_MAX_PHASES, count.max()))
        )
    return Lines(*total)


def memory_cycles(chip: Chip, regions: np.ndarray, lines: Lines, is_read: bool, writers: int) -> np.ndarray:
    """For how long reading or writing each region occupies main memory."""
    memory, line = chip.memory, chip.line_cycles(is_read, writers)
    if is_read:
        pages = np.minimum(regions["count"], 1 + (regions["count"] - 1) * regions["pitch"] // memory.page_bytes)
        return lines.touched * line + pages * memory.open_cycles
    return lines.whole * line + lines.merges * (memory.merge_cycles if memory.sector_bytes else line)
