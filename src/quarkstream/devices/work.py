"""Counts the flops and bytes of what a thread runs, for roofline figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Work:
    flops: float = 0
    bytes: float = 0
    single_flops: float = 0  # the FP32 flops that take as long: FP64 counts double, FP16 half, tensor cores nothing

    def add(self, flops: float, size: float, single_flops: float) -> None:
        self.flops += flops
        self.bytes += size
        self.single_flops += single_flops


_counter: ContextVar[Work | None] = ContextVar("work counter", default=None)


def count(flops: float, size: float, single_flops: float) -> None:
    if work := _counter.get():
        work.add(flops, size, single_flops)


@contextmanager
def counting(work: Work | None = None) -> Iterator[Work]:
    """Count this block's work into `work`, or into a new total, and not into an enclosing one."""
    work = work or Work()
    token = _counter.set(work)
    try:
        yield work
    finally:
        _counter.reset(token)
