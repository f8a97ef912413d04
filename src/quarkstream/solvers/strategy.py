"""The methods that a solve tries, in order, and the move from BiCGStab to multigrid."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from quarkstream.errors import ConvergenceError, InputError
from quarkstream.solvers.attempts import early_rate, krylov_attempts, planned_attempts
from quarkstream.solvers.choice import Forecast
from quarkstream.solvers.deflation.plan import Plan
from quarkstream.solvers.krylov.method import Method
from quarkstream.solvers.maps import LinearMap, Shifted
from quarkstream.solvers.memory import fits, require_memory
from quarkstream.solvers.multigrid.capability import Coarsenable, coarsenable
from quarkstream.solvers.multigrid.plan import solve_column_bytes
from quarkstream.solvers.multigrid.setup import Multigrid
from quarkstream.solvers.refinement import Refinement, Watcher
from quarkstream.solvers.rehearsal import launch_everything, rehearse
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.system import System

_SWITCH = "multigrid is expected to be faster"
_STALE = "the links have moved away from its set-up"
_WINDOW = 18  # iterations, over which multigrid is judged


def _too_slow(trail: list[float], products_per_step: int) -> str | None:
    return "it converges slowly" if len(trail) > _WINDOW and trail[-1] > 0.03 * trail[-1 - _WINDOW] else None


@dataclass
class _Learnt:
    """What `auto` has found out about a map."""

    multigrid_pays: bool | None = None
    credit: float = 0.0  # what multigrid would have saved so far


class Strategy:
    """The methods to try on each batch, in order."""

    def __init__(self, A: LinearMap, solver: str | Multigrid, tol: float, columns: int = 1) -> None:
        self.A, self.solver, self.tol, self.report = A, solver, tol, SolveReport()
        self.multigrid = solver if isinstance(solver, Multigrid) else None
        self.krylov = krylov_attempts(A.reduced, "auto" if self.multigrid else str(solver))
        self._learnt = A.memo.get("auto", _Learnt) if A.coarsenable else _Learnt(False)
        if solver == "multigrid" or (solver == "auto" and self._learnt.multigrid_pays):
            self._set_up()
        if solver in ("auto", "cg") and (shifted := A.reduced.shifted):
            self._plan(shifted, columns)

    def _plan(self, M: Shifted, columns: int) -> None:
        require_memory(self.A.lattice, self.fixed_bytes() + 3 * self.column_bytes(), "the solve")
        started, plan = time.perf_counter(), Plan(M, columns, self.tol)
        if self.solver == "auto" and (count := plan.deflate()):
            self.report.notes.append(f"found {count} low modes")
            self.report.setup_seconds += time.perf_counter() - started
        self.krylov[:0] = planned_attempts(plan, deflates=self.solver == "auto")

    @property
    def D(self) -> Coarsenable:
        return coarsenable(self.A)

    def fixed_bytes(self) -> float:
        """What a solve has yet to allocate for any number of columns, less what it can reuse."""
        return self.A.pending_bytes() - (self.multigrid.scratch_bytes() if self.multigrid else 0)

    def column_bytes(self) -> float:
        if self.multigrid:
            return solve_column_bytes(self.A.reduced.space)
        # Without a reduced map, the true residual has vectors of its own.
        return self.krylov[0].column_bytes + (self.A.reduced is self.A) * 32 * self.A.space.reals

    def rehearse(self, make_system: Callable[[], System], columns: int) -> None:
        """Have the kernels of a Krylov solve compiled, with those that prepare the map."""
        first = self.krylov[0]
        if not self.multigrid:
            key = (type(self.A), first.description, columns)
            rehearse(self.A.lattice, key, lambda: launch_everything(make_system(), first.make(columns)))

    def _set_up(self, renew: Callable[[Coarsenable], None] | None = None) -> None:
        started = time.perf_counter()
        try:
            if renew:
                renew(self.D)
            self.multigrid = self.multigrid or Multigrid.of(self.D)
            self.multigrid.hierarchy.levels(self.D)
        except (ConvergenceError, InputError, MemoryError, np.linalg.LinAlgError) as error:
            if self.solver == "multigrid" and isinstance(error, InputError | MemoryError):
                raise
            self.A.lattice.ranks.recover(error)
            self._give_up_multigrid(f"no multigrid: {error}")
        self.report.setup_seconds += time.perf_counter() - started

    def _give_up_multigrid(self, note: str) -> None:
        self.report.notes.append(note)
        self.multigrid, self._learnt.multigrid_pays = None, False

    def _may_switch(self) -> bool:
        undecided = self.solver == "auto" and self._learnt.multigrid_pays is None
        return undecided and self.A.lattice.device.has_block_product

    def _switch(self, note: str) -> bool:
        self.report.notes.append(note)
        self._learnt.multigrid_pays = True
        self._set_up()
        return False

    def _try(self, refinement: Refinement, description: str, method: Method, watcher: Watcher | None) -> str | None:
        """Why the method was left, if it was."""
        self.report.solver = method.name
        reason = refinement.run(method, watcher)
        if reason:
            self.A.workspaces.clear()
            self.report.notes.append(f"left {description} after {refinement.iterations} iterations: {reason}")
        return reason

    def finish(self, refinement: Refinement, batches: int) -> bool:
        """Solve a batch. False means that the method has changed, so the batch should be chosen and solved again."""
        return (
            self._by_multigrid(self.multigrid, refinement) if self.multigrid else self._by_krylov(refinement, batches)
        )

    def _krylov_methods(self, columns: int) -> Iterator[tuple[str, Callable[[], Method]]]:
        for attempt in self.krylov:
            size = columns * attempt.column_bytes
            if attempt is not self.krylov[0]:
                require_memory(self.A.lattice, size, attempt.description)
            key, make = (attempt.description, attempt.setup, columns), partial(attempt.make, columns)
            yield attempt.description, partial(self.A.workspace, key, size, make)

    def _by_krylov(self, refinement: Refinement, batches: int) -> bool:
        columns, learnt = refinement.system.columns, self._learnt
        has_setup = self._may_switch() and Multigrid.kept(self.D) is not None
        forecast = Forecast(self.A.lattice, columns, batches, self.tol, has_setup, learnt.credit)
        if self._may_switch() and forecast.favours_multigrid_at_once(early_rate(self.A.reduced)):
            return self._switch(_SWITCH)

        def switch(trail: list[float], products_per_step: int) -> str | None:
            return _SWITCH if self._may_switch() and forecast.favours_multigrid(trail, products_per_step) else None

        for description, make in self._krylov_methods(columns):
            method = make()
            reason, products = self._try(refinement, description, method, switch), method.products_per_iteration
            del method
            if reason is None:
                learnt.credit += forecast.saving(refinement.iterations * products)
                return True
            if reason == _SWITCH:
                return self._switch(self.report.notes.pop())
        raise ConvergenceError(f"no solver reached a residual of {self.tol:g}: {reason}")

    def _by_multigrid(self, setup: Multigrid, refinement: Refinement) -> bool:
        D, system, columns = self.D, refinement.system, refinement.system.columns
        upkeep, is_stale = setup.upkeep(D), setup.is_stale(D)

        def watch(trail: list[float], products_per_step: int) -> str | None:
            return _STALE if is_stale and upkeep.is_due(trail, columns) else _too_slow(trail, products_per_step)

        method = setup.method(D, columns)
        rehearse(D.lattice, (method.name, columns), partial(launch_everything, system, method))
        reason = self._try(refinement, "multigrid", method, watch)
        del method
        if reason is None:
            upkeep.note(refinement.trail, columns, is_stale)
            return True
        if is_stale or setup.hierarchy.refreshes:
            self._set_up(setup.refresh if is_stale else setup.rebuild)
            return False
        if fits(D.lattice, 1.8 * columns * self.column_bytes()) and not self._try(
            refinement, "a stronger multigrid", setup.method(D, columns, effort=3), _too_slow
        ):
            return True
        setup.release()  # BiCGStab needs more memory for a column
        self._give_up_multigrid("multigrid failed at this mass")
        return False
