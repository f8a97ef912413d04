"""Many shifts of one positive map: the heavy ones in one Krylov space, and the light ones deflated, side by side."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.devices import Scalars
from quarkstream.errors import ConvergenceError
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.solvers.deflation.modes import LowModes
from quarkstream.solvers.deflation.plan import Plan
from quarkstream.solvers.krylov.flexible_cg import PolynomialCG
from quarkstream.solvers.maps import LinearMap, Shifted
from quarkstream.solvers.memory import batch_width
from quarkstream.solvers.multishift import multishift_cg
from quarkstream.solvers.operator import AdjointInput, Finish, Operator
from quarkstream.solvers.refinement import Refinement
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.system import PlainSystem

_DEFLATES = 4  # shifts up to this many times the end of the low modes are solved with them
_LIGHT = 0.02  # of the largest eigenvalue. Shifts up to here hardly change the polynomial that suits a map.


def _add_shift(x: Site, product: Any, v: Any, shifts: Any, finish: Finish, *arguments: Any) -> None:
    finish(x, product + v[x] * shifts[x], *arguments)


class _WithShifts(Operator):
    """K plus a number for each column."""

    def __init__(self, K: Operator, shifts: np.ndarray) -> None:
        super().__init__(K.space, K.precision, K.columns)
        self._K, self._shifts = K, Scalars(K.device, K.columns).set(shifts)

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._K.apply(v, _add_shift, v, self._shifts, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        self.apply(v.vector, finish, *arguments)


def _side_by_side(
    K: LinearMap, source: Field, shifts: np.ndarray, tol: float, modes: LowModes, limit: int, report: SolveReport
) -> list[Field]:
    """Each shift and column of the source is a column of one batch."""
    solutions, pairs = [source.like(F64) for _ in shifts], list(np.ndindex(len(shifts), source.columns))
    size = (4 * F64.bytes + PolynomialCG.vectors * F32.bytes) * K.space.reals
    width = batch_width(K.lattice, len(pairs), K.pending_bytes(), size)
    for first in range(0, len(pairs), width):
        some = pairs[first : first + width]
        b, x = K.space.vector(F64, len(some)), Field.zeros(source.sites, source.element, F64, len(some))
        for place, (_, column) in enumerate(some):
            blas.copy_columns(b, place, source, column, 1)
        own = shifts[[index for index, _ in some]]
        polynomial = Plan(Shifted(K, own.min(), 1), len(some), tol).polynomial(modes)
        system = PlainSystem(_WithShifts(K.bind(F64, len(some)), own), b, x, 0)
        refinement = Refinement(system, b.norm2() ** 0.5, tol, False, limit, report)
        if reason := refinement.run(PolynomialCG(K, own, 1, len(some), polynomial, modes)):
            raise ConvergenceError(f"deflated CG did not reach a residual of {tol:g}: {reason}")
        report.iterations = max(report.iterations, refinement.iterations)
        for place, (index, column) in enumerate(some):
            blas.copy_columns(solutions[index], column, x, place, 1)
    return solutions


def solve_shifts(
    K: LinearMap, source: Field, shifts: Sequence[float], tols: Sequence[float], limit: int
) -> tuple[list[Field], SolveReport]:
    """(K + shift)⁻¹ source for each shift, each at least to its tolerance."""
    started, report, found = time.perf_counter(), SolveReport("multishift cg"), dict[int, Field]()
    plan = Plan(Shifted(K, min(shifts), 1), source.columns, min(tols))
    if count := plan.deflate():
        report.notes.append(f"found {count} low modes")
        report.setup_seconds = time.perf_counter() - started
    if modes := plan.modes:
        most = min(_DEFLATES * plan.polynomial(modes).lower, _LIGHT * plan.polynomial(modes).upper)
        light = [index for index, shift in enumerate(shifts) if shift <= max(most, min(shifts))]
        tol, report.solver = min(np.take(tols, light)), "deflated cg"
        found |= zip(light, _side_by_side(K, source, np.take(shifts, light), tol, modes, limit, report))
    if heavy := [index for index in range(len(shifts)) if index not in found]:
        tol = min(np.take(tols, heavy))
        found |= zip(heavy, multishift_cg(K, source, np.take(shifts, heavy).tolist(), tol, max_iterations=limit))
        report.add(K.last_solve or SolveReport())
    return [found[index] for index in range(len(shifts))], report
