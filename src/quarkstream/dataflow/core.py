"""The macro-instructions that a control program queues on a core."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from quarkstream.dataflow import arithmetic, rules
from quarkstream.dataflow.direct import DirectAccess
from quarkstream.dataflow.dtypes import data_type
from quarkstream.dataflow.faults import Fault
from quarkstream.dataflow.memory import Level, Memory, Region
from quarkstream.dataflow.messages import Channels, Messenger
from quarkstream.dataflow.processor import Semaphore, Signal, Wait
from quarkstream.dataflow.table import NONE, Kind, Operation, Table

GET, PUT, COPY, VECTOR, LOAD, STORE = map(int, (Kind.GET, Kind.PUT, Kind.COPY, Kind.VECTOR, Kind.LOAD, Kind.STORE))
_MAIN = Level.MAIN


class Core(Messenger):
    """A CPE or a tile, with its scratchpad."""

    def __init__(self, table: Table, channels: Channels, node: int, number: int, cache_bytes: int) -> None:
        super().__init__(table, channels, node, number)
        chip = table.chip
        self.group, place = divmod(number, chip.group_size)
        self.row, self.column = divmod(place, chip.cores.columns)
        capacity, alignment = chip.scratchpad.bytes - cache_bytes, max(64, chip.scratchpad.alignment)
        self.scratchpad = Memory(
            table, f"the scratchpad of {self}", Level.SCRATCHPAD, node, number, capacity, alignment
        )
        self.alloc = self.scratchpad.alloc
        self._direct = DirectAccess(chip, cache_bytes)
        self._odd_bits = chip.scratchpad.alignment - 1

    def get(
        self, target: Region, source: Region, wait: Wait = None, signal: Signal = None, blocking: bool = False
    ) -> None:
        """DMA towards the core: from main memory or shared SRAM to this scratchpad, or from main memory to SRAM."""
        if not self._is_plain(target, source):
            rules.check_dma(self, [target], source)
        self._queue(GET, blocking, target.id, source.id, wait, signal)

    def put(
        self, target: Region, source: Region, wait: Wait = None, signal: Signal = None, blocking: bool = False
    ) -> None:
        """DMA away from the core: the reverse of `get`."""
        if not self._is_plain(source, target):
            rules.check_dma(self, [source], target)
        self._queue(PUT, blocking, target.id, source.id, wait, signal)

    def copy(
        self,
        target: Region,
        source: Region,
        wait: Wait = None,
        signal: Signal = None,
        arrived: Semaphore | None = None,
        blocking: bool = False,
    ) -> None:
        """RMA between this scratchpad and another, in either direction. `arrived` is the receiver's reply word."""
        rules.check_copy(self, [target], source)
        arrivals = self._arrivals(arrived, signal)
        index = self._queue(COPY, blocking, target.id, source.id, wait, signal)
        for semaphore in arrivals:
            self._table.arrivals += (index, semaphore)

    def multicast(
        self,
        targets: Sequence[Region],
        source: Region,
        wait: Wait = None,
        signal: Signal = None,
        arrived: Signal = None,
        blocking: bool = False,
    ) -> None:
        """One read of `source`, delivered to several cores: RMA from this scratchpad, or a broadcast DMA.

        `arrived` is one semaphore that the receivers share, or a list with each receiver's own.
        """
        is_copy = source.memory.level == Level.SCRATCHPAD
        rules.check_multicast(self, targets)
        (rules.check_copy if is_copy else rules.check_dma)(self, targets, source)
        arrivals = self._arrivals(arrived, signal)
        index = self._queue(COPY if is_copy else GET, blocking, targets[0].id, source.id, wait, signal)
        for target in targets[1:]:
            self._table.receivers += (index, target.id)
        for semaphore in arrivals:
            self._table.arrivals += (index, semaphore)

    def load(self, target: Region, source: Region, wait: Wait = None, signal: Signal = None) -> None:
        """gld: the core reads main memory itself, word by word, through its cache if it has one."""
        cycles, misses = self._direct.cost(self, target, source, is_store=False)
        self._table.cache_misses[self._queue(LOAD, True, target.id, source.id, wait, signal, cycles)] = misses

    def store(self, target: Region, source: Region, wait: Wait = None, signal: Signal = None) -> None:
        """gst: the reverse of `load`."""
        cycles, misses = self._direct.cost(self, source, target, is_store=True)
        self._table.cache_misses[self._queue(STORE, True, target.id, source.id, wait, signal, cycles)] = misses

    def vector(
        self,
        target: Region,
        function: Callable[..., Any],
        *sources: Region,
        flops: float | None = None,
        wait: Wait = None,
        signal: Signal = None,
    ) -> None:
        """target = function(*sources) on NumPy arrays, rounded to its type. By default it costs an FMA a number."""
        dtype = max((region.dtype for region in (target, *sources)), key=lambda kind: kind.bits).family
        flops = arithmetic.fma_each(target) if flops is None else flops
        operation = Operation(sources, (target,), partial(arithmetic.apply, target, function, sources), dtype)
        cycles = arithmetic.vector_cycles(self, operation, flops)
        self._table.operations[self._queue(VECTOR, True, NONE, NONE, wait, signal, cycles, flops)] = operation

    def compute(
        self,
        execute: Callable[[], object] | None,
        reads: Sequence[Region],
        writes: Sequence[Region],
        flops: float,
        dtype: str,
        slots: float | None = None,
        wait: Wait = None,
        signal: Signal = None,
    ) -> None:
        """Any work of the vector unit. `slots` is the flops that the unit could have done in its time, if more."""
        operation = Operation(tuple(reads), tuple(writes), execute, data_type(dtype).family)
        cycles = arithmetic.vector_cycles(self, operation, flops if slots is None else slots)
        self._table.operations[self._queue(VECTOR, True, NONE, NONE, wait, signal, cycles, flops)] = operation

    def matmul(
        self,
        c: Region,
        a: Region,
        b: Region,
        accumulate: bool = False,
        scales: tuple[Region, Region] | None = None,
        wait: Wait = None,
        signal: Signal = None,
    ) -> None:
        """c = a b, or c += a b: on the tensor unit if it has the type of a and b, else on the vector unit.

        `scales` are the MX scales of a [m, k/32] and of b [k/32, n].
        """
        reads = (a, b, *(scales or ()), *(c,) * accumulate)
        operation = Operation(reads, (c,), partial(arithmetic.matmul, c, a, b, accumulate, scales), a.dtype.family)
        kind, cycles, flops = arithmetic.matmul_cost(self, operation, scales)
        self._table.operations[self._queue(kind, True, NONE, NONE, wait, signal, cycles, flops)] = operation

    def _is_plain(self, near: Region, far: Region) -> bool:
        """The quick test that lets most transfers skip the rules."""
        return (
            near.memory is self.scratchpad
            and far.memory.level is _MAIN
            and far.memory.table is self._table
            and far.memory.node == self.node
            and near.block == far.nbytes == near.nbytes
            and not (near.low_bits | far.low_bits) & self._odd_bits
        )

    def _arrivals(self, arrived: Signal, signal: Signal) -> list[int]:
        if arrived is None:
            return []
        if isinstance(signal, Sequence) and len(signal) > 1:
            raise Fault("an instruction signals at most two semaphores, and `arrived` is one of them")
        return self._ids(arrived if isinstance(arrived, Sequence) else (arrived,), self.node)
