"""Chooses the levels of a multigrid hierarchy."""

from collections.abc import Sequence
from math import prod
from operator import floordiv
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F16
from quarkstream.lattice import Lattice
from quarkstream.lattice.split import Split
from quarkstream.solvers.memory import fits
from quarkstream.solvers.multigrid.capability import Coarsenable
from quarkstream.solvers.space import Space

MAX_LEVELS = 4
_LARGEST_COARSE_BLOCK = 128  # sites; beyond it, one more level converges faster
DENSE_LIMIT = 8192  # the most unknowns, on odd sites, of a coarsest level that is inverted exactly
_FEWEST_VECTORS = 16
_GOOD_BATCH = 6  # columns; narrower batches lose more time than fewer vectors do
_MEMORY_MATTERS = 2**20  # sites on a rank
PerLevel = int | Sequence[int] | None


class Coarsening(NamedTuple):
    """One step down the hierarchy."""

    dims: tuple[int, ...]  # of this rank's part of the coarser level; always even
    volume: int  # its sites on all ranks
    vectors: int  # near-null vectors; the coarser level has twice as many unknowns on a site
    setup_iterations: int  # products that turn noise into those vectors
    smoothing: int  # the degree of the finer level's smoother
    iterations: int  # of GMRES on the coarser level, unless that is inverted exactly

    @property
    def unknowns(self) -> int:
        return self.volume * self.vectors

    @property
    def refresh_iterations(self) -> int:
        """Products that adapt the vectors to slightly changed links."""
        return max(self.setup_iterations // 6, 1)


def restart_length(lattice: Lattice) -> int:
    """Of the outer GMRES, whose vectors are most of a solve's memory. One fewer seldom costs an iteration."""
    return 5 if lattice.volume >= _MEMORY_MATTERS * lattice.ranks.size else 6


def solve_column_bytes(space: Space) -> float:
    """What a multigrid solve needs for each column: GMRES's basis and directions, and the vectors around them."""
    lattice = space.lattice
    return space.reals * (10 + 2 * restart_length(lattice) * lattice.device.fastest.bytes)


def setup_bytes(D: Coarsenable, plan: Sequence[Coarsening], columns: int = 0) -> float:
    """The most that the set-up, and then a solve of so many columns, need at once beyond what D holds now."""
    lattice, real = D.lattice, D.lattice.device.fastest.bytes
    basis = 24 * plan[0].vectors * lattice.local_volume
    # Five matrices a site in single precision, and nine more that are packed for products.
    coarse = sum(prod(step.dims) * (2 * step.vectors) ** 2 * 8 * 14 for step in plan)
    kept = 1.7 * real * basis + coarse  # the even half of the basis, and the odd as prolongator and restrictor
    dense = 40 * plan[-1].unknowns ** 2 if plan[-1].unknowns <= DENSE_LIMIT else 0
    projecting = (2.4 * real + lattice.device.arithmetic(F16).bytes) * basis + coarse / 2
    return D.pending_bytes() + max(projecting, kept + max(dense, coarse, columns * solve_column_bytes(D.reduced.space)))


def within_memory(D: Coarsenable, plan: list[Coarsening]) -> list[Coarsening]:
    """The plan, with fewer vectors on the lattice if it would not fit, or would leave room only for narrow batches."""
    if fits(D.lattice, setup_bytes(D, plan, _GOOD_BATCH)):
        return plan
    return [plan[0]._replace(vectors=_FEWEST_VECTORS), *plan[1:]]


def _coarser(split: Split, block: Sequence[float]) -> Split:
    """For each rank's box, even extents whose blocks come closest to `block`."""
    along = zip(split.extents, block)
    return split._replace(extents=tuple(tuple(max(2 * int(n / b / 2 + 0.49), 2) for n in box) for box, b in along))


def _per_level(name: str, value: Any, defaults: list[int], most: int) -> list[int]:
    if value is None:
        return defaults
    values = [value] * len(defaults) if np.ndim(value) == 0 else list(value)
    if len(values) != len(defaults):
        raise InputError(f"{name} needs one number, or one for each of the {len(defaults)} coarse levels")
    return [whole_number(name, number, 1, most) for number in values]


def _automatic_dims(lattice: Lattice, levels: int | None, limit: float) -> list[Split]:
    """Blocks of 4, then of 2, until few enough sites are left. The last step is as large as it must be."""
    found = [_coarser(lattice.split, (4,) * 4)]
    least = 16 * lattice.ranks.size  # two slices in each direction
    while len(found) + 1 < (levels or MAX_LEVELS) and found[-1].volume > (least if levels else max(limit, least)):
        is_last = len(found) + 2 == (levels or MAX_LEVELS)
        # One step to a level that can be inverted beats two, as long as its blocks stay small.
        block = [2.0] * 4
        for mu in (3, 2, 1, 0) * (12 if is_last else 2):
            if _coarser(found[-1], block).volume > limit:
                block[mu] += 1
        volume = _coarser(found[-1], block).volume
        fits = volume <= limit and (is_last or found[-1].volume <= _LARGEST_COARSE_BLOCK * volume)
        found.append(_coarser(found[-1], block if fits else (2,) * 4))
    return found


def plan_levels(
    lattice: Lattice,
    levels: int | None = None,
    blocks: Sequence[Sequence[int]] | None = None,
    vectors: PerLevel = None,
    setup_iterations: PerLevel = None,
    smoothing: PerLevel = None,
    iterations: PerLevel = None,
) -> list[Coarsening]:
    if levels is not None and (levels not in range(2, MAX_LEVELS + 1) or (blocks and len(blocks) != levels - 1)):
        raise InputError(f"levels must be 2 to {MAX_LEVELS}, and one more than the number of blocks, not {levels}")
    on_gpu = lattice.device.is_gpu
    if blocks is None:
        splits = _automatic_dims(lattice, levels, min(max(lattice.volume // 2**14, 32), 128 if on_gpu else 64))
    else:
        if not 0 < len(blocks) < MAX_LEVELS or not all(np.shape(b) == (4,) and min(b) >= 1 for b in blocks):
            raise InputError(
                f"blocks must be a list of one to {MAX_LEVELS - 1} sets of four positive extents, not {blocks}"
            )
        splits = []
        for block in blocks:
            splits.append(_coarser(splits[-1] if splits else lattice.split, block))
    count = len(splits)
    counts = _per_level("vectors", vectors, [24] * count, 1024)
    if any(wanted % 8 for wanted in counts):
        raise InputError(f"vectors must be multiples of 8, not {vectors}")
    finer, rows = lattice.split, 6
    for split, wanted in zip(splits, counts):
        smallest = prod(min(map(floordiv, *pair)) for pair in zip(finer.extents, split.extents)) * rows
        if smallest < wanted:
            raise InputError(f"multigrid cannot fit {wanted} vectors on blocks of {smallest} unknowns of {lattice}")
        finer, rows = split, wanted
    # A wider lattice has room for lower modes, which take more products to find.
    products = 16 * min(max(round(lattice.volume**0.25 / 6), 3), 6)
    settings = (
        _per_level(
            "setup_iterations",
            setup_iterations,
            ([products, products, 48] if on_gpu else [products, 32, 32])[:count],
            100_000,
        ),
        _per_level("smoothing", smoothing, ([6, 6, 4] if on_gpu else [8, 4, 4])[:count], 128),
        _per_level("iterations", iterations, [2] * count, 32),
    )
    rank = lattice.ranks.rank
    return [Coarsening(split.box(rank)[1], split.volume, *rest) for split, *rest in zip(splits, counts, *settings)]
