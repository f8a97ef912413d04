"""The cycles of a product's program in closed form, for many tilings at once."""

from collections import Counter
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.room.gemm.formats import Product
from quarkstream.room.gemm.paths import Paths
from quarkstream.room.gemm.tiling import Grid, Tiling, buffers, home, pages, uses_summa

_EXPANSION_FLOPS = 4  # to unpack a weight and scale it


def ceiling(a: Any, b: Any) -> Any:
    return -(-a // b)


def _longest(*times: Any) -> Any:
    return reduce(np.maximum, times)


@lru_cache(maxsize=1024)
def _entering(grid: Grid, group_size: int) -> tuple[int, int]:
    """The most rows and columns of the grid that have a core in one group."""
    groups = np.arange(grid.rows * grid.columns).reshape(-1, group_size)
    return max(len(set(cores // grid.columns)) for cores in groups), min(grid.columns, group_size)


class Estimate:
    """The arguments after `grid` are those of a `Tiling`, as arrays that broadcast. Sizes are bytes of one tile."""

    def __init__(self, chip: Chip, product: Product, grid: Grid, *sizes: Any) -> None:
        self.chip, self.paths, self.grid, form = chip, Paths(chip), grid, product.format
        m, n, k, self.blocks_m, self.blocks_n, self.steps = sizes
        self.a, self.b = m * k * form.bytes, k * n * (product.weight_bytes or form.bytes)
        self.c, self.out = m * n * form.accumulator.bits / 8, m * n * form.result.bits / 8
        self.converts = form.result != form.accumulator
        self.a_pages, self.b_pages = pages(chip, form, m * k), pages(chip, form, k * n)
        family, vector, tensor = form.element.family, chip.vector, chip.tensor
        expanding = product.is_expanded * k * n * _EXPANSION_FLOPS / max(vector.flops_per_cycle.values())
        if tensor and (macs := tensor.macs_per_cycle.get(family)):
            multiplying = ceiling(m, tensor.side) * ceiling(n, tensor.side) * ceiling(k, macs / tensor.side**2)
            self.compute, self.result_latency = np.maximum(multiplying, expanding), tensor.latency
        else:
            multiplying = m * ceiling(n, vector.flops_per_cycle[family] / 2) * k / vector.matmul_efficiency
            self.compute, self.result_latency = vector.start_cycles + multiplying + expanding, 0
        room = chip.scratchpad.bytes - (chip.direct.cache_bytes if chip.direct else 0)
        held = 3 * (self.a + self.b) + self.c + self.converts * self.out + product.is_expanded * k * n * form.bytes
        self.fits = held + 8 * max(64, chip.scratchpad.alignment) <= room
        self.can_keep: Any = False
        if chip.shared and not uses_summa(chip):
            self.homed = max(Counter(home(chip, grid, row) for row in range(grid.rows)).values())
            panels = self.homed * self.steps * (self.a + chip.memory.line_bytes)
            self.can_keep = self.fits & (panels <= chip.shared.bytes) & (self.blocks_n > 1)

    def loads(self, kept: bool, fetching: bool) -> dict[str, Any]:
        """The cycles for which one step's tiles hold each part of the chip. `fetching` brings A from main memory."""
        chip, paths, a, b, (rows, columns, teams_m, teams_n) = self.chip, self.paths, self.a, self.b, self.grid
        sharing, panels = teams_m * teams_n / chip.memory_count, rows * a + columns * b
        fetched, opened = fetching * rows * a + columns * b, fetching * rows * self.a_pages + columns * self.b_pages
        engines = paths.routers * (1 if uses_summa(chip) else chip.cores.groups)
        loads = {
            "memory": sharing * (paths.memory(fetched, 0) + opened * chip.memory.open_cycles),
            "DMA engine": (panels + kept * fetching * rows * a) / engines / paths.engine,
            "scratchpad port": (a + b) / chip.scratchpad.bytes_per_cycle,
        }
        if uses_summa(chip):
            loads["mesh"] = panels / chip.per_cycle(chip.mesh.gigabytes_per_second)
            loads["RMA engine"] = (a + b) / chip.mesh.bytes_per_cycle
            crossing, entering = sharing * panels, panels
        else:
            is_row_in_one_group = chip.group_size % columns == 0
            crossing = fetched + (kept and not is_row_in_one_group) * rows * a
            rows_in_group, columns_in_group = _entering(self.grid, chip.group_size)
            entering = rows_in_group * a + columns_in_group * b
        loads["global network"], loads["cluster network"] = crossing / paths.backbone, entering / paths.cluster
        if kept and chip.shared:
            loads["shared SRAM"] = (1 + fetching) * self.homed * a / chip.shared.bytes_per_cycle
        return loads

    def stores(self) -> dict[str, Any]:
        """The same for the results of one block."""
        chip, paths, out = self.chip, self.paths, self.out
        merging = (out % chip.memory.line_bytes > 0) * chip.memory.merge_cycles
        return {
            "memory": (paths.memory(0, out) + merging) * chip.core_count / chip.memory_count,
            "global network": out * chip.core_count / paths.backbone,
            "cluster network": out * chip.group_size / paths.cluster,
            "DMA engine": out * chip.group_size / paths.routers / paths.engine,
        }

    def _block(self, kept: bool, fetching: bool) -> tuple[Any, Any]:
        """A block that another follows, and the last: the slowest of a pipeline's stages, and its two ends."""
        chip, paths, steps, compute, depth = self.chip, self.paths, self.steps, self.compute, buffers(self.chip)
        loads, stores, semaphores = self.loads(kept, fetching), self.stores(), 2 * chip.cores.semaphore_cycles
        fetch, store, lone = _longest(*loads.values()), _longest(*stores.values()), np.maximum(self.a, self.b)
        handover, latency, (rows, columns, *_) = semaphores + self.result_latency, paths.get_latency, self.grid
        if uses_summa(chip):  # every core fetches before the first round, and the slowest broadcast holds up the next
            trip = paths.copy_latency + _longest(loads["mesh"], loads["RMA engine"], loads["scratchpad port"])
            first = latency + np.minimum(steps, min(rows, columns)) * np.maximum(loads["memory"], loads["DMA engine"])
            first = first + trip
            issuing = 2 * (chip.mesh.issue_cycles + chip.dma.issue_cycles)
            step = _longest(
                compute + issuing / 2,
                (trip + issuing + compute + handover) / depth,
                (latency + trip + semaphores + lone / paths.engine) / max(1, min(rows, columns) - 1),
            )
        else:
            staging = chip.shared.latency if kept and chip.shared else 0
            first = np.maximum(latency, staging) + np.maximum(fetch, lone / paths.engine)
            issuing = chip.dma.issue_cycles * (1 / rows + (1 + kept * fetching) / columns)
            step = _longest(compute, issuing, (first + compute + handover) / depth)
        rounding = chip.vector.start_cycles + self.c / chip.scratchpad.bytes_per_cycle
        drain = (rounding if self.converts else store + paths.put_latency) + handover
        # The stores of a block all start together, and the fetches of the next one queue behind them.
        starved = np.maximum(0, store + first - depth * step) if self.converts and not uses_summa(chip) else 0
        stores["cluster network"] = 0  # it carries results the other way
        busiest = _longest(*(steps * load + stores.get(name, 0) for name, load in loads.items()))
        block = _longest(steps * step + drain + starved, busiest, store + paths.put_latency + drain * self.converts)
        last = np.maximum(first + (steps - 1) * step, latency + steps * fetch) + compute + handover
        return block, last + self.converts * rounding + paths.put_latency + store

    def cycles(self, kept: bool) -> Any:
        """Infinity where the tiles do not fit."""
        block, last = self._block(kept, True)
        if not kept:
            return np.where(self.fits, (self.blocks_m * self.blocks_n - 1) * block + last, np.inf)
        later, last = self._block(kept, False)
        return np.where(self.can_keep, self.blocks_m * (block + (self.blocks_n - 1) * later) - later + last, np.inf)


def limits(chip: Chip, product: Product, tiling: Tiling) -> dict[str, float]:
    """The cycles for which each part of the chip is busy in the whole product."""
    estimate = Estimate(chip, product, *tiling[:-1])
    fetching = tiling.blocks_m if tiling.kept else tiling.blocks
    first, later, stores = estimate.loads(tiling.kept, True), estimate.loads(tiling.kept, False), estimate.stores()
    return {"compute": float(tiling.blocks * tiling.steps * estimate.compute)} | {
        name: float(
            tiling.steps * (fetching * first[name] + (tiling.blocks - fetching) * later[name])
            + tiling.blocks * stores.get(name, 0)
        )
        for name in first
    }
