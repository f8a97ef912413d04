"""Keeps the memory of dropped fields for the next ones, as clearing new pages takes longer than most kernels."""

import ctypes
import mmap
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

import numpy as np

SMALLEST = 2**20  # the C library's own allocator reuses smaller blocks
_HUGE_PAGE = 2**21
_LINUX_MADV_FREE = 8  # conda's Python is built with headers that lack the name
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
# So that `tracemalloc` counts fields as it does NumPy's own arrays.
_track = partial(ctypes.pythonapi.PyTraceMalloc_Track, np.lib.tracemalloc_domain)
_untrack = partial(ctypes.pythonapi.PyTraceMalloc_Untrack, np.lib.tracemalloc_domain)


class _Loan:
    """The base of every view of a block, so it lives exactly as long as the last of them."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}


def _map(size: int) -> range:
    """Unlike NumPy's memory, this can be given back in parts."""
    start = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    if start == -1:
        raise MemoryError(f"the system refused {size / 1e9:.3g} GB of memory")
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _libc.madvise(start, size, mmap.MADV_HUGEPAGE)
    return range(start, start + size)


def _unmap(blocks: Iterable[range]) -> None:
    for block in blocks:
        _libc.munmap(block.start, len(block))


class Pool:
    """Blocks are ranges of addresses, which are split and joined as fields come and go.

    It never raises the peak of memory, and the system may take spare blocks' pages back at any time.
    """

    def __init__(self) -> None:
        self._returned: deque[range] = deque()  # the garbage collector appends to it, so that takes no lock
        self._spare: list[range] = []
        self._lock = threading.Lock()
        weakref.finalize(self, _unmap, chain(self._returned, self._spare)).atexit = False

    def lend(self, size: int, check: Callable[[int], None]) -> np.ndarray:
        """`size` bytes, which come back when nothing refers to them. `check` is called before new memory is taken."""
        pages = size + -size % mmap.PAGESIZE
        if not (block := self._take(pages)):
            check(size)
            block = _map(pages)
        loan = _Loan(block.start, size)
        weakref.finalize(loan, self._keep, block).atexit = False
        _track(ctypes.c_size_t(block.start), ctypes.c_size_t(size))
        return np.asarray(loan)

    def _take(self, size: int) -> range | None:
        """Part of the smallest spare block that has `size` bytes. If there is none, as many are released."""
        with self._lock:
            self._collect()
            if block := next((block for block in self._spare if len(block) >= size), None):
                return self._cut(block, size)
            while self._spare and size > 0:
                _unmap([part := self._cut(self._spare[0], size)])
                size -= len(part)
        return None

    def _cut(self, block: range, size: int) -> range:
        index = self._spare.index(block)
        self._spare[index : index + 1] = filter(None, [block[size:]])
        return block[:size]

    def _keep(self, block: range) -> None:
        _untrack(ctypes.c_size_t(block.start))
        if whole_pages := range(block.start + -block.start % _HUGE_PAGE, block.stop - block.stop % _HUGE_PAGE):
            _libc.madvise(whole_pages.start, len(whole_pages), getattr(mmap, "MADV_FREE", _LINUX_MADV_FREE))
        self._returned.append(block)

    def _collect(self) -> None:
        """Join the returned blocks to their spare neighbours, and sort all by size."""
        blocks = self._spare + [self._returned.popleft() for _ in range(len(self._returned))]
        joined: list[range] = []
        for block in sorted(blocks, key=lambda block: block.start):
            touches = joined and joined[-1].stop == block.start
            joined.append(range(joined.pop().start, block.stop) if touches else block)
        self._spare[:] = sorted(joined, key=len)

    def release(self, above: int) -> bool:
        """Release all spare blocks if they hold more than `above` bytes."""
        with self._lock:
            self._collect()
            if too_many := sum(map(len, self._spare)) > above:
                _unmap(self._spare.pop() for _ in range(len(self._spare)))
            return too_many
