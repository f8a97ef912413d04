"""A device's memory bandwidth and arithmetic rate, measured with its own compiled kernels."""

from typing import Any, NamedTuple

from quarkstream.bench.case import Bench
from quarkstream.bench.result import Result
from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.kernel.ir import F32
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import blas


@Kernel
def _multiply_add(x: Site, values: Any, factor: Any) -> None:
    chains = values[x]
    for _ in range(100):
        chains = chains * factor + factor
    values[x] = chains


class Roofline(NamedTuple):
    bandwidth: float  # of a copy, counting bytes read and written
    single_flops: float

    @classmethod
    def measure(cls, bench: Bench) -> "Roofline":
        on_gpu = bench.device.is_gpu
        buffers = [Buffer(Sites(bench.device, 2**24 if on_gpu else 2**22), Element((6,)), F32) for _ in range(2)]
        small = Buffer(Sites(bench.device, 2**22 if on_gpu else 2**17), Element((12,), False), F32)
        for buffer in (*buffers, small):
            blas.clear(buffer)
        copy = bench.time("copy", lambda: blas.copy(*buffers), budget=0.3)
        arithmetic = bench.time("multiply-add", lambda: _multiply_add(small, 0.5), budget=0.3)
        return cls(copy.bytes / copy.seconds, arithmetic.flops / arithmetic.seconds)

    def share(self, result: Result) -> float | None:
        """The least time that the result's work could take, over the time that it took."""
        floor = max(result.bytes / self.bandwidth, result.single_flops / self.single_flops, result.host_seconds)
        return floor / result.seconds if floor and result.seconds > 0 else None
