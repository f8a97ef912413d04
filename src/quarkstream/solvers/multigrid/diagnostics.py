"""Where a multigrid cycle spends its time, and whether its coarse space is of any use."""

from collections.abc import Callable
from dataclasses import dataclass

from quarkstream.devices import Device, Scalars
from quarkstream.lattice import Field, blas
from quarkstream.solvers.attempts import polynomial_roots
from quarkstream.solvers.krylov.method import normalise
from quarkstream.solvers.multigrid.capability import Coarsenable
from quarkstream.solvers.multigrid.cycle import CoarseSolver, Cycle
from quarkstream.solvers.multigrid.vectors import FILTER_DEGREE, filter_low_modes
from quarkstream.solvers.operator import store


@dataclass
class Diagnosis:
    setup_seconds: dict[str, float]  # by level and stage
    cycle_seconds: dict[str, float]  # of one call of each; a level's solve includes those below it
    vector_residuals: list[float]  # |M v| / |v| of the near-null vectors of each level
    # What one coarse correction leaves of an error that the smoother cannot reduce. Near 1, it is useless.
    contraction: float


def _seconds(device: Device, work: Callable[[], object], repeats: int = 4) -> float:
    work()
    work()
    with device.stopwatch() as seconds:
        for _ in range(repeats):
            work()
    return seconds() / repeats


def _contraction(D: Coarsenable, cycle: Cycle, correction: Field, residual: Field) -> float:
    M = cycle.outer
    error, product, length2 = M.vector(), M.vector(), Scalars(M.device, M.columns)
    M.space.randomise(error, seed=5)
    filter_low_modes(M, error, [polynomial_roots(D.reduced, FILTER_DEGREE)], 4 * FILTER_DEGREE)
    M.apply(error, store, product)
    blas.norm2_into(product, length2)
    normalise(residual, product, length2)
    normalise(error, error, length2)
    for name, stage in cycle.stages(correction, residual).items():
        if name != "smooth":
            stage()
    return float(((error - correction).norm2().sum() / error.norm2().sum()) ** 0.5)


def diagnose(D: Coarsenable, cycle: Cycle, setup_seconds: dict[str, float], residuals: list[float]) -> Diagnosis:
    correction, residual = cycle.M.vector(), cycle.M.vector()
    contraction = _contraction(D, cycle, correction, residual)
    stages = {f"level 0: {name}": work for name, work in cycle.stages(correction, residual).items() if name != "coarse"}
    solver: CoarseSolver | None = cycle.coarse
    while solver:
        stages[f"level {len(stages) - 2}: solve"], solver = solver.solve, solver.next
    seconds = {name: _seconds(D.lattice.device, work) for name, work in stages.items()}
    return Diagnosis(setup_seconds, seconds, residuals, contraction)
