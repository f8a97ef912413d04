"""Goes through a piece of work without running its kernels, so that a GPU compiles them side by side.

On a first run each launch would otherwise wait for its own kernel. A rehearsal changes no result.
"""

from collections import deque
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from copy import copy
from typing import Any

import numpy as np

from quarkstream.devices import cache
from quarkstream.dirac.wilson import WilsonClover

_rehearsing = ContextVar("rehearsing", default=False)


def is_rehearsing() -> bool:
    """If so, fields hold anything and sums are zero."""
    return _rehearsing.get()


class _Scratch:
    """Stands for one of an operator's caches, and keeps what a rehearsal makes out of it."""

    def __init__(self, real: Any) -> None:
        self._real, self._items = real, dict[Any, Any]()

    def find(self, key: Any) -> Any:
        return self._items.get(key, self._real.find(key))

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        if key == "compressible":  # this is really measured, as it decides which kernels are needed
            return self._real.get(key, make)
        if self.find(key) is None:
            self._items[key] = make()
        return self.find(key)


def rehearse(D: WilsonClover, key: Hashable, work: Callable[[WilsonClover], object]) -> None:
    """Call `work` on a stand-in for D, once for each lattice and `key`, unless kernels have all been in the cache."""
    lattice = D.lattice
    done = lattice.derived.setdefault("rehearsed", set())
    if key in done or not lattice.device.is_gpu or lattice.split.cut or not cache.has_missed():
        return
    done.add(key)
    stand_in: Any = copy(D)
    stand_in.shared, stand_in.own = _Scratch(D.shared), _Scratch(D.own)
    token = _rehearsing.set(True)
    try:
        with lattice.device.record() as program, np.errstate(all="ignore"):
            program.steps = deque(maxlen=0)  # type: ignore[assignment]  # kept steps would keep their buffers
            work(stand_in)
    finally:
        _rehearsing.reset(token)
