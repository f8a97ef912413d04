"""A GPU's memory: CuPy's pool for most arrays, and the driver's own for the largest.

In CuPy's pool, later small arrays would split the space of a large one and pin it. The driver's pool remaps its pages
instead. It gives them up to other allocations only after a wait for the stream that dropped them.
"""

from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

REFUSALS = (cupy.cuda.memory.OutOfMemoryError, runtime.CUDARuntimeError)
_CONTEXT_BYTES = 2**30  # an allowance for what a process holds on its card outside the pools


class Allocator:
    """Its methods need its card to be the current one."""

    def __init__(self, index: int) -> None:
        self.largest_pooled = runtime.getDeviceProperties(index)["totalGlobalMem"] // 24
        self._driver_pool = None
        if runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, index):
            self._driver_pool = runtime.deviceGetMemPool(index)
            runtime.memPoolSetAttribute(self._driver_pool, runtime.cudaMemPoolAttrReleaseThreshold, 2**64 - 1)

    def free_bytes(self, sharers: int = 1) -> int:
        """Within an equal share of the card. CuPy's spare blocks do not count: they may be too small to use."""
        free, total = map(int, runtime.memGetInfo())
        free += self.spare_bytes()
        if sharers == 1:
            return free
        held = cupy.get_default_memory_pool().total_bytes() + _CONTEXT_BYTES
        if self._driver_pool:
            held += runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrUsedMemCurrent)
        return max(min(free, total // sharers - int(held)), 0)

    def spare_bytes(self) -> int:
        """In the driver's pool."""
        if not self._driver_pool:
            return 0
        reserved = runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrReservedMemCurrent)
        return int(reserved - runtime.memPoolGetAttribute(self._driver_pool, runtime.cudaMemPoolAttrUsedMemCurrent))

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def allocate(self, size: int, pooled: Callable[[int], Any] = cupy.cuda.alloc) -> Any:
        """A pointer to new memory. If there is none at first, it waits for the card and empties both pools."""
        take = pooled if size <= self.largest_pooled else self._large
        try:
            return take(size)
        except REFUSALS:
            cupy.cuda.get_current_stream().synchronize()
            self.release()
            if self._driver_pool:
                runtime.memPoolTrimTo(self._driver_pool, 0)
            return take(size)

    def _large(self, size: int) -> Any:
        if size > self.free_bytes() / 2:
            self.release()
        return cupy.cuda.malloc_async(size) if self._driver_pool else cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
