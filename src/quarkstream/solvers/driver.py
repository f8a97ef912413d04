"""Solves the Dirac equation: checks the input, and splits the columns into batches that fit."""

import time
from functools import partial

from quarkstream import progress
from quarkstream.arguments import SOLVERS, check_tol, whole_number
from quarkstream.dirac.wilson import QuarkField, WilsonClover
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F64
from quarkstream.lattice import blas
from quarkstream.solvers.memory import batch_width, require_memory
from quarkstream.solvers.multigrid.hierarchy import Multigrid
from quarkstream.solvers.refinement import Refinement
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.sources import source_norms
from quarkstream.solvers.strategy import Strategy
from quarkstream.solvers.system import System


def solve(
    D: WilsonClover,
    source: QuarkField,
    tol: float,
    *,
    solver: str | Multigrid,
    every_slice: bool,
    max_iterations: int,
    batch: int | None,
) -> tuple[QuarkField, SolveReport]:
    """The work of `WilsonClover.solve`."""
    started = time.perf_counter()
    tol, max_iterations = check_tol(tol), whole_number("max_iterations", max_iterations, 1, 2**63)
    batch = None if batch is None else whole_number("batch", batch, 1)
    if not isinstance(solver, Multigrid) and solver not in SOLVERS:
        raise InputError(f"unknown solver {solver!r}: choose {', '.join(SOLVERS)}")
    D.check(source)
    if source.sites.parity is not None:
        raise InputError("a source must cover both parities")
    norms = source_norms(source)
    strategy = Strategy(D, solver, tol)
    lattice, report = D.lattice, strategy.report
    least = 192 * source.columns * lattice.local_volume + strategy.fixed_bytes() + strategy.column_bytes()
    require_memory(lattice, least, "the solve")
    solution = source.like(F64)
    blas.clear(solution)
    first = columns = 0
    while first < source.columns:
        left = source.columns - first
        # A width is kept until the method changes, as each has its own kernels and workspace.
        columns = min(columns, left) or batch_width(
            lattice, min(left, batch or left), strategy.fixed_bytes(), strategy.column_bytes()
        )
        make_system = partial(System, source=source, solution=solution, first=first, columns=columns)
        strategy.rehearse(make_system, columns)
        system = make_system(D)
        refinement = Refinement(system, norms[first : first + columns], tol, every_slice, max_iterations, report)
        if strategy.finish(refinement, -(-left // columns)):
            report.iterations = max(report.iterations, refinement.iterations)
            report.residual = max(report.residual, refinement.residual)
            first += columns
        else:
            columns = 0
    progress.report("solving", 1)
    report.solve_seconds = time.perf_counter() - started - report.setup_seconds
    return solution, report
