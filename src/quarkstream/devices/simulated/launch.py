"""Runs a tiled kernel inside the simulated memories."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.dataflow import Machine, Region
from quarkstream.dataflow.memory import Level
from quarkstream.dataflow.values import value_steps
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.device import Device, Step
from quarkstream.devices.simulated.pipeline import Pipeline
from quarkstream.devices.simulated.schedule import Schedule
from quarkstream.kernel.ir import F32, F64, U32
from quarkstream.kernel.trace import Displacement


class _TileSites(Sites):
    """The sites of a tile, whose neighbour tables lie in its scratchpad."""

    def __init__(self, device: Device, count: int, tables: dict[Displacement, np.ndarray]) -> None:
        super().__init__(device, count)
        self.lanes, self._tables = 1, tables

    def neighbours(self, displacement: Displacement) -> Any:
        return self._tables[displacement]


class _TileBuffer(NamedTuple):
    """What the host's compiled kernel needs of a Buffer: the address of site 0, and where its sums go."""

    origin: int
    data: np.ndarray | None


class TiledLaunch:
    """A program that is checked and timed once, and then moves the bytes of each launch.

    A compute instruction calls the kernel as `host` compiles it, on pointers into the core's row of
    `scratchpads`, which all programs of a device share.
    """

    def __init__(self, machine: Machine, schedule: Schedule, host: Device, scratchpads: np.ndarray) -> None:
        self.shape, self._schedule, self._host = schedule.shape, schedule, host
        pipeline = Pipeline(machine, schedule, self._compute)
        self.run = pipeline.program.run(values=False)
        for each in self.run.columns.table.allocations:
            if each.memory.level is Level.SCRATCHPAD:
                each.data = scratchpads[each.memory.owner, each.start : each.start + each.size]
        self._pieces, self._perform = pipeline.pieces, value_steps(self.run.columns, self.run.order)
        self._partials = np.empty((len(schedule.size), schedule.sums_bytes // F64.bytes))
        self._partial_type = (F64 if "fp64" in machine.chip.vector.flops_per_cycle else F32).dtype
        self._attach(schedule.table_array, schedule.tables)
        self._attach(schedule.sums_array, self._partials)
        self._numbers: Sequence[float] = ()
        self._kernels: dict[tuple[Region, int], Step] = {}
        self.seconds = self.run.seconds + machine.chip.cores.launch_cycles / machine.chip.hertz
        self.partial_bytes = self._partials.nbytes  # which the host adds up

    def _attach(self, number: int, values: np.ndarray | None) -> None:
        """Make `values` the bytes of an array in simulated main memory."""
        if array := self._schedule.arrays[number]:
            for piece, start, stop in zip(self._pieces[number], array.cuts, array.cuts[1:]):
                piece.allocation.data = None if values is None else values.reshape(-1).view(np.uint8)[start:stop]

    def __call__(self, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        schedule, trace = self._schedule, self._schedule.kernel.trace
        if numbers != self._numbers:
            self._numbers, self._kernels = numbers, {}
        buffers = [*buffers, *(buffers[gather.source] for gather in schedule.kernel.gathers)]
        try:
            for slot, buffer in enumerate(buffers):
                self._attach(slot, buffer.data)
            self._perform()
        finally:
            for slot in range(len(buffers)):
                self._attach(slot, None)
        for slot, component in (node.attr for node in trace.sums):
            first = schedule.sum_offsets[schedule.kernel.sums.index(slot)] // F64.bytes
            totals = buffers[slot].data.reshape(trace.columns, -1)
            terms = self._partials[:, first : first + totals.size].reshape(-1, *totals.shape)[..., component]
            totals[:, component] = terms.astype(self._partial_type).sum(0, F64.dtype)

    def _compute(self, buffer: Region, sites: int) -> None:
        if (buffer, sites) not in self._kernels:
            self._kernels[buffer, sites] = self._bind(buffer.allocation.data, sites)
        self._kernels[buffer, sites]()

    def _bind(self, memory: np.ndarray, sites: int) -> Step:
        schedule, trace, base = self._schedule, self._schedule.kernel.trace, self._host.pointer(memory)
        tables = memory[schedule.table_origin :][: schedule.tables[0].nbytes].view(U32.dtype)
        neighbours = dict(zip(trace.displacements, tables.reshape(schedule.tables[0].shape)))
        partials, ends = memory[schedule.sums_origin :], schedule.sum_offsets
        sums = {slot: partials[a:b].view(F64.dtype) for slot, a, b in zip(schedule.kernel.sums, ends, ends[1:])}
        buffers: Any = [_TileBuffer(base + schedule.origins.get(s, 0), sums.get(s)) for s in range(len(trace.storages))]
        return self._host.bind(trace, _TileSites(self._host, sites, neighbours), buffers, self._numbers)
