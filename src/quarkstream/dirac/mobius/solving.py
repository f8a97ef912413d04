"""Four-dimensional solves. Only one batch of five-dimensional vectors exists at a time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from quarkstream.arguments import SOLVERS, check_tol, whole_number
from quarkstream.dirac.balanced import multiply
from quarkstream.dirac.mobius.fifth import FifthMatrix
from quarkstream.kernel.algebra import GAMMA5
from quarkstream.kernel.ir import F64
from quarkstream.lattice import Field, blas
from quarkstream.lattice.field import SomeField
from quarkstream.solvers import driver
from quarkstream.solvers.memory import batch_width, require_memory
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.sources import first_solution, source_norms
from quarkstream.solvers.strategy import Strategy

if TYPE_CHECKING:
    from quarkstream.dirac.mobius.action import Mobius

Observer = Callable[[range, Field], None]  # of some columns of the source, and their five-dimensional solution phi
_CLOSEST_GUESS = 1e-13


def _extended(D: Mobius, source: Field, guess: Field, vectors: range, tol: float, options: dict[str, Any]) -> Field:
    """The phi that belongs to a guess q. It solves D(1) psi = (1 - c Dw) chi for the source eta + (1 - mass) q."""
    heavy, combined = D.remember("regulator", lambda: D.with_mass(mass=1)), source.like(F64)
    blas.combine(combined, [(1, source), (1 - D.mass, guess)])
    phi = driver.solve(heavy, D.lifted(combined, vectors), max(0.03 * tol, _CLOSEST_GUESS), **options)
    multiply(phi, FifthMatrix.of(phi.device, D.to_phi @ heavy.to_psi, F64))
    return phi


def solve(
    D: Mobius,
    source: SomeField,
    tol: float = 1e-10,
    *,
    solver: str = "auto",
    guess: Field | None = None,
    every_slice: bool = True,
    max_iterations: int = 100_000,
    batch: int | None = None,
    observer: Observer | None = None,
) -> SomeField:
    """The physical quark field for a four-dimensional source, in double precision.

    `tol` bounds the true relative residual of the five-dimensional system for every column, or this raises. The other
    options are those of every action's `solve`. A `guess` is four-dimensional too, and takes a solve at mass 1.
    `observer(columns, phi)` is shown the five-dimensional solution for each range of the source's columns.
    """
    options: dict[str, Any] = {"solver": solver, "every_slice": every_slice, "max_iterations": max_iterations}
    started, tol, report = time.perf_counter(), check_tol(tol), SolveReport()
    most = None if batch is None else whole_number("batch", batch, 1)
    D.update()
    space = D.space._replace(group=1)
    norms = source_norms(space, source)
    if D.is_adjoint:
        return _solve_adjoint(D, source, tol, guess, batch=batch, **options)
    strategy = Strategy(D, solver if solver in SOLVERS else "auto", tol)
    column_bytes = strategy.column_bytes() + (2 if guess is None else 3) * F64.bytes * space.reals
    result_bytes = F64.bytes * source.columns * space.reals
    require_memory(D.lattice, result_bytes + strategy.fixed_bytes() + D.ls * column_bytes, "the solve")
    quark, first = first_solution(space, source, norms, guess), 0
    while first < source.columns:
        left = min(source.columns - first, most or source.columns)
        width = batch_width(D.lattice, left * D.ls, D.pending_bytes(), column_bytes, D.ls)
        vectors, first = range(first, first + width // D.ls), first + width // D.ls
        start = None if guess is None else _extended(D, source, quark, vectors, tol, options)
        phi = driver.solve(D, D.lifted(source, vectors), tol, guess=start, **options)
        D.project(quark, vectors, phi)
        if observer:
            observer(vectors, phi)
        del start, phi
        assert D.last_solve
        report.add(D.last_solve)
    report.solve_seconds = time.perf_counter() - started
    D.report(report)
    return quark


def _solve_adjoint(D: Mobius, source: SomeField, tol: float, guess: Field | None, **options: Any) -> SomeField:
    """The propagator's adjoint is gamma5 times that for the conjugate b and c, times gamma5."""
    twin = D.remember("conjugate", lambda: D.adjoint.replace(b=np.conj(D.b), c=np.conj(D.c)))
    if guess is not None:
        D.space._replace(group=1).check(guess, "the guess")
    found = solve(twin, GAMMA5 @ source, tol, guess=None if guess is None else GAMMA5 @ guess, **options)
    assert twin.last_solve
    D.report(twin.last_solve)
    return GAMMA5 @ found  # type: ignore[no-any-return]
