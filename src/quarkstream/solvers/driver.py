"""Solves a linear system: checks the input, and splits the columns into batches that fit."""

import time
from functools import partial

from quarkstream import progress
from quarkstream.arguments import SOLVERS, check_tol, require_type, whole_number
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F64
from quarkstream.lattice import Field
from quarkstream.lattice.field import SomeField
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.memory import batch_width, require_memory
from quarkstream.solvers.multigrid.setup import Multigrid
from quarkstream.solvers.refinement import Refinement
from quarkstream.solvers.sources import first_solution, source_norms
from quarkstream.solvers.strategy import Strategy


def solve(
    A: LinearMap,
    source: SomeField,
    tol: float = 1e-10,
    *,
    solver: str | Multigrid = "auto",
    guess: Field | None = None,
    every_slice: bool = True,
    max_iterations: int = 100_000,
    batch: int | None = None,
) -> SomeField:
    """A⁻¹ source in double precision. `tol` bounds the true relative residual of every column, or this raises.

    `solver` is a name or a `Multigrid`. A good `guess` saves iterations, and is not changed. `every_slice` also holds
    each time slice's residual to its own solution. `batch` is the most columns to solve together; by default, as many
    as fit. `last_solve` reports on the solve.
    """
    started = time.perf_counter()
    require_type(A, LinearMap, "a solve")
    tol, max_iterations = check_tol(tol), whole_number("max_iterations", max_iterations, 1, 2**63)
    batch = None if batch is None else whole_number("batch", batch, 1)
    if not isinstance(solver, Multigrid) and solver not in SOLVERS:
        raise InputError(f"unknown solver {solver!r}: choose {', '.join(SOLVERS)}")
    A.update()
    norms = source_norms(A.space, source)
    strategy = Strategy(A, solver, tol, source.columns)
    lattice, report = A.lattice, strategy.report
    least = F64.bytes * source.columns * A.space.reals + strategy.fixed_bytes() + strategy.column_bytes()
    require_memory(lattice, least, "the solve")
    solution = first_solution(A.space, source, norms, guess)
    solution.from_open_field = A.space.is_masked
    first = columns = 0
    while first < source.columns:
        left = source.columns - first
        # A width is kept until the method changes, as each has its own kernels and workspace.
        columns = min(columns, left) or batch_width(
            lattice, min(left, batch or left), strategy.fixed_bytes(), strategy.column_bytes(), A.space.group
        )
        make_system = partial(A.system, source, solution, first, columns)
        strategy.rehearse(make_system, columns)
        refinement = Refinement(make_system(), norms[first : first + columns], tol, every_slice, max_iterations, report)
        if strategy.finish(refinement, -(-left // columns)):
            report.iterations = max(report.iterations, refinement.iterations)
            report.residual = max(report.residual, refinement.residual)
            first += columns
        else:
            columns = 0
    progress.report("solving", 1)
    report.solve_seconds = time.perf_counter() - started - report.setup_seconds
    A.report(report)
    return solution


def cg(
    A: LinearMap,
    source: SomeField,
    tol: float = 1e-10,
    *,
    guess: Field | None = None,
    max_iterations: int = 100_000,
    batch: int | None = None,
) -> SomeField:
    """A⁻¹ source by conjugate gradients: on A itself if it is positive, and otherwise on its normal equations.

    The options are those of `D.solve`, and `A.last_solve` reports on it.
    """
    return solve(A, source, tol, solver="cg", guess=guess, max_iterations=max_iterations, batch=batch)


def bicgstab(
    A: LinearMap,
    source: SomeField,
    tol: float = 1e-10,
    *,
    guess: Field | None = None,
    max_iterations: int = 100_000,
    batch: int | None = None,
) -> SomeField:
    """A⁻¹ source by BiCGStab with a polynomial preconditioner, which needs no adjoint. Otherwise it is like `cg`."""
    return solve(A, source, tol, solver="bicgstab", guess=guess, max_iterations=max_iterations, batch=batch)
