"""Times measured on a real H200, beside those of the h200 roofline machine.

They are from `quarkstream bench dense-gemm dense-decode hop`, with torch 2.11 and CUDA 13.0, in microseconds.
"""

from dataclasses import replace
from typing import NamedTuple

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.room.gemm.timing import gemm
from quarkstream.room.lattice.scaling import scaling
from quarkstream.room.llm import serving
from quarkstream.room.models.model import QWEN25_7B

# BF16, by m, n and k. Only `steady_share`, which `gemm` does not use, comes from the three largest cubes.
GEMM = {
    (128, 128, 128): 2.25,
    (512, 512, 512): 3.76,
    (1024, 1024, 1024): 5.96,
    (2048, 2048, 2048): 24.43,
    (4096, 4096, 4096): 202.72,
    (8192, 8192, 8192): 1593.82,
    (16384, 16384, 16384): 12443.29,
    (1, 8192, 8192): 34.42,
    (16, 8192, 8192): 33.3,
    (64, 8192, 8192): 35.68,
    (128, 8192, 8192): 37.66,
    (256, 8192, 8192): 56.08,
    (512, 8192, 8192): 103.3,
    (2048, 8192, 8192): 401.41,
    (16, 4096, 4096): 12.82,
    (8, 32768, 16384): 241.89,
    (8192, 8192, 256): 65.6,
    (3000, 5000, 7000): 316.75,
}
# Qwen2.5-7B in BF16, by batch and context.
DECODE = {
    (1, 1024): 4862.28,
    (1, 16384): 5325.62,
    (8, 4096): 5506.41,
    (8, 16384): 6952.03,
    (32, 1024): 5591.8,
    (32, 8192): 8530.85,
    (128, 1024): 8527.34,
    (256, 512): 11269.31,
}
# One parity of the hop on 32^3 x 64 sites, for each column, by precision and columns.
HOP = {("fp16", 12): 45.4, ("fp32", 12): 85.9, ("fp64", 12): 197, ("fp32", 1): 143}


class Comparison(NamedTuple):
    """Microseconds. `at_peak` is the bare roofline of the published peaks."""

    work: str
    measured: float
    predicted: float
    at_peak: float

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1

    @property
    def error_at_peak(self) -> float:
        return self.at_peak / self.measured - 1


def h200_comparisons() -> dict[str, list[Comparison]]:
    h200 = load_machine("h200")
    machines = h200, replace(h200, table={key: value for key, value in h200.table.items() if key != "sustained"})
    products = [
        Comparison(f"{m} x {n} x {k}", time, *(1e6 * gemm(machine, m, n, k, "bf16").seconds for machine in machines))
        for (m, n, k), time in GEMM.items()
    ]
    served = [serving.deploy(machine, QWEN25_7B) for machine in machines]
    steps = [
        Comparison(
            f"batch {size[0]}, context {size[1]}", time, *(1e6 * serving.decode(on, *size).seconds for on in served)
        )
        for size, time in DECODE.items()
    ]

    def hop(machine: Machine, precision: str, columns: int) -> float:
        (point,) = scaling(machine, (32, 32, 32, 64), [1], "hop", precision=precision, columns=columns).points
        return 1e6 * point.seconds / columns

    hops = [
        Comparison(f"{size[0].upper()}, {size[1]} at once", time, *(hop(machine, *size) for machine in machines))
        for size, time in HOP.items()
    ]
    return {"gemm": products, "decode": steps, "hop": hops}
