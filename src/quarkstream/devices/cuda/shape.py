"""Chooses how a kernel's sites and columns are spread over CUDA threads."""

from typing import NamedTuple

from quarkstream.errors import KernelError
from quarkstream.kernel.ir import F16
from quarkstream.kernel.trace import Trace

_MOST_THREADS = 1024  # in a block, which holds all columns of a site
# A stencil that waits on the caches gains from more warps: (live registers, the cap that leaves room).
_REGISTER_CAPS = ((96, 128), (160, 168))


class Shape(NamedTuple):
    pair: int  # adjacent columns per thread: two share a half2
    groups: int  # threads per site
    sites: int  # per block
    resident: int  # blocks that must fit on a multiprocessor at once, which caps the registers

    @property
    def threads(self) -> int:
        return -(-self.sites * self.groups // 32) * 32


def launch_shape(trace: Trace) -> Shape:
    """From the trace alone, so that sums are added in the same order on every run."""
    halves = any(storage.type is F16 and storage.columns > 1 for storage in trace.storages)
    pair = 2 if halves and trace.columns % 2 == 0 else 1
    groups = trace.columns // pair
    if groups > _MOST_THREADS:
        raise KernelError(
            f"{trace.name}: a GPU kernel takes at most {_MOST_THREADS * pair} columns, not {trace.columns}"
        )
    # Small blocks keep more warps busy, but each block leaves partial sums to add.
    threads = 256 if trace.sums and (groups > 1 or not trace.displacements) else 128
    shape = Shape(pair, groups, 1 << max((threads // groups).bit_length() - 1, 0), 1)
    gathers = any(access.site.op not in ("site", "neighbour", "const") for access in trace.loads)
    is_stencil = trace.displacements and (groups > 1 or trace.flops > 3.5 * trace.bytes)
    if not is_stencil and not (gathers and trace.flops > 5 * trace.bytes):
        return shape  # such kernels stream from memory, and use spare registers to keep more loads in flight
    live = trace.peak_live(lambda n: max(n.type.bytes // 4, 1) * (pair if n.by_column and n.type is not F16 else 1))
    registers = next((cap for most, cap in _REGISTER_CAPS if live <= most), 255)
    return shape._replace(resident=max(65536 // (registers * shape.threads), 1))
