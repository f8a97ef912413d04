"""Kernels on a simulated chip, in closed form. Each holds the engines and networks that its program would."""

from functools import lru_cache
from math import ceil, sqrt
from typing import NamedTuple

from quarkstream.dataflow.machine import Machine
from quarkstream.devices.simulated.search import room_for_a_buffer
from quarkstream.room.cost.kernels import SOFTMAX_FLOPS, Attention, Costs, Routed, Stencil, Time, largest
from quarkstream.room.cost.storage import Storage
from quarkstream.room.gemm.estimates import limits
from quarkstream.room.gemm.formats import Product
from quarkstream.room.gemm.paths import Paths
from quarkstream.room.gemm.search import search

_TRANSFERS = 3  # that fill and empty a buffer of a stream
_PIECES = 0.4  # transfers for each site of a stencil, whose faces are not contiguous
_DEALT = 3  # blocks for each group, which even out a box that the groups cannot divide


class _Faces(NamedTuple):
    """What a stencil moves beyond a stream."""

    passed: float = 0  # bytes, from core to core
    crossing: float = 0  # bytes, on the busiest link between groups
    pieces: float = 0  # transfers of each kind
    blocks: int = 0  # that each group takes in turn


_NO_FACES = _Faces()


class ChipCosts(Costs):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.chip = chip = machine.chip
        self.paths, vector, cycles = Paths(chip), chip.vector, chip.core_count * chip.hertz
        self.vector_flops = {key: x * vector.kernel_efficiency * cycles for key, x in vector.flops_per_cycle.items()}
        self.read, self.write = (chip.hertz / max(self.paths.stream(*one).values()) for one in ((1, 0), (0, 1)))
        self.start = (chip.cores.launch_cycles + self.paths.get_latency + self.paths.put_latency) / chip.hertz
        self.product = lru_cache(maxsize=2**14)(self.product)  # type: ignore[method-assign]

    def _pipeline(self, compute: dict[str, float], read: float, written: float, more: _Faces = _NO_FACES) -> Time:
        """Two buffers take turns. The busiest part sets the pace, unless the round trip of a buffer does."""
        chip, paths, cores = self.chip, self.paths, self.chip.core_count
        least_steps = max(more.blocks, ceil((read + written + more.passed) / cores / room_for_a_buffer(chip)))
        moving, passing = paths.stream(read, written), paths.between_cores(more.passed)
        pieces = more.pieces + _TRANSFERS * least_steps * cores
        moving["memory"] += pieces * chip.memory.open_cycles / chip.memory_count
        moving["ring"] = chip.backbone.ring * more.crossing / chip.per_cycle(chip.backbone.gigabytes_per_second)
        issuing = pieces / cores * chip.dma.issue_cycles
        passing["issuing"] = issuing + more.pieces / cores * chip.mesh.issue_cycles
        working = {name: seconds * chip.hertz for name, seconds in compute.items()}
        working["scratchpad port"] = (read + written) / cores / chip.scratchpad.bytes_per_cycle
        each = 3 * chip.cores.semaphore_cycles + chip.vector.start_cycles + bool(more.passed) * paths.copy_latency
        trip = max(1, paths.get_latency + paths.put_latency + each)
        stages = [max(stage.values()) for stage in (moving, passing, working)]
        busiest, others = max(stages), sum(stages) - max(stages)

        # The others show as the pipeline fills and drains. More steps shorten that, until their round trips show.
        half = (busiest - others + trip) / (2 * trip)
        steps = max(1, least_steps, half + sqrt(half**2 + 2 * others / trip))
        cycles = each + max(busiest + others / steps, (sum(stages) + (steps - 1) * trip) / 2)
        parts = moving | passing | working | {"latency": self.start * chip.hertz + each + (least_steps - 1) * trip / 2}
        return Time(self.start + cycles / chip.hertz, largest(parts))

    def _vector_seconds(self, flops: float, dtype: str) -> float:
        return flops and flops / self.vector_flops.get(dtype, min(self.vector_flops.values()))

    def kernel(self, flops: float, dtype: str, read: float, written: float) -> Time:
        return self._pipeline({"compute": self._vector_seconds(flops, dtype)}, read, written)

    def stencil(self, work: Stencil) -> Time:
        """A group's scratchpads hold one block at a time, whose faces are read again. A core holds a tile of it."""
        chip, sites, groups = self.chip, work.sites, self.chip.cores.groups
        # Of the eight neighbours of a site, about half are shared with other sites of the same core.
        fitting = room_for_a_buffer(chip) / (work.read + work.written + 5 * work.neighbours)
        tile = min(fitting, sites / chip.core_count / (_DEALT if work.longest % groups else 1))
        block_faces, tile_faces = (min(7, 8 / max(1, held) ** (1 / 4)) for held in (2 * tile * chip.group_size, tile))
        passed = (tile_faces - block_faces) * work.neighbours * sites
        # Groups hold slabs, whose faces the nested order of the sites makes about twice as large as a slice.
        crossing = (groups > 1) * 2 * sites / max(work.longest, groups) * work.neighbours
        faces = _Faces(passed, crossing, _PIECES * sites, round(sites / chip.core_count / tile))
        read, compute = work.read + block_faces * work.neighbours, self._vector_seconds(sites * work.flops, work.dtype)
        return self._pipeline({"compute": compute}, sites * read, sites * work.written, faces)

    def product(self, product: Product) -> Time:
        ((cycles, tiling),) = search(self.chip, product)
        cycles += self.chip.cores.launch_cycles
        return Time(cycles / self.chip.hertz, largest(limits(self.chip, product, tiling) | {"latency": cycles / 2}))

    def attention(self, work: Attention) -> Time:
        """The scores come from the tensor unit, if there is one, and the vector unit takes their softmax."""
        chip, scores = self.chip, work.groups * work.queries * work.keys
        softmax, peak = self._vector_seconds(SOFTMAX_FLOPS * scores, "fp32"), self.machine.peak(work.dtype)
        if chip.tensor and work.dtype in chip.tensor.macs_per_cycle:
            padding = ceil(work.queries / chip.tensor.side) * chip.tensor.side / work.queries
            compute = {"compute": 2 * scores * padding * work.width / peak, "vector unit": softmax}
        else:
            compute = {"compute": 2 * scores * work.width / peak / chip.vector.matmul_efficiency + softmax}
        # The keys are read again for each lot of queries that a group's scratchpads hold with their FP32 results.
        lots = ceil(work.queries * 3 * work.width / (chip.group_size * room_for_a_buffer(chip)))
        return self._pipeline(compute, lots * work.cache_bytes + work.query_bytes / 2, work.query_bytes / 2)

    def experts(self, work: Routed, weights: Storage) -> Time:
        """The active experts' matrices lie side by side, as one product."""
        rows, copies = ceil(work.visits / work.active), ceil(work.active)
        times = [self.product(self.times_weights(rows, copies * n, k, weights)) for n, k in work.matrices]
        times.append(self.kernel(SOFTMAX_FLOPS * work.visits * work.width, "fp32", work.moved, work.moved))
        return Time(sum(time.seconds for time in times), max(times).bound)
