"""What traffic costs each part of a chip, in cycles, when all cores take part. The simulator books the same parts."""

from math import ceil, inf
from typing import Any

from quarkstream.dataflow.chip import Chip


class Paths:
    """Rates are bytes a cycle. Sizes may be arrays."""

    def __init__(self, chip: Chip) -> None:
        self.chip, cores, memory, mesh = chip, chip.cores, chip.memory, chip.mesh
        self.routers = ceil(cores.rows / cores.router_side) * ceil(cores.columns / cores.router_side)  # of a group
        self.engine = memory.line_bytes / chip.dma.line_cycles
        self.cluster = chip.per_cycle(chip.cluster_network.gigabytes_per_second) if chip.cluster_network else inf
        self.backbone = inf if memory.per_group else chip.per_cycle(chip.backbone.gigabytes_per_second)
        crossing = (not memory.per_group) * chip.backbone.latency
        self.get_latency = chip.dma.get_latency + chip.dma.get_spread + crossing
        self.put_latency = chip.dma.put_latency + crossing
        hops = ceil(max(cores.rows, cores.columns) / cores.router_side) - 1
        self.copy_latency = mesh.latency + hops * mesh.hop_cycles + mesh.reply_cycles

    def memory(self, read: Any, written: Any) -> Any:
        """Of one main memory."""
        chip = self.chip
        lines = read * chip.line_cycles(True) + written * chip.line_cycles(False, chip.core_count)
        return lines / chip.memory.line_bytes

    def stream(self, read: float, written: float) -> dict[str, float]:
        """For bytes of the whole chip, between main memory and the scratchpads."""
        chip, groups = self.chip, self.chip.cores.groups
        return {
            "memory": self.memory(read, written) / chip.memory_count,
            "global network": (read + written) / self.backbone,
            "cluster network": max(read, written) / groups / self.cluster,
            "DMA engine": (read + written) / groups / self.routers / self.engine,
        }

    def between_cores(self, size: float) -> dict[str, float]:
        chip, each = self.chip, size / self.chip.cores.groups
        return {
            "mesh": each / chip.per_cycle(chip.mesh.gigabytes_per_second),
            "RMA engine": each / self.routers / chip.mesh.bytes_per_cycle,
        }
