"""Finds the tilings of a product with the least estimated time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.dtypes import MX_BLOCK
from quarkstream.errors import InputError
from quarkstream.room.gemm.estimates import Estimate, ceiling
from quarkstream.room.gemm.formats import Product
from quarkstream.room.gemm.tiling import Grid, Tiling, uses_summa

_MULTIPLES = np.r_[1:17, 18:33:2, 40, 48, 64, 96, 128]


def _grids(chip: Chip) -> Iterator[Grid]:
    count = chip.cores.groups if uses_summa(chip) else chip.core_count
    for first in (factor for factor in range(1, count + 1) if count % factor == 0):
        split = first, count // first
        yield Grid(chip.cores.rows, chip.cores.columns, *split) if uses_summa(chip) else Grid(*split)


def _cuts(extent: int, granule: int, padding: int, multiples: np.ndarray) -> np.ndarray:
    """Rows of tile sizes and of how many cover `extent`, each size the least multiple of `padding` that does."""
    counts = np.array(sorted(set(ceiling(extent, granule * multiples).tolist())))
    return np.array([ceiling(extent, counts * padding) * padding, counts], float)


def search(chip: Chip, product: Product, count: int = 1) -> list[tuple[float, Tiling]]:
    """The `count` tilings of least estimated cycles, with those cycles."""
    form, family = product.format, product.format.element.family
    tensor = chip.tensor if chip.tensor and family in chip.tensor.macs_per_cycle else None
    side = tensor.side if tensor else 8
    depth = max(MX_BLOCK, tensor.macs_per_cycle[family] // side**2) if tensor else 8
    depth = MX_BLOCK * ceiling(depth, MX_BLOCK) if form.element.bits < 16 else depth
    k, steps = _cuts(product.k, depth, depth, 2 ** np.arange(10))[:, None, None, :]
    found = []
    for grid in _grids(chip):
        # Four rows or columns keep the MX scales of a tile aligned.
        m, blocks_m = _cuts(ceiling(product.m, grid.rows * grid.teams_m), side, 4 if form.scaled else 1, _MULTIPLES)
        n, blocks_n = _cuts(ceiling(product.n, grid.columns * grid.teams_n), side, 4, _MULTIPLES)
        shapes = m[:, None, None], n[:, None], k, blocks_m[:, None, None], blocks_n[:, None], steps
        estimate = Estimate(chip, product, grid, *shapes)
        for kept in (False, True)[: 1 + bool(np.any(estimate.can_keep))]:
            cycles = estimate.cycles(kept)
            for place in np.argsort(cycles, axis=None, kind="stable")[:count] if count > 1 else [cycles.argmin()]:
                found.append((float(cycles.flat[place]), not kept, grid, shapes, cycles.shape, place))
    found = sorted((entry for entry in found if entry[0] < np.inf), key=lambda entry: entry[:2])[:count]
    if not found:
        raise InputError(f"a scratchpad of {chip.scratchpad.bytes:,} bytes cannot hold the smallest {form} tiles")
    tilings = []
    for time, is_fetched_again, grid, shapes, shape, place in found:
        sizes: list[Any] = [int(np.broadcast_to(axis, shape).flat[place]) for axis in shapes]
        tilings.append((time, Tiling(grid, *sizes)._replace(kept=not is_fetched_again)))
    return tilings
