"""The CPU as a device."""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Any

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices.blocks import BlockMatrices
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.cpu.blocks import print_block_product, print_pack
from quarkstream.devices.cpu.jit import NativeFunction, host_target
from quarkstream.devices.cpu.limits import available_memory
from quarkstream.devices.cpu.pool import SMALLEST, Pool
from quarkstream.devices.cpu.printer import print_llvm
from quarkstream.devices.device import Device, Step
from quarkstream.devices.traces import printed
from quarkstream.kernel.ir import F16, F32, F64, Type
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.trace import Trace
from quarkstream.launcher import share_of_cores

_CHUNK_WORK = 2_000_000  # flops plus bytes. Chunks, and so sums, do not depend on the number of threads.
_RUNS_PER_THREAD = 16  # Long runs of chunks keep neighbours in one core's cache; many keep all threads busy.
_CACHED_BYTES = 2**22


def default_threads() -> int:
    setting = os.environ.get("QUARKSTREAM_THREADS")
    if not setting:
        return share_of_cores()
    return whole_number("QUARKSTREAM_THREADS", int(setting[:20]) if setting.isdecimal() else setting, 1, 4096)


def _streamed(trace: Trace, sites: Sites, buffers: Sequence[Buffer], width: int) -> frozenset[int]:
    """The outputs that are written whole and cannot stay in a cache. Bypassing it saves reading them first."""
    read = {access.slot for access in trace.loads}
    return frozenset(
        access.slot
        for access, stores in trace.stores.items()
        if access.slot not in read
        and (storage := trace.storages[access.slot]).layout.tile == width > 1
        and len(stores) == storage.element.components
        and sites.count * len(stores) * storage.columns * storage.type.bytes > _CACHED_BYTES
        and buffers[access.slot].origin % 64 == 0
    )


class CpuDevice(Device):
    name = "cpu"
    blocking = ((16, 8, 8, 1 << 20),)

    def __init__(self, threads: int | None = None) -> None:
        self.target = host_target()
        self.lanes = self.tile = self.target.vector_bytes // 4
        self.registers = self.target.registers
        self.fastest = F16 if self.target.converts_halves else F32
        self.threads = threads or default_threads()
        self._workers = ThreadPoolExecutor(max(self.threads - 1, 1), "quarkstream")
        self._memory = Pool()
        self._compiled = cache(self._compile)
        self._native = cache(lambda printer, *constants: NativeFunction(printer(*constants), self.target))

    def describe(self) -> str:
        return f"{self.target.cpu} CPU, {self.threads} threads, {8 * self.target.vector_bytes}-bit vectors"

    def arithmetic(self, precision: Type) -> Type:
        return F32 if precision is F16 else precision

    def free_bytes(self) -> int:
        """Under a limit, spare blocks count as used, so they go once memory is short."""
        free = available_memory()
        return available_memory() if self._memory.release(above=free // 2) else free

    def require(self, size: float, purpose: str) -> None:
        if size > self.free_bytes():
            self._memory.release(above=0)
            super().require(size, purpose)

    def empty(self, length: int, dtype: Any) -> Any:
        size = length * np.dtype(dtype).itemsize
        if size < SMALLEST:
            return super().empty(length, dtype)
        block = self._memory.take(size)
        return self._memory.lend(super().empty(size, np.uint8) if block is None else block).view(dtype)

    def layout(self, element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
        """[tile of sites, column, component, site]: a component of a tile is one vector."""
        width = tile // 2 if kind is F64 and tile == self.lanes else tile
        size = element.components * width
        # A spare cache line keeps the neighbours of a batch from falling into the same cache sets.
        stride = size * columns + (64 // kind.bytes if columns > 2 and width > 1 and size * kind.bytes >= 256 else 0)
        return Layout(tuple(range(0, size, width)), stride, size, width, 1), stride * tile // width

    def _compile(self, trace: Trace, width: int, streamed: frozenset[int]) -> NativeFunction:
        return NativeFunction(printed(print_llvm, trace, width, self.registers, streamed), self.target)

    def in_parallel(self, work: Callable[[], None], pieces: int) -> None:
        """Call `work` on up to `pieces` threads. It must share out the pieces itself."""
        helpers = [self._workers.submit(work) for _ in range(min(self.threads, pieces) - 1)]
        try:
            work()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()

    def _launcher(self, function: NativeFunction, words: np.ndarray, alive: object) -> Step:
        """`words` are the arguments of `shared_chunks`."""
        arguments, chunks = self.pointer(words), -(-int(words[1] - words[0]) // int(words[2]))
        run = max(chunks // (_RUNS_PER_THREAD * self.threads), 1)

        def step(_alive: object = (words, alive)) -> None:
            next_chunk = (ctypes.c_int64 * 2)(0, run)
            self.in_parallel(lambda: function.call(arguments, next_chunk), chunks)

        return step

    def bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        chunk = max(_CHUNK_WORK // (trace.flops + trace.bytes + 1) // 128, 1) * 128
        partials = np.empty((-(-sites.count // chunk), len(trace.sums), trace.columns))
        tables = [sites.neighbours(displacement) for displacement in trace.displacements]
        header = [sites.start, sites.start + sites.count, chunk, self.pointer(partials)]
        words = np.array([*header, *(buffer.origin for buffer in buffers), *map(self.pointer, tables)], np.int64)
        words = np.concatenate([words, np.array(numbers, np.float64).view(np.int64)])
        width = min([sites.lanes, *(storage.layout.tile for storage in trace.storages if storage.layout.tile > 1)])
        function = self._compiled(trace, width, _streamed(trace, sites, buffers, width))
        run = self._launcher(function, words, (buffers, tables))
        totals = [buffers[slot].data.reshape(trace.columns, -1)[:, part] for slot, part in (s.attr for s in trace.sums)]

        def finish() -> None:
            for total, value in zip(totals, partials.sum(0)):
                total[:] = value

        return self.fuse([run, finish]) if totals else run

    def pack_blocks(self, matrices: np.ndarray, conjugate: bool) -> np.ndarray:
        blocks, terms, rows, width = matrices.shape
        packed = self.empty(blocks * -(-rows // self.lanes) * terms * width * 2 * self.lanes, self.fastest.dtype)
        words = [
            0,
            blocks,
            max(_CHUNK_WORK // (40 * terms * rows * width), 1),
            0,
            *map(self.pointer, (packed, matrices)),
        ]
        sizes = [terms, rows, width, *(stride // 4 for stride in matrices.strides), conjugate << 31]
        self._launcher(self._native(print_pack, self.lanes, self.fastest), np.array(words + sizes), ())()
        return packed

    def bind_block_product(self, matrices: BlockMatrices, out: Buffer, x: Buffer, addend: Buffer | None) -> Step:
        sizes = (matrices.terms, matrices.rows, matrices.width, x.columns)
        types = (self.fastest, x.precision, out.precision)
        function = self._native(print_block_product, self.lanes, *sizes, *types, addend is not None)
        chunk = max(_CHUNK_WORK // (8 * prod(sizes)), 1)
        arrays = (matrices.packed, matrices.index, x.data, out.data, (addend or out).data)
        return self._launcher(function, np.array([0, matrices.blocks, chunk, 0, *map(self.pointer, arrays)]), arrays)
