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

    def free_bytes(self) -> int:
        """CuPy's spare blocks do not count, as they may be in pieces too small to use."""
        free: int = runtime.memGetInfo()[0]
        if self._driver_pool:
            free += runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrReservedMemCurrent)
            free -= runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrUsedMemCurrent)
        return free

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def large(self, size: int) -> Any:
        if size > self.free_bytes() / 2:
            self.release()
        return cupy.cuda.malloc_async(size) if self._driver_pool else cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
