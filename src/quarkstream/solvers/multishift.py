"""Conjugate gradients for many shifts of a positive map, in one Krylov space and in falling precision.

An error in the k-th product reaches the residual only in proportion to what the solution still lacks after k steps
(Simoncini and Szyld, SIAM J. Sci. Comput. 25, 454). So one Lanczos process goes from 64 bits to 32 and 16 as it
converges. The rounding that it leaves is white noise, which a few steps remove, with the shifts as columns.
"""

import time
from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.devices import Kernel
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F16, F32, F64, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.lattice.field import SomeField
from quarkstream.solvers.krylov.lanczos import SHIFTS_TOGETHER, Lanczos, ShiftedSolutions
from quarkstream.solvers.maps import LinearMap, positive
from quarkstream.solvers.memory import batch_width, require_memory
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.sources import first_solution, source_norms
from quarkstream.solvers.system import Columns, batch_of

_TASK = "multi-shift CG"
_ROUNDING = {F16: 1.5e-3, F32: 1.5e-7, F64: 0.0}  # of a product, relative
_SLACK = 100  # the first pass may leave this many times `tol` of rounding
_CLEANING = 0.03  # and a later pass this share of the residual that it starts from
_FIRST_REMAINING = 10  # before any step: |A| |solution| / |source|, for a source that is not made of low modes


def _steps(shifts: int) -> int:
    """Longer blocks spread the pass over the solutions more thinly, but need more memory and overshoot further."""
    return 16 if shifts > 2 else 8


def _process(A: LinearMap, precision: Type, columns: int, steps: int) -> Lanczos:
    size = (steps + 5) * precision.bytes * A.space.reals * columns
    return A.workspace(("lanczos", precision, columns, steps), size, lambda: Lanczos(A.bind(precision, columns), steps))


class _Pass(NamedTuple):
    """Arrays have axes [shift, column], or only the second."""

    shifts: np.ndarray
    norms: np.ndarray
    target: np.ndarray  # of the iterated residual
    rounding: np.ndarray  # how far the true residual may be from it

    def run(self, A: LinearMap, rhs: Field, limit: int) -> tuple[ShiftedSolutions, int]:
        """The solutions and the iterations."""
        ladder = sorted({F64, F32, A.lattice.device.arithmetic(A.fastest)}, key=lambda kind: kind.bytes)
        steps, iterations = _steps(len(self.shifts)), 0
        shifted = ShiftedSolutions(rhs, self.norms, self.shifts, self.target, steps)
        remaining, process = _FIRST_REMAINING * self.norms, None
        while shifted.unfinished.any() and iterations < limit:
            precision = next(kind for kind in ladder if (_ROUNDING[kind] * remaining <= self.rounding).all())
            if process is None:
                process = _process(A, precision, rhs.columns, steps)
                process.start(rhs, self.norms)
            else:
                last = process
                if precision.bytes < last.precision.bytes:
                    process = _process(A, precision, rhs.columns, steps)
                process.follow(last)
                del last
            iterations += steps
            if not shifted.add(process.advance(), process.basis):
                break
            remaining = (shifted.remaining * shifted.unfinished).max(0)
            with np.errstate(all="ignore"):
                done = np.log(shifted.residuals / self.norms) / np.log(self.target / self.norms)
            progress.report(_TASK, 0.99 * np.clip(np.min(done, initial=1, where=shifted.unfinished), 0, 1))
        return shifted, iterations


def _residual(x: Site, product: Any, out: Any, b: Any, solution: Any, shift: Any, total: Any) -> None:
    out[x] = residual = b[x] - product - solution[x] * shift
    total.accumulate(norm2(residual))


@Kernel
def _add(x: Site, solution: Columns, correction: Columns) -> None:
    solution[x] = solution[x] + correction[x]


class _Open(NamedTuple):
    """A shift that has not converged."""

    shift: int  # its index
    residual: Field
    norms: np.ndarray


class _Batch:
    """Some columns of the source, and of each shift's solution."""

    def __init__(
        self, A: LinearMap, source: Field, solutions: Sequence[Field], shifts: Sequence[float], columns: range
    ) -> None:
        self.A, self.solutions, self.shifts, self.first, self.width = A, solutions, shifts, columns.start, len(columns)
        self.source = A.space.restricted(batch_of(source, self.first, self.width))
        self.iterations = 0
        # A fixed number, as each width compiles its own kernels. More columns would save little link traffic.
        self._cleaned_together = 1 if len(shifts) == 1 else ceil(SHIFTS_TOGETHER / self.width)

    def _add(self, index: int, corrections: Field, first: int) -> None:
        solution = Columns(self.solutions[index], np.uint32(self.first))
        correction = Columns(corrections, np.uint32(first))
        _add(solution, correction, columns=self.width)

    def solve_together(self, norms: np.ndarray, tol: float, limit: int) -> None:
        order = np.argsort(self.shifts)
        target = np.tile(0.5 * tol * norms, (len(order), 1))
        first = _Pass(np.take(self.shifts, order)[:, None], norms, target, _SLACK * tol * norms)
        found, self.iterations = first.run(self.A, self.source, limit)
        for place, index in enumerate(order):
            self._add(index, *found.solution(place))

    def true_residual(self, index: int) -> _Open:
        exact, solution = self.A.bind(F64, self.width), batch_of(self.solutions[index], self.first, self.width)
        residual, total = exact.vector(), exact.scalars()
        exact.apply(solution, _residual, residual, self.source, solution, self.shifts[index], total)
        return _Open(index, residual, np.sqrt(total.get()))

    def clean(self, group: Sequence[_Open], target: np.ndarray, share: float, limit: int) -> None:
        """Each shift and column goes on in a Krylov space of its own."""
        rhs = Field.zeros(self.source.sites, self.source.element, F64, self._cleaned_together * self.width)
        padding = (0, rhs.columns - len(group) * self.width)
        for place, item in enumerate(group):
            blas.copy_columns(rhs, place * self.width, item.residual, 0, self.width)
        norms = np.pad(np.concatenate([item.norms for item in group]), padding)
        shifts = np.pad(np.repeat([self.shifts[item.shift] for item in group], self.width), padding)
        targets = np.maximum(np.pad(np.tile(target, len(group)), padding), 0.1 * share * norms)
        found, iterations = _Pass(shifts[None], norms, targets[None], share * norms).run(self.A, rhs, limit)
        self.iterations += iterations
        for place, item in enumerate(group):
            self._add(item.shift, found.solution(0)[0], place * self.width)

    def converge(self, norms: np.ndarray, tol: float, limit: int, report: SolveReport) -> None:
        pending, share = dict.fromkeys(range(len(self.shifts)), np.inf), _CLEANING
        scale = np.where(norms > 0, norms, 1)
        while pending:
            group: list[_Open] = []
            stalled = False
            for index, previous in list(pending.items()):
                item = self.true_residual(index)
                pending[index] = worst = float(np.max(item.norms / scale))
                report.history.append((self.iterations, worst))
                if worst <= tol:
                    report.residual = max(report.residual, pending.pop(index))
                elif self.iterations >= limit or not (worst < 0.8 * previous or (share and np.isfinite(worst))):
                    progress.report(_TASK, 1)
                    raise ConvergenceError(
                        f"multi-shift CG reached a residual of {worst:.2e}, not {tol:.2e}, "
                        f"for the shift {self.shifts[index]:g} in {self.iterations} iterations"
                    )
                elif len(group) < self._cleaned_together:
                    group.append(item)
                    stalled |= not worst < 0.5 * previous
                else:
                    pending[index] = previous
                    break
            if stalled:
                share = share * 1e-3 if share == _CLEANING else 0.0
            if group:
                self.clean(group, 0.8 * max(tol, 1e-17) * norms, share, limit - self.iterations)


def _check(shifts: Sequence[float], tol: float) -> list[float]:
    values = np.asarray(shifts)
    if (
        values.ndim != 1
        or not values.size
        or values.dtype.kind not in "iuf"
        or not all(0 <= v < np.inf for v in values)
    ):
        raise InputError(f"shifts must be a list of finite numbers, zero or more, not {shifts!r:.200}")
    if not 0 < real_number("tol", tol, 0, 1) < 1:
        raise InputError(f"tol must be between 0 and 1, not {tol!r}")
    return list(map(float, values))


def multishift_cg(
    D: LinearMap,
    source: SomeField,
    shifts: Sequence[float],
    tol: float = 1e-10,
    *,
    guess: Sequence[Field] | None = None,
    max_iterations: int = 100_000,
) -> list[SomeField]:
    """(A + shift)⁻¹ source for each shift, in double precision. A is D if that is positive, and otherwise D†D.

    It costs about as many products as the smallest shift alone. `tol` bounds the true relative residual of every
    shift and column, or this raises. With a `guess` for each shift they share no products, so it must be a good one.
    """
    started, A, report = time.perf_counter(), positive(D, "multishift_cg"), SolveReport("multishift cg")
    shifts, max_iterations = _check(shifts, tol), whole_number("max_iterations", max_iterations, 1, 2**63)
    if guess is not None and (not isinstance(guess, Sequence) or len(guess) != len(shifts)):
        raise InputError(f"the guess must be a list of {len(shifts)} fields, one for each shift")
    A.update()
    space, count = A.space, len(shifts)
    norms, vector = source_norms(space, source), F64.bytes * space.reals
    per_column = (2 * (count + SHIFTS_TOGETHER - 1) + 1.5 * (_steps(count) + 5) + 2) * vector
    least = count * source.columns * vector + A.pending_bytes() + per_column
    require_memory(A.lattice, least, f"CG with {count} shifts")
    solutions = [first_solution(space, source, norms, guess[index] if guess else None) for index in range(count)]
    width = batch_width(A.lattice, source.columns, A.pending_bytes(), per_column, space.group)
    for first in range(0, source.columns, width):
        columns = range(first, min(first + width, source.columns))
        batch = _Batch(A, source, solutions, shifts, columns)
        if guess is None:
            batch.solve_together(norms[columns], max(tol, 1e-17), max_iterations)
        batch.converge(norms[columns], tol, max_iterations, report)
        report.iterations = max(report.iterations, batch.iterations)
    progress.report(_TASK, 1)
    report.solve_seconds = time.perf_counter() - started
    A.report(report)
    return solutions
