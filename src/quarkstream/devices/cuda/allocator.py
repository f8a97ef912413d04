"""A GPU's memory: CuPy's pool for most arrays, and the driver's own for the largest.

In CuPy's pool, later small arrays would split the space of a large one and pin it. The driver's pool remaps its pages
instead, and gives them up to any other allocation that needs them.
"""

from typing import Any

import cupy
from cupy.cuda import runtime


class Allocator:
    """Its methods need its card to be the current one."""

    def __init__(self, index: int) -> None:
        self.largest_pooled = runtime.getDeviceProperties(index)["totalGlobalMem"] // 24
        self._driver_pool = None
        if runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, index):
            self._driver_pool = runtime.deviceGetMemPool(index)
            runtime.memPoolSetAttribute(self._driver_pool, runtime.cudaMemPoolAttrReleaseThreshold, 2**64 - 1)

    def _outside_cupy(self) -> int:
        free: int = runtime.memGetInfo()[0]
        if self._driver_pool:
            free += runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrReservedMemCurrent)
            free -= runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrUsedMemCurrent)
        return free

    def free_bytes(self) -> int:
        pool = cupy.get_default_memory_pool()
        outside, spare = self._outside_cupy(), pool.free_bytes()
        if spare < outside / 2:
            return int(outside + spare)
        pool.free_all_blocks()  # memory is short, and what stays in the pool may be in pieces too small to use
        return self._outside_cupy()

    def large(self, size: int) -> Any:
        if size > self._outside_cupy() / 2:
            cupy.get_default_memory_pool().free_all_blocks()
        return cupy.cuda.malloc_async(size) if self._driver_pool else cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
