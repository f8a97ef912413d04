"""Chooses the shape of a kernel's blocks and tiles."""

from collections.abc import Sequence

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.devices.simulated.blocks import Domain, Shape
from quarkstream.devices.simulated.operands import TiledKernel
from quarkstream.devices.simulated.schedule import GET, PULL, PUT, Schedule

_STACK_SHARE = 1 / 32  # of a scratchpad, left for the kernel's spilled registers


def room_for_a_buffer(chip: Chip) -> int:
    return int((chip.scratchpad.bytes * (1 - _STACK_SHARE) - (chip.direct.cache_bytes if chip.direct else 0)) // 2)


def vector_slots(kernel: TiledKernel, chip: Chip, sites: int) -> float:
    """The flops that the vector unit could do in the time of a tile. Its lanes run over sites and columns."""
    lanes, items = chip.vector.flops_per_cycle[kernel.dtype] / 2, sites * kernel.trace.columns
    filled = items / (-(-items // lanes) * lanes)
    return 2 * kernel.instructions * sites / filled / chip.vector.kernel_efficiency


def ranked_shapes(kernel: TiledKernel, domain: Domain, held: Sequence[range], chip: Chip) -> list[Shape]:
    """The shapes whose first block fits the scratchpads, fastest first by the cycles that this block suggests."""
    room, estimates = room_for_a_buffer(chip), {}
    site_bytes = [each.site_bytes for each in kernel.operands] + [each.site_bytes for each in kernel.gathers]
    largest = room // sum(site_bytes)
    for shape in domain.shapes(largest, bool(kernel.trace.displacements)):
        corners = domain.corners(shape)
        sample = Schedule(kernel, domain, held, shape, domain.blocks(shape, [corners[0][:1]]))
        if sample.buffer_bytes <= room:
            estimates[shape] = _estimate(sample, len(corners[0]), sum(map(len, corners)), chip)
    return sorted(estimates, key=estimates.__getitem__)


def _estimate(sample: Schedule, steps: int, blocks: int, chip: Chip) -> float:
    """The busiest part sets the pace, and the others show once, while the pipeline fills and drains."""
    memory, mesh, (gets, pulls, puts) = chip.memory, chip.mesh, sample.counts.T
    fullness = sample.domain.sites.count / (blocks * sample.size.sum())  # the lattice's edges cut some blocks
    read, written, groups = sample.traffic(GET), sample.traffic(PUT), sample.domain.groups
    opening = gets.sum() * memory.open_cycles / min(chip.memory_count, groups)
    moving = (chip.streaming_cycles(read, written, groups) + opening) * groups * fullness
    engines = np.ceil(len(sample.size) / chip.cores.router_side**2)
    moving = max(moving, (read + written) / memory.line_bytes / engines * chip.dma.line_cycles)
    issuing = (gets + puts).max() * chip.dma.issue_cycles + chip.dma.get_latency
    pulling = max(pulls.max() * mesh.issue_cycles, sample.traffic(PULL) / engines / mesh.bytes_per_cycle)
    computing = vector_slots(sample.kernel, chip, sample.size.max()) / chip.vector.flops_per_cycle[sample.kernel.dtype]
    stages = [moving, issuing, pulling, computing]
    pace = max(*stages, sum(stages) / 2)  # a buffer passes through all stages before it is filled again
    if chip.cores.one_queue:
        pace = max(pace, issuing + pulling + computing)
    return float((steps - 1) * pace + sum(stages))
