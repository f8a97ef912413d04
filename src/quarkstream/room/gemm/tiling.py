"""Ways to cut a product into tiles, ranked by a closed-form estimate of their time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.dtypes import MX_BLOCK
from quarkstream.errors import InputError
from quarkstream.room.gemm.formats import Format, Product


class Grid(NamedTuple):
    """Teams of cores, each `rows` by `columns`, that divide the rows and columns of C between them."""

    rows: int
    columns: int
    teams_m: int = 1
    teams_n: int = 1


class Tiling(NamedTuple):
    """Each core computes `blocks_m` x `blocks_n` tiles of C, each `m` by `n`, in `steps` products of depth `k`."""

    grid: Grid
    m: int
    n: int
    k: int
    blocks_m: int
    blocks_n: int
    steps: int

    @property
    def blocks(self) -> int:
        return self.blocks_m * self.blocks_n

    def __str__(self) -> str:
        rows, columns, teams_m, teams_n = self.grid
        teams = f"{teams_m}x{teams_n} groups of " * (teams_m * teams_n > 1)
        return f"{self.m}x{self.n}x{self.k} on {teams}{rows}x{columns} cores"


def uses_summa(chip: Chip) -> bool:
    """Whether cores fetch tiles one each and pass them on by RMA, instead of multicasting them from main memory."""
    return chip.memory.per_group or not chip.mesh.any_multicast


def buffers(chip: Chip) -> int:
    """How many tiles of each factor a core can receive. SUMMA keeps one more, which it will pass on."""
    return 2 if uses_summa(chip) else 3


def _grids(chip: Chip) -> Iterator[Grid]:
    count = chip.cores.groups if uses_summa(chip) else chip.core_count
    for first in (factor for factor in range(1, count + 1) if count % factor == 0):
        split = first, count // first
        yield Grid(chip.cores.rows, chip.cores.columns, *split) if uses_summa(chip) else Grid(*split)


def _ceil(a: Any, b: Any) -> Any:
    return -(-a // b)


def _cuts(extent: int, granule: int, padding: int, multiples: np.ndarray) -> np.ndarray:
    """Rows of tile sizes and of how many cover `extent`, each size the least multiple of `padding` that does."""
    counts = np.array(sorted(set(_ceil(extent, granule * multiples).tolist())))
    return np.array([_ceil(extent, counts * padding) * padding, counts], float)


def _matmul_cycles(chip: Chip, family: str, m: Any, n: Any, k: Any) -> Any:
    if chip.tensor and (macs := chip.tensor.macs_per_cycle.get(family)):
        side = chip.tensor.side
        return _ceil(m, side) * _ceil(n, side) * _ceil(k, macs / side**2)
    lanes = chip.vector.flops_per_cycle[family] / 2
    return chip.vector.start_cycles + m * _ceil(n, lanes) * k / chip.vector.matmul_efficiency


def _estimate(chip: Chip, form: Format, grid: Grid, m: Any, n: Any, k: Any, blocks: Any, steps: Any) -> Any:
    """Cycles, or infinity where the tiles do not fit: the slowest of a pipeline's stages, and its two ends."""
    memory, summa, depth = chip.memory, uses_summa(chip), buffers(chip)
    converts = form.result != form.accumulator
    a, b, c, out = (
        m * k * form.bytes,
        k * n * form.bytes,
        m * n * form.accumulator.bits / 8,
        m * n * form.result.bits / 8,
    )
    room = chip.scratchpad.bytes - (chip.direct.cache_bytes if chip.direct else 0)
    fits = 3 * (a + b) + c + converts * out + 8 * max(64, chip.scratchpad.alignment) <= room

    teams = grid.teams_m * grid.teams_n
    read, write = (1 / (teams * chip.streaming_cycles(*moved, chip.cores.groups)) for moved in ((1, 0), (0, 1)))
    panels, engine = grid.rows * a + grid.columns * b, memory.line_bytes / chip.dma.line_cycles
    fetch = panels / read + (grid.rows + grid.columns) * memory.open_cycles
    latency = chip.dma.get_latency + (not memory.per_group) * chip.backbone.latency
    compute, store = _matmul_cycles(chip, form.element.family, m, n, k), grid.rows * grid.columns * out / write
    if summa:  # every core fetches before the first round, and the slowest broadcast holds up the next
        relay = np.maximum(panels / chip.per_cycle(chip.mesh.gigabytes_per_second), (a + b) / chip.mesh.bytes_per_cycle)
        trip = chip.mesh.latency + relay
        first = latency + np.minimum(steps, min(grid.rows, grid.columns)) * fetch + trip
        step = np.maximum(compute + 2 * chip.mesh.issue_cycles, (trip + compute) / depth)
    else:
        first = latency + np.maximum(fetch, np.maximum(a, b) / engine)
        step = np.maximum(compute, (first + compute) / depth)
    drain = chip.vector.start_cycles + c / chip.scratchpad.bytes_per_cycle if converts else store
    drain = drain + 2 * chip.cores.semaphore_cycles + (chip.tensor.latency if chip.tensor else 0)
    # The stores of a block all start together, and the fetches of the next one queue behind them.
    starved = np.maximum(0, store + first - depth * step) if converts and not summa else 0
    block = np.maximum(steps * step + drain + starved, steps * fetch + store)
    last = np.maximum(first + steps * step, latency + steps * fetch + compute) + converts * drain
    last = last + chip.dma.put_latency + np.maximum(store, out / engine)
    return np.where(fits, (blocks - 1) * block + last, np.inf)


def search(chip: Chip, product: Product, count: int = 1) -> list[tuple[float, Tiling]]:
    """The `count` tilings of least estimated cycles, with those cycles."""
    form, family = product.format, product.format.element.family
    tensor = chip.tensor if chip.tensor and family in chip.tensor.macs_per_cycle else None
    side = tensor.side if tensor else 8
    depth = max(MX_BLOCK, tensor.macs_per_cycle[family] // side**2) if tensor else 8
    depth = MX_BLOCK * _ceil(depth, MX_BLOCK) if form.element.bits < 16 else depth
    multiples, found = np.r_[1:33, 40, 48, 64, 96, 128], []
    k, steps = _cuts(product.k, depth, depth, 2 ** np.arange(10))[:, None, None, :]
    for grid in _grids(chip):
        # Four rows or columns keep the MX scales of a tile aligned.
        m, blocks_m = _cuts(_ceil(product.m, grid.rows * grid.teams_m), side, 4 if form.scaled else 1, multiples)
        n, blocks_n = _cuts(_ceil(product.n, grid.columns * grid.teams_n), side, 4, multiples)
        shapes = m[:, None, None], n[:, None], k, blocks_m[:, None, None], blocks_n[:, None], steps
        cycles = _estimate(chip, form, grid, *shapes[:3], shapes[3] * shapes[4], steps)
        for place in np.argsort(cycles, axis=None, kind="stable")[:count]:
            sizes = (int(np.broadcast_to(axis, cycles.shape).flat[place]) for axis in shapes)
            found.append((float(cycles.flat[place]), Tiling(grid, *sizes)))
    found = sorted(entry for entry in found if entry[0] < np.inf)
    if not found:
        raise InputError(f"a scratchpad of {chip.scratchpad.bytes:,} bytes cannot hold the smallest {form} tiles")
    return found[:count]
