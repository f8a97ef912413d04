"""The methods that a solve tries, in order, and the move from BiCGStab to multigrid."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from quarkstream.dirac.wilson import WilsonClover
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.solvers.choice import Forecast
from quarkstream.solvers.krylov import early_rate, krylov_attempts
from quarkstream.solvers.memory import column_bytes, fits, operator_bytes, require_memory
from quarkstream.solvers.method import Method
from quarkstream.solvers.multigrid.hierarchy import Multigrid
from quarkstream.solvers.multigrid.plan import solve_column_bytes
from quarkstream.solvers.refinement import Refinement, Watcher, launch_everything
from quarkstream.solvers.rehearsal import rehearse
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.system import System

_SWITCH = "multigrid is expected to be faster"
_WINDOW = 18  # iterations, over which multigrid is judged


def _too_slow(trail: list[float], products_per_step: int) -> str | None:
    return "it converges slowly" if len(trail) > _WINDOW and trail[-1] > 0.03 * trail[-1 - _WINDOW] else None


class Strategy:
    """The methods to try on each batch, in order."""

    def __init__(self, D: WilsonClover, solver: str | Multigrid, tol: float) -> None:
        self.D, self.solver, self.tol, self.report = D, solver, tol, SolveReport()
        self.multigrid = solver if isinstance(solver, Multigrid) else None
        self.krylov = krylov_attempts("cg" if solver == "cg" else "bicgstab", D.lattice.device.fastest)
        # What `auto` has learnt about this operator: whether multigrid pays, and what it would have saved so far.
        self._learnt = D.own.get("auto", lambda: {"multigrid": None, "credit": 0.0})
        if solver == "multigrid" or (solver == "auto" and self._learnt["multigrid"]):
            self._set_up()

    def fixed_bytes(self) -> float:
        """What a solve has yet to allocate for any number of columns, less what it can reuse."""
        return operator_bytes(self.D) - (self.multigrid.scratch_bytes() if self.multigrid else 0)

    def column_bytes(self) -> float:
        lattice = self.D.lattice
        return solve_column_bytes(lattice) if self.multigrid else column_bytes(lattice, self.krylov[0].bytes_per_real)

    def rehearse(self, make_system: Callable[[WilsonClover], System], columns: int) -> None:
        """Have the kernels of a Krylov solve compiled, with those that prepare the operator."""
        first = self.krylov[0]
        if not self.multigrid:
            rehearse(
                self.D,
                (first.description, columns),
                lambda D: launch_everything(make_system(D), first.make(D, columns)),
            )

    def _set_up(self) -> None:
        started = time.perf_counter()
        try:
            self.multigrid = Multigrid.of(self.D)
            self.multigrid.levels(self.D)
        except (ConvergenceError, InputError, MemoryError, np.linalg.LinAlgError) as error:
            if self.solver == "multigrid" and isinstance(error, InputError | MemoryError):
                raise
            self.D.lattice.ranks.recover(error)
            self._give_up_multigrid(f"no multigrid: {error}")
        self.report.setup_seconds += time.perf_counter() - started

    def _give_up_multigrid(self, note: str) -> None:
        self.report.notes.append(note)
        self.multigrid, self._learnt["multigrid"] = None, False

    def _rehearsed(self, method: Method, system: System) -> Method:
        rehearse(self.D, (method.name, system.columns), lambda _: launch_everything(system, method))
        return method

    def _may_switch(self) -> bool:
        return self.solver == "auto" and self._learnt["multigrid"] is None and self.D.lattice.device.has_block_product

    def _switch(self, note: str) -> None:
        self.report.notes.append(note)
        self._learnt["multigrid"] = True
        self._set_up()

    def _attempts(self, system: System, forecast: Forecast) -> Iterator[tuple[str, Method, Watcher | None]]:
        D, lattice, columns = self.D, self.D.lattice, system.columns
        if self.multigrid:
            yield "multigrid", self._rehearsed(self.multigrid.method(D, columns), system), _too_slow
            if fits(lattice, 1.8 * columns * self.column_bytes()):
                yield "a stronger multigrid", self.multigrid.method(D, columns, effort=3), _too_slow
            return

        def switch(trail: list[float], products_per_step: int) -> str | None:
            return _SWITCH if forecast.favours_multigrid(trail, products_per_step) else None

        for attempt in self.krylov:
            if attempt is not self.krylov[0]:
                require_memory(lattice, columns * column_bytes(lattice, attempt.bytes_per_real), attempt.description)
            yield attempt.description, attempt.make(D, columns), switch if self._may_switch() else None

    def finish(self, refinement: Refinement, batches: int) -> bool:
        """Solve a batch. False means that the method has changed, so the batch should be chosen and solved again."""
        D, columns = self.D, refinement.system.columns
        has_setup = D.shared.find("multigrid") is not None
        forecast = Forecast(D.lattice, columns, batches, self.tol, has_setup, self._learnt["credit"])
        if self._may_switch() and forecast.favours_multigrid_at_once(early_rate(D)):
            self._switch(_SWITCH)
            return False
        for description, method, watcher in self._attempts(refinement.system, forecast):
            self.report.solver, products = method.name, method.products_per_iteration
            reason = refinement.run(method, watcher)
            del method
            if reason is None:
                if not self.multigrid:
                    self._learnt["credit"] += forecast.saving(refinement.iterations * products)
                return True
            note = f"left {description} after {refinement.iterations} iterations: {reason}"
            if reason == _SWITCH:
                self._switch(note)
                return False
            self.report.notes.append(note)
        if self.multigrid:  # BiCGStab needs more memory for a column
            self.multigrid.release()
            self._give_up_multigrid("multigrid failed at this mass")
            return False
        raise ConvergenceError(f"no solver reached a residual of {self.tol:g}: {reason}")
