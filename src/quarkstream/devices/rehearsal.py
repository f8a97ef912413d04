"""Goes through a piece of work without running its kernels, so that a GPU compiles them side by side.

On a first run each launch would otherwise wait for its own kernel. The work need not know: its sums come out as
harmless numbers, its factorisations succeed, and what it remembers is forgotten. So a rehearsal changes no result.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from quarkstream.devices import cache
from quarkstream.devices.device import Device

_scratch: ContextVar[dict[Any, Any] | None] = ContextVar("rehearsal", default=None)


def scratch() -> dict[Any, Any] | None:
    """During a rehearsal, the place for what must not outlive it."""
    return _scratch.get()


def pays(device: Device) -> bool:
    """Only a GPU compiles side by side, and there is nothing to compile while all kernels are in the cache."""
    return device.is_gpu and cache.has_missed()


def rehearse(device: Device, work: Callable[[], object]) -> None:
    with _using({}), device.record() as program, np.errstate(all="ignore"):
        # What is kept would keep its buffers.
        program.steps = program.launches = deque(maxlen=0)  # type: ignore[assignment]
        work()


@contextmanager
def in_earnest(device: Device) -> Iterator[None]:
    """Really run this block, even while recording or rehearsing: its result decides which kernels follow."""
    with _using(None), device.immediately():
        yield


@contextmanager
def _using(items: dict[Any, Any] | None) -> Iterator[None]:
    token = _scratch.set(items)
    try:
        yield
    finally:
        _scratch.reset(token)


def plausible(sums: np.ndarray) -> np.ndarray:
    """During a rehearsal, numbers that end no iteration early. Otherwise the sums themselves."""
    if scratch() is None:
        return sums
    return np.random.default_rng(0).uniform(0.5, 1, sums.shape).astype(sums.dtype)


def invertible(device: Device, matrices: Any) -> Any:
    """During a rehearsal, unit matrices. Otherwise the matrices themselves."""
    if scratch() is not None:
        matrices[...] = device.asarray(np.eye(matrices.shape[-1], dtype=matrices.dtype))
    return matrices
