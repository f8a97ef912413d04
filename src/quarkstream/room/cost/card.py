"""Kernels on a machine of which only the roofline is known, such as a GPU."""

from dataclasses import dataclass
from math import ceil, inf, log2
from typing import Annotated

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.parameters import Cycles, Share, read_section
from quarkstream.errors import InputError
from quarkstream.room.cost.kernels import Attention, Costs, Routed, Stencil, Time, largest
from quarkstream.room.cost.storage import Storage
from quarkstream.room.gemm.formats import Product

_HOPPER = 9.0  # TensorRT-LLM splits a sequence's latent attention only from this compute capability on
_BLOCK = 128  # the queries of one thread block, and the keys that it takes before the work is split
_UNCHECKED = (0.8, 2.0)


@dataclass(frozen=True)
class Slowdown:
    """Factors on the time of each kind of kernel."""

    products: float = 1
    expanded: float = 1  # products and experts whose weights are expanded
    attention: float = 1
    latent: float = 1  # attention to a latent cache
    experts: float = 1
    streams: float = 1
    stencils: float = 1


@dataclass(frozen=True)
class Errors:
    """The low and high end of measured over predicted time."""

    products: tuple[float, ...] = _UNCHECKED
    expanded: tuple[float, ...] = _UNCHECKED
    attention: tuple[float, ...] = _UNCHECKED
    latent: tuple[float, ...] = _UNCHECKED
    experts: tuple[float, ...] = _UNCHECKED
    streams: tuple[float, ...] = _UNCHECKED
    stencils: tuple[float, ...] = _UNCHECKED
    collectives: tuple[float, ...] = _UNCHECKED


@dataclass(frozen=True)
class Sustained:
    """The defaults give the bare roofline. docs/machine-room.md explains each key."""

    share_of_peak: Share = 1
    steady_share: Share = 1
    share_of_bandwidth: Share = 1
    gigabytes_per_second: float | None = None
    kernel_microseconds: Cycles = 0
    kernel_cycles: Cycles = 0
    overlap: Annotated[float, 1, 100] | None = None
    tile_rows: int = 1
    product_share_of_bandwidth: Share | None = None
    quantise_cycles: Cycles = 0
    quantise_passes: Cycles = 0
    expanded_share_of_peak: Share | None = None
    expanded_cycles: Cycles = 0
    depth_cycles: Cycles = 0
    attention_share_of_peak: Share | None = None
    attention_cycles: Cycles = 0
    block_cycles: Cycles = 0
    split_cycles: Cycles = 0
    query_passes: Cycles = 1
    experts_share_of_peak: Share | None = None
    experts_cycles: Cycles = 0
    hidden_cycles: Cycles = 0
    sorting_cycles: Cycles = 0
    token_passes: Cycles = 0
    expanded_experts_cycles: Cycles = 0
    expanded_token_passes: Cycles = 0
    slowdown: Slowdown = Slowdown()


class CardCosts(Costs):
    def __init__(self, machine: Machine, is_steady: bool = False) -> None:
        super().__init__(machine)
        self.given = given = read_section(Sustained, machine.table.get("sustained", {}), machine.file, "sustained")
        self.pace = given.steady_share if is_steady else 1
        clock = machine.roofline.clock_ghz
        if not clock and any(value for key, value in vars(given).items() if key.endswith("_cycles")):
            raise InputError(f"{machine.file}: times in cycles need roofline.clock_ghz")
        self.cycle = 1e-9 / (clock or inf)
        self.vector_flops = {dtype: machine.peak(dtype) * given.share_of_peak for dtype in machine.roofline.teraflops}
        # A measured bandwidth stands in for the share, but cannot pass the peak.
        measured = 1e9 * (given.gigabytes_per_second or 0)
        self.read = self.write = min(machine.bandwidth, measured) or machine.bandwidth * given.share_of_bandwidth
        self.start = given.kernel_microseconds * 1e-6 + given.kernel_cycles * self.cycle

    def _padded(self, rows: float) -> float:
        return ceil(rows / self.given.tile_rows) * self.given.tile_rows

    def _together(self, compute: float, memory: float) -> float:
        """Near the roofline's ridge, neither hides all of the other."""
        longer, power = max(compute, memory), self.given.overlap
        return longer * (1 + (min(compute, memory) / longer) ** power) ** (1 / power) if power and longer else longer

    def _time(self, slowdown: float, seconds: float, compute: float, memory: float, latency: float) -> Time:
        return Time(slowdown * (latency + seconds), largest({"compute": compute, "memory": memory, "latency": latency}))

    def _vector(self, slowdown: float, flops: float, dtype: str, size: float) -> Time:
        compute, memory = flops and flops / self.vector_flops[dtype], size / self.read
        return self._time(slowdown, max(compute, memory), compute, memory, self.start)

    def kernel(self, flops: float, dtype: str, read: float, written: float) -> Time:
        return self._vector(self.given.slowdown.streams, flops, dtype, read + written)

    def stencil(self, work: Stencil) -> Time:
        """The caches are taken to hold the neighbours."""
        size = work.sites * (work.read + work.written)
        return self._vector(self.given.slowdown.stencils, work.sites * work.flops, work.dtype, size)

    def _factors(self, product: Product, share: float) -> tuple[float, float, float]:
        """Seconds of arithmetic, of rounding the first factor from 16 bits, and of further latency."""
        given, (m, n, k, form, _) = self.given, product
        rows, rounding, cycles = self._padded(m), 0.0, 0.0
        if product.is_expanded:
            # Such kernels swap the factors, so that few rows are not padded to a whole tile.
            rows, share, cycles = self._padded(4 * m) / 4, given.expanded_share_of_peak or share, given.expanded_cycles
        elif form.bytes < 2:
            rounding, cycles = given.quantise_passes * 2 * m * k / self.read, given.quantise_cycles
        return 2 * rows * n * k / form.peak(self.machine) / self.pace / share, rounding, cycles * self.cycle

    def product(self, product: Product) -> Time:
        given = self.given
        compute, rounding, latency = self._factors(product, given.share_of_peak)
        memory = product.bytes / min(self.read, self.machine.bandwidth * (given.product_share_of_bandwidth or 1))
        walk = product.is_expanded * product.k * given.depth_cycles * self.cycle  # such kernels do not split a sum
        seconds = self._together(self._together(compute, memory), walk) + rounding
        slowdown = given.slowdown.expanded if product.is_expanded else given.slowdown.products
        return self._time(slowdown, seconds, compute, memory + rounding, self.start + latency)

    def attention(self, work: Attention) -> Time:
        given = self.given
        rate = self.pace * self.machine.peak(work.dtype) * (given.attention_share_of_peak or given.share_of_peak)
        compute = 2 * work.groups * self._padded(work.queries) * work.keys * work.width / rate
        cache, queries = work.cache_bytes / self.read, given.query_passes * work.query_bytes / self.read
        waves = work.groups * ceil(work.queries / _BLOCK) / self.machine.roofline.multiprocessors
        cycles = given.attention_cycles + waves * given.block_cycles
        cycles += given.split_cycles * log2(max(1, work.keys / _BLOCK))
        seconds = max(compute, cache) + queries
        if work.is_latent and (self.machine.roofline.compute_capability or _HOPPER) < _HOPPER:
            # There each tile of heads walks its whole sequence on one multiprocessor, and waits for its loads.
            tiles = work.groups * self._padded(work.queries) / given.tile_rows / self.machine.roofline.multiprocessors
            compute *= ceil(tiles) / tiles
            seconds = compute + cache + queries
        slowdown = given.slowdown.latent if work.is_latent else given.slowdown.attention
        return self._time(slowdown, seconds, compute, cache + queries, self.start + cycles * self.cycle)

    def experts(self, work: Routed, weights: Storage) -> Time:
        given, rows = self.given, work.visits / work.active
        products = [self.times_weights(ceil(rows), *shape, weights) for shape in work.matrices]
        share, is_expanded = given.experts_share_of_peak or given.share_of_peak, products[0].is_expanded
        compute = work.active * sum(self._factors(each, share)[0] for each in products)
        memory = work.active * sum(each.bytes for each in products) / self.read
        passes = given.token_passes * work.visits + is_expanded * given.expanded_token_passes * work.tokens
        moving = passes * 2 * work.hidden / self.read
        sorting = given.sorting_cycles * work.total * work.tokens / self.machine.roofline.multiprocessors
        cycles = given.experts_cycles + work.hidden * given.hidden_cycles + sorting
        latency = 3 * self.start + (cycles + is_expanded * given.expanded_experts_cycles) * self.cycle
        slowdown = given.slowdown.expanded if is_expanded else given.slowdown.experts
        return self._time(slowdown, self._together(compute, memory) + moving, compute, memory + moving, latency)
