"""Element-wise work on arrays in main memory, streamed through the scratchpads of some cores."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

from quarkstream.dataflow import Core, Node, Region, Tally
from quarkstream.dataflow.processor import Condition
from quarkstream.devices.simulated.search import room_for_a_buffer
from quarkstream.errors import InputError

_LEAST_PIECE = 4096  # bytes; a smaller transfer is all latency
_MOST_LANES = 36
_HOST_BYTES = 8192  # an MPE is done with so many before the CPEs have heard of them


class _Buffer:
    """Half of a core's scratchpad. It is taken in steps that double, so that small work costs this computer little."""

    def __init__(self, node: Node, core: Core, most: int) -> None:
        self.core, self._most, self._region = core, most, core.alloc(min(_LEAST_PIECE, most), name="buffer")
        self.filled, self.used, self.stored = (Tally(node.semaphore(name)) for name in ("filled", "used", "stored"))

    def parts(self, count: int, like: Region) -> list[Region]:
        pitch = _padded(like.nbytes)
        if count * pitch > self._region.nbytes:
            halvings = (self._most // (count * pitch)).bit_length() - 1
            self._region = self.core.alloc(self._most >> halvings, name="buffer")
        return [self._region.span(n * pitch, like.nbytes).view(like.shape, like.dtype) for n in range(count)]


class Crew:
    """One lane of a chip: cores that work together, the messenger that speaks for them, and their nearest memory."""

    def __init__(self, node: Node, lane: int, lanes: int) -> None:
        chip = node.chip
        self._node, self._cores = node, slice(lane * chip.core_count // lanes, (lane + 1) * chip.core_count // lanes)
        group = self._cores.start // chip.group_size
        self.memory, self.host = node.memories[group], node.hosts[group % len(node.hosts)]
        self.messenger = self.host if chip.host.on_chip else node.cores[self._cores.start]
        self._room = max(256, room_for_a_buffer(chip) - _LEAST_PIECE) // 256 * 128
        self._buffers = cycle(self._new_buffers())

    def _new_buffers(self) -> Iterator[_Buffer]:
        for core in 2 * self._node.cores[self._cores]:
            yield _Buffer(self._node, core, self._room)

    def apply(
        self,
        target: Region,
        function: Callable[..., Any],
        sources: Sequence[Region],
        wait: Condition,
        done: Tally,
        whole_rows: bool = False,
    ) -> None:
        """target = function(*sources), all of one type and one shape [row, element].

        The function sees pieces of them, which with `whole_rows` are cut only between rows.
        """
        flops = 2 * len(sources)  # for each element
        if self._suits_the_host(target, len(sources)):
            count = target.shape[0] * target.shape[1]
            self.host.vector(target, function, *sources, flops=flops * count, wait=wait, signal=done.signal())
            return
        for part in self._pieces(target, len(sources) + 1, whole_rows):
            buffer, result = next(self._buffers), target[part]
            core, (out, *operands) = buffer.core, buffer.parts(len(sources) + 1, result)
            free: Any = [wait, buffer.stored.all_so_far()]
            for operand, source in zip(operands, sources):
                core.get(operand, source[part], free, buffer.filled.signal())
                free = None
            work = flops * result.shape[0] * result.shape[1]
            filled = buffer.filled.all_so_far()
            core.vector(out, function, *operands, flops=work, wait=filled, signal=buffer.used.signal())
            core.put(result, out, buffer.used.all_so_far(), [buffer.stored.signal(), done.signal()])

    def _suits_the_host(self, target: Region, sources: int) -> bool:
        chip, dtype = self.host.chip, target.dtype.family
        lacks_type = dtype.startswith(("fp", "bf")) and dtype not in chip.vector.flops_per_cycle
        is_small = chip.host.on_chip and (sources + 1) * target.nbytes <= _HOST_BYTES
        return lacks_type or is_small or target.low_bits % chip.scratchpad.alignment != 0

    def _pieces(self, target: Region, operands: int, whole_rows: bool) -> Iterator[tuple[slice, slice]]:
        """One for each core if they are large enough, and more if they do not fit."""
        (rows, length), width = target.shape, target.dtype.bits // 8
        fitting = self._room // operands // 128 * 128
        least = length * width if whole_rows else 128
        if fitting < least:
            raise InputError(
                f"a quarter of a scratchpad of this machine cannot hold {operands} pieces of {least:,} bytes"
            )
        wanted = max(target.nbytes // (self._cores.stop - self._cores.start), _LEAST_PIECE, least)
        most = min(fitting, _padded(wanted)) // width
        height, span = max(1, most // length), min(most, length)
        for row in range(0, rows, height):
            for first in range(0, length, span):
                yield slice(row, min(row + height, rows)), slice(first, min(first + span, length))


def _padded(size: int) -> int:
    return size + -size % 128


def crews(node: Node, wanted: int) -> list[Crew]:
    """Up to `wanted` lanes that share out a chip. Its scratchpads are theirs from then on."""
    lanes = min(wanted, _MOST_LANES, node.chip.host_count if node.chip.host.on_chip else node.chip.core_count)
    return [Crew(node, lane, lanes) for lane in range(lanes)]
