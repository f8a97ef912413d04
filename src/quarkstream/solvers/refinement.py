"""Iterative refinement: low-precision corrections, until the true residual is small on every time slice."""

from collections.abc import Callable

import numpy as np

from quarkstream import progress
from quarkstream.errors import ConvergenceError
from quarkstream.solvers.krylov.method import Method
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.system import System

# The norm of a scaled right-hand side: squares of single-precision entries stay in range while it falls by 1e-16.
_WORKING_NORM = 1e6
# A slice's residual may be this many times `tol`, relative to the solution on that slice.
SLICE_TOLERANCE = 1e3
_ROUNDING = 1e-13  # where the solution cancels on a slice, its residual cannot fall below its neighbours' rounding
_NEGLIGIBLE = 1e-140  # squares of smaller norms underflow

# Given the worst relative residual after each step and the products in one, says why to leave the method, or nothing.
Watcher = Callable[[list[float], int], str | None]


class Refinement:
    """The state of one batch of columns, which several methods may take turns to improve."""

    def __init__(
        self, system: System, norms: np.ndarray, tol: float, every_slice: bool, max_iterations: int, report: SolveReport
    ) -> None:
        self.system, self.tol, self.every_slice = system, tol, every_slice
        self.norms = np.where(norms > 0, norms, 1.0)
        self.max_iterations, self.report = max_iterations, report
        self.iterations, self.residual = 0, 1.0
        self.trail: list[float] = []  # of the latest run: the worst relative residual at its start and after each step

    def run(self, method: Method, watcher: Watcher | None = None) -> str | None:
        """Improve the solution until it is good. If `method` cannot do that, return the reason."""
        times = self.system.lattice.dims[3]
        scale, resume = _WORKING_NORM / self.norms, False
        self._watcher, self.trail = watcher, []
        best = {"global": np.inf, "slices": np.inf}
        while True:
            relative = self.system.residual(method.rhs, np.tile(scale, (times, 1))) / self.norms
            self.residual = float(relative.max())
            if not np.isfinite(self.residual):
                raise ConvergenceError("the operator is not finite: a link is NaN, or the clover term is singular")
            self.report.history.append((self.iterations, self.residual))
            self.trail = self.trail or [min(self.residual, 1.0)]
            factors, stage, excess = scale, "global", relative / self.tol
            if self.residual <= self.tol:
                excess, factors, open_slices = self._examine_slices(method)
                if excess.max() <= 1:
                    return None
                stage, resume = "slices", False
                self.system.residual(method.rhs, open_slices * factors)
            # The slices' own excess can grow as the solution far from the source comes into view; their residual falls.
            measure = excess.max() if stage == "global" else np.max(np.where(excess > 1, 1 / factors, 0))
            if not measure < 0.9 * best[stage]:
                if stage == "slices":
                    return "some time slices stayed inaccurate (every_slice=False accepts that)"
                if not self.system.sharpen():
                    return f"the residual stalled at {self.residual:.1e}"
                resume = False
            best[stage] = measure
            if reason := self._correct(method, excess, factors, resume):
                return reason
            resume = stage == "global"

    def _examine_slices(self, method: Method) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each column, the factor by which its residual must still fall and its scale; and the open slices.

        Far from the source a heavy quark's solution lies below the global residual. Slices that are good enough are
        left out of the next right-hand side, so that their rounding errors do not drown the others.
        """
        residual, solution = self.system.slice_norms(scratch=method.rhs)
        relative = np.linalg.norm(residual, axis=0) / self.norms
        self.residual = float(relative.max())
        rounding = _ROUNDING * (np.roll(solution, 1, 0) + solution + np.roll(solution, -1, 0))
        allowed = SLICE_TOLERANCE * self.tol * solution + rounding + _NEGLIGIBLE
        excess = residual / allowed * self.every_slice
        open_slices = (excess > 0.1) & (excess.max(0) > 1) | (relative > self.tol)
        remaining = np.linalg.norm(residual * open_slices, axis=0)
        scale = _WORKING_NORM / np.where(remaining > 0, remaining, 1)
        return np.maximum(excess.max(0), relative / self.tol), scale, open_slices

    def _correct(self, method: Method, excess: np.ndarray, scale: np.ndarray, resume: bool) -> str | None:
        """One run of the method, which tries to divide each column's residual by its `excess`."""
        method.start(resume)
        first = now = np.sqrt(method.residual2.get())
        wanted = (excess > 1) & (first > 0)
        target = np.where(wanted, first * np.maximum(0.8 / np.maximum(excess, 1), method.reach), np.inf)
        best, waited, reason = np.inf, 0, None
        while (now > target).any() and not method.exhausted and not reason:
            if self.iterations >= self.max_iterations:
                raise ConvergenceError(f"the residual was still {self.trail[-1]:.1e} at {self.iterations} iterations")
            done = method.advance()
            self.iterations += done
            now = np.sqrt(method.residual2.get())
            worst = float(np.max(now[wanted] / first[wanted] * np.minimum(excess[wanted] * self.tol, self.residual)))
            self.trail.append(worst)
            best, waited = (worst, 0) if worst < 0.99 * best else (best, waited + done)
            if not np.isfinite(now[wanted]).all():
                reason = "the iteration overflowed"
            elif waited > max(method.patience / method.products_per_iteration, self.iterations / 2):
                reason = f"the residual stalled at {best:.1e}"
            else:
                progress.report("solving", 0.99 * np.log(max(best, self.tol)) / np.log(self.tol))
                reason = self._watcher(self.trail, done * method.products_per_iteration) if self._watcher else None
        method.finish()
        self.system.correct(method.correction, np.where(now < first, 1 / scale, 0))
        return reason
