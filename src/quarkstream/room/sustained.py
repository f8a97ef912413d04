"""What a whole chip keeps up in a well-written kernel, and what it costs to run."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.parameters import Cycles, Share


@dataclass(frozen=True)
class _SustainedSection:
    share_of_peak: Share = 1
    gigabytes_per_second: float | None = None
    kernel_microseconds: Cycles = 0


@dataclass(frozen=True)
class Rates:
    """A roofline with a fixed cost for each kernel. Rates are per second."""

    flops: dict[str, float]  # of matrix products, by type
    vector_flops: dict[str, float]
    read: float
    write: float
    start: float  # seconds from the end of one kernel until the next one's data flow

    def kernel(
        self, flops: float, dtype: str, read: float, written: float = 0, vector: bool = False
    ) -> tuple[float, str]:
        """A kernel's seconds, and what takes most of them."""
        compute = flops and flops / (self.vector_flops if vector else self.flops)[dtype]
        parts = {"compute": compute, "memory": read / self.read + written / self.write, "latency": self.start}
        return self.start + max(compute, parts["memory"]), max(parts, key=parts.__getitem__)


@lru_cache(maxsize=16)
def sustained(machine: Machine) -> Rates:
    """From the parts of a simulated chip, or from the [sustained] section of a roofline machine."""
    peaks = {dtype: machine.peak(dtype) for dtype in machine.roofline.teraflops}
    if (chip := machine.parts) is None:
        given = machine.section("sustained", _SustainedSection) if "sustained" in machine.table else _SustainedSection()
        rates = {dtype: peak * given.share_of_peak for dtype, peak in peaks.items()}
        bandwidth = 1e9 * (given.gigabytes_per_second or machine.roofline.gigabytes_per_second)
        return Rates(rates, rates, bandwidth, bandwidth, given.kernel_microseconds * 1e-6)
    memory, vector, cycles = chip.memory, chip.vector, chip.core_count * chip.hertz
    on_tensor = chip.tensor.macs_per_cycle if chip.tensor else {}
    rates = {dtype: peak * (1 if dtype in on_tensor else vector.matmul_efficiency) for dtype, peak in peaks.items()}
    latency = chip.dma.get_latency + chip.dma.put_latency + 2 * (not memory.per_group) * chip.backbone.latency
    return Rates(
        rates,
        {dtype: rate * vector.kernel_efficiency * cycles for dtype, rate in vector.flops_per_cycle.items()},
        chip.hertz / chip.streaming_cycles(1, 0, chip.cores.groups),
        chip.hertz / chip.streaming_cycles(0, 1, chip.cores.groups),
        (chip.cores.launch_cycles + latency) / chip.hertz,
    )


def activation_type(machine: Machine) -> str:
    """BF16 where the machine has it, else its nearest type."""
    have = machine.roofline.teraflops
    return next((dtype for dtype in ("bf16", "fp16", "fp32") if dtype in have), next(iter(have), "bf16"))


@dataclass(frozen=True)
class _CostSection:
    watts: float | None = None
    price_per_hour: float | None = None
    currency: str = ""


def running_cost(machine: Machine, chips: int, seconds: float) -> dict[str, Any]:
    """Power, energy and price of `chips` for `seconds`. What the machine file does not give is None."""
    cost = machine.section("cost", _CostSection) if "cost" in machine.table else _CostSection()
    watts, price = cost.watts and cost.watts * chips, cost.price_per_hour and cost.price_per_hour * chips
    return {
        "watts": watts,
        "joules": watts and watts * seconds,
        "price": price and price * seconds / 3600,
        "currency": cost.currency or None,
    }
