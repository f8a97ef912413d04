"""Several masses at once. On odd sites, (H†H + 4 m²) x = 2 m b - H b, and only the shift depends on the mass."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from quarkstream.arguments import LEAST_TOL, check_tol, real_number, whole_number
from quarkstream.devices import Kernel
from quarkstream.dirac.stencil import apply_hop
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import ODD, Field, blas
from quarkstream.lattice.field import SomeField
from quarkstream.solvers.deflation.shifts import solve_shifts
from quarkstream.solvers.memory import require_memory
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.sources import source_norms

if TYPE_CHECKING:
    from quarkstream.dirac.staggered.action import Staggered

_REACHABLE = 30 * LEAST_TOL


@Kernel
def _add(x: Site, guess: Any, part: Any, factor: Any) -> None:
    guess[x] = guess[x] + part[x] * factor


def solve_masses(
    D: Staggered, source: SomeField, masses: Sequence[float], tol: float = 1e-10, *, max_iterations: int = 100_000
) -> list[SomeField]:
    """`D.with_mass(mass=m).solve(source, tol)` for each mass, for little more than the cost of the lightest."""
    started, report = time.perf_counter(), SolveReport()
    if np.ndim(np.asarray(masses, object)) != 1 or not len(masses):
        raise InputError(f"masses must be a list of numbers, not {masses!r:.60}")
    masses, tol = [real_number("a mass", mass, 1e-12) for mass in masses], check_tol(tol)
    limit = whole_number("max_iterations", max_iterations, 1, 2**63)
    D.update()
    norms, K, odd = source_norms(D.space, source), D.hop_squared(), D.lattice.parity[ODD]
    vectors = 2 * len(masses) * source.columns + 8
    require_memory(
        D.lattice, vectors * F64.bytes * D.space.reals + D.pending_bytes(), f"a solve at {len(masses)} masses"
    )
    own, hopped = (K.space.vector(F64, source.columns) for _ in range(2))
    blas.copy(own, source)
    apply_hop(hopped, D.hopping(F64, source.columns), source, not D.is_adjoint, precision=F64)
    guesses = [Field.zeros(D.lattice, D.element, F64, source.columns) for _ in masses]
    for rhs, factors in (own, [2 * mass for mass in masses]), (hopped, [1.0] * len(masses)):
        if size := np.max(rhs.norm2() ** 0.5 / np.where(norms > 0, norms, 1)):
            tols = [
                np.clip(1.6 * mass * tol / (factor * size), _REACHABLE, 0.1) for mass, factor in zip(masses, factors)
            ]
            try:
                parts, found = solve_shifts(K, rhs, [4 * mass**2 for mass in masses], tols, limit)
            except ConvergenceError as error:  # the squared equation cannot reach the very least tolerances
                report.solver = "cg"
                report.notes.append(f"solved one mass at a time: {error}")
                break
            report.add(found)
            report.setup_seconds += found.setup_seconds
            for guess, factor in zip(guesses, factors):
                _add(guess, parts.pop(0), float(factor), over=odd)
    solutions, report.residual = [], 0.0
    for mass in masses:  # this finds the even sites, and holds each solution to all that `solve` promises
        other = D.with_mass(mass=mass)
        solutions.append(other.solve(source, tol, guess=guesses.pop(0), solver="cg", max_iterations=limit))
        report.residual = max(report.residual, other.last_solve.residual if other.last_solve else 0)
    report.solve_seconds = time.perf_counter() - started - report.setup_seconds
    D.report(report)
    return solutions
