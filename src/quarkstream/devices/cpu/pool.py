"""Keeps the memory of dropped fields for the next ones, as clearing new pages takes longer than most kernels."""

import ctypes
import mmap
import threading
import weakref
from collections import deque

import numpy as np

SMALLEST = 2**20  # the C library's own allocator reuses smaller blocks
_HUGE_PAGE = 2**21
_advise = ctypes.CDLL(None).madvise
_advise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class _Loan:
    """The base of every view of a block, so it lives exactly as long as the last of them."""

    def __init__(self, block: np.ndarray) -> None:
        self.block, self.__array_interface__ = block, block.__array_interface__


class Pool:
    """It never raises the peak of memory, and the system may take spare blocks' pages back at any time."""

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque()  # the garbage collector appends to it, so that takes no lock
        self._lock = threading.Lock()

    def take(self, size: int) -> np.ndarray | None:
        """A spare block of `size` bytes. If there is none, as many are released, the oldest first."""
        with self._lock:
            for index in reversed(range(len(self._spare))):
                if len(block := self._spare[index]) == size:
                    del self._spare[index]
                    return block
            while self._spare and size > 0:
                size -= len(self._spare.popleft())
        return None

    def lend(self, block: np.ndarray) -> np.ndarray:
        """A view of `block`, which comes back when nothing refers to it."""
        loan = _Loan(block)
        weakref.finalize(loan, self._keep, block).atexit = False
        return np.asarray(loan)

    def _keep(self, block: np.ndarray) -> None:
        skipped = -block.ctypes.data % _HUGE_PAGE
        if whole_pages := max(len(block) - skipped, 0) // _HUGE_PAGE:
            _advise(block.ctypes.data + skipped, whole_pages * _HUGE_PAGE, mmap.MADV_FREE)
        self._spare.append(block)

    def release(self, above: int) -> bool:
        """Release all spare blocks if they hold more than `above` bytes."""
        with self._lock:
            if too_many := sum(map(len, self._spare.copy())) > above:
                self._spare.clear()
            return too_many
