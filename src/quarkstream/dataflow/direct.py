"""A core's own loads and stores to main memory (gld and gst), and the part of its scratchpad that caches them."""

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.faults import Fault
from quarkstream.dataflow.memory import Level, Region
from quarkstream.dataflow.rules import PlacedCore, check_dma


class DirectAccess:
    """A direct-mapped cache that stores write through. A core runs in order, so its hits are known when queued."""

    def __init__(self, chip: Chip, cache_bytes: int) -> None:
        self._direct, self._cache_bytes = chip.direct, cache_bytes
        self._lines: dict[int, int] = {}

    def cost(self, core: PlacedCore, near: Region, far: Region, is_store: bool) -> tuple[float, int]:
        """The cycles for which the core stalls, and the requests that reach main memory."""
        direct = self._direct
        if direct is None or far.memory.level != Level.MAIN or near.memory is not core.scratchpad:
            raise Fault(f"{core} has no direct access between {near} and {far}")
        check_dma(core, [near], far)
        words = far.count * -(-far.block // direct.word_bytes)
        if is_store or not self._cache_bytes:
            return words * (direct.store_cycles if is_store else direct.load_cycles), words
        size, misses = direct.cache_line_bytes, 0
        sets, address = self._cache_bytes // size, far.memory.base + far.allocation.start + far.offset
        for block in range(far.count):
            start = address + block * far.pitch
            for line in range(start // size, (start + far.block - 1) // size + 1):
                misses += self._lines.get(line % sets) != line
                self._lines[line % sets] = line
        return words * direct.hit_cycles + misses * direct.load_cycles, misses * -(-size // core.chip.memory.line_bytes)
