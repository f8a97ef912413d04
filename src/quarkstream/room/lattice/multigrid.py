"""One multigrid iteration: the levels that the real solver would plan for a cut, and what its real cycle launches."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import InputError
from quarkstream.kernel.ir import F16, F32, Type
from quarkstream.kernel.storage import SPINOR
from quarkstream.lattice.split import Split
from quarkstream.room.lattice.launches import PRECISIONS, Blocks, Recorder, Workload, describe_launch, unfilled_operator
from quarkstream.room.lattice.placement import Cut
from quarkstream.solvers.krylov.fgmres import FlexibleGmres
from quarkstream.solvers.multigrid.cycle import Cycle, Level
from quarkstream.solvers.multigrid.fine import Blocking, FineTransfer
from quarkstream.solvers.multigrid.grid import DIRECTIONS, Grid
from quarkstream.solvers.multigrid.plan import DENSE_LIMIT, Coarsening, plan_levels, restart_length, setup_bytes
from quarkstream.solvers.multigrid.vectors import FILTER_DEGREE

_SPINOR_ROWS = SPINOR.components // 2
_ROOT = 1 + 1j  # a run-time number: its value does not change the kernels


class _Step(NamedTuple):
    """What the launches depend on, of a `Coarsening`."""

    vectors: int
    smoothing: int
    iterations: int


class _Product:
    """Stands for block matrices, and counts their products."""

    def __init__(self, device: Recorder, counts: Counter[Blocks], blocks: Blocks) -> None:
        self._device, self._counts, self._blocks = device, counts, blocks

    def multiply(self, out: Any, x: Any, addend: Any = None) -> None:
        blocks = self._blocks._replace(read=self._blocks.read + (addend is not None) * self._blocks.written)
        self._device.submit(lambda: self._counts.update([blocks]))


class _FineTransfer(FineTransfer):
    """The real kernels that sort sites into blocks, around products that are only counted."""

    def __init__(self, grid: Grid, restrictor: Any, prolongator: Any) -> None:
        nowhere = np.zeros(grid.lattice.local_shape, np.uint32)
        self._odd, self._restrictor, self._prolongator = Blocking(grid, nowhere, nowhere, 4), restrictor, prolongator
        self._odd.has_gaps = True  # so it takes a workspace of its own


@cache
def _record(steps: Sequence[_Step], inverted: int, restart: int, precision: str, columns: int) -> Workload:
    """`inverted` is the number of unknowns of a coarsest level that is inverted exactly, or zero."""
    device, counts = Recorder(PRECISIONS[precision]), Counter[Blocks]()
    D = unfilled_operator(device, columns)
    held, grids = device.allocated, [Grid(D.lattice, D.lattice.dims, 2 * step.vectors) for step in steps]

    def product(level: int, coverage: float, entries: int, read: int, written: int, **more: int) -> Any:
        return _Product(device, counts, Blocks(level, coverage, entries, read, written, precision, columns, **more))

    def transfers(level: int, rows: int, entries: int) -> tuple[Any, Any]:
        return product(level, 1 / 2, entries, rows, 0), product(level, 1 / 2, entries, 0, rows)

    levels, hops = [], len(DIRECTIONS)
    for level, (step, grid) in enumerate(zip(steps, grids), 1):
        rows, is_last = grid.rows, level == len(steps)
        operator: Any = SimpleNamespace(
            grid=grid,
            site_inverse=product(level, 1, rows**2, rows, rows),
            hop_to=[product(level, 1 / 2, hops * rows**2, hops * rows, rows, halo=rows)] * 2,
            schur_inverse=product(level, 1 / 2, rows * inverted, 0, rows, gathered=inverted)
            if is_last and inverted
            else None,
        )
        down = (None, None) if is_last else transfers(level, rows, rows * grids[level].rows)
        degree = FILTER_DEGREE if is_last else steps[level].smoothing
        levels.append(Level(operator, step.iterations, [_ROOT] * degree, *down))
    transfer = _FineTransfer(grids[0], *transfers(0, _SPINOR_ROWS, _SPINOR_ROWS * steps[0].vectors))
    cycle = Cycle(D, transfer, levels, [_ROOT] * steps[0].smoothing, columns)
    method = FlexibleGmres(cycle.outer, cycle, restart, device.fastest)
    device.ran.clear()
    method.start()
    for _ in range(restart):
        method.advance()
    method.finish()
    level_of = {grid.vector(columns).sites: level for level, grid in enumerate(grids, 1)}
    launches = (
        describe_launch(trace, count / restart, sites, D.lattice.volume)._replace(level=level_of.get(sites, 0))
        for (trace, sites), count in device.ran.items()
    )
    products = tuple((blocks, count / restart) for blocks, count in counts.items())
    return Workload(tuple(launches), held / D.lattice.volume, products)


def _lattice(cut: Cut, precision: Type, is_card: bool) -> Any:
    """What the solver's planning asks of a lattice."""
    extents = tuple((extent,) * parts for extent, parts in zip(cut.box, cut.grid))
    return SimpleNamespace(
        split=Split(extents, tuple(cut.faces)),
        volume=cut.volume * prod(cut.grid),
        local_volume=cut.volume,
        ranks=SimpleNamespace(rank=0, size=prod(cut.grid)),
        device=SimpleNamespace(is_gpu=is_card, fastest=precision, arithmetic=lambda _: precision),
    )


def record_multigrid(cut: Cut, precision: str, columns: int, is_card: bool) -> Workload:
    """The mean iteration of one run of the outer GMRES. `precision` is that of the smoother and the coarse matrices."""
    if PRECISIONS.get(precision) not in (F16, F32):
        raise InputError(f"the precision of multigrid must be fp16 or fp32, not {precision!r}")
    lattice = _lattice(cut, PRECISIONS[precision], is_card)
    try:
        plan: list[Coarsening] = plan_levels(lattice)
    except InputError:
        raise InputError(f"{prod(cut.grid):,} chips leave boxes of {cut.volume} sites, too few to coarsen") from None
    steps = tuple(_Step(step.vectors, step.smoothing, step.iterations) for step in plan)
    inverted = plan[-1].unknowns * (plan[-1].unknowns <= DENSE_LIMIT)
    recorded = _record(steps, inverted, restart_length(lattice), precision, columns)
    space = SimpleNamespace(lattice=lattice, reals=SPINOR.components * cut.volume // 2)
    action: Any = SimpleNamespace(lattice=lattice, pending_bytes=lambda: 0, reduced=SimpleNamespace(space=space))
    per_site = recorded.bytes_per_site + setup_bytes(action, plan, columns) / cut.volume
    return recorded._replace(bytes_per_site=per_site, boxes=tuple(step.dims for step in plan))
