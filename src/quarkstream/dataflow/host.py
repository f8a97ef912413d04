"""The work of a chip's general-purpose processor: Sunway's MPE, or the server's CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from quarkstream.dataflow import arithmetic
from quarkstream.dataflow.faults import Fault
from quarkstream.dataflow.memory import Level, Region
from quarkstream.dataflow.messages import Messenger
from quarkstream.dataflow.processor import Signal, Wait
from quarkstream.dataflow.table import NONE, Kind, Operation


class Host(Messenger):
    """It has one queue, and computes in main memory, in any type."""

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
        operation = Operation(sources, (target,), partial(arithmetic.apply, target, function, sources), "")
        self._check_regions((target,), self.node)
        self._work(operation, arithmetic.fma_each(target) if flops is None else flops, wait, signal)

    def compute(
        self,
        execute: Callable[[], object] | None,
        reads: Sequence[Region],
        writes: Sequence[Region],
        flops: float,
        wait: Wait = None,
        signal: Signal = None,
    ) -> None:
        """Any other work."""
        self._work(Operation(tuple(reads), tuple(writes), execute, ""), flops, wait, signal)

    def _work(self, operation: Operation, flops: float, wait: Wait, signal: Signal) -> None:
        chip, regions = self.chip, operation.reads + operation.writes
        self._check_regions(regions, self.node)
        arithmetic.check_flops(flops)
        for region in regions:
            if region.memory.level is not Level.MAIN:
                raise Fault(f"{self} computes only in main memory, not on {region}")
        busy = chip.hertz * chip.host.seconds(flops, sum(region.nbytes for region in regions))
        index = self._queue(Kind.COMPUTE, True, NONE, NONE, wait, signal, chip.dma.get_latency + busy, flops, depth=3)
        self._table.operations[index] = operation
