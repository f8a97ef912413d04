"""The levels of multigrid for one gauge field, and how they are built."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, partial
from itertools import starmap
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.devices import Scalars
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.solvers.krylov.arnoldi import gmres_roots
from quarkstream.solvers.memory import fits, require_memory
from quarkstream.solvers.multigrid.capability import Coarsenable
from quarkstream.solvers.multigrid.coarse import CoarseOperator
from quarkstream.solvers.multigrid.cycle import Level
from quarkstream.solvers.multigrid.dense import original_vectors
from quarkstream.solvers.multigrid.fine import FineBasis, FineTransfer
from quarkstream.solvers.multigrid.grid import Grid
from quarkstream.solvers.multigrid.plan import (
    DENSE_LIMIT,
    Coarsening,
    setup_bytes,
)
from quarkstream.solvers.multigrid.transfer import CoarseTransfer
from quarkstream.solvers.multigrid.vectors import (
    FILTER_DEGREE,
    coarse_hessenberg,
    coarse_vectors,
    fine_vectors,
    independent,
    worst_residual,
)
from quarkstream.solvers.rehearsal import rehearse

_MASSES_KEPT = 8
_NO_VECTORS = "the near-null vectors vanish or overflow"


class Hierarchy:
    def __init__(
        self,
        D: Coarsenable,
        plan: list[Coarsening],
        tolerance: float,
        bases: Sequence[Any] = (),
        earlier: "Hierarchy | None" = None,
    ) -> None:
        """`bases` are each level's near-null vectors, if they are known. Otherwise `earlier` may have some."""
        self.plan, self.lattice, self.device, self._lock = plan, D.lattice, D.lattice.device, threading.Lock()
        self.U, self.fingerprint, self.definition, self._diagonal = D.U, D.fingerprint, D.definition, D.diagonal
        self.refreshes: int = earlier.refreshes + 1 if earlier else 0  # since the vectors were made from noise
        require_memory(self.lattice, setup_bytes(D, plan), "the multigrid set-up")
        rehearse(self.lattice, ("set-up", *plan), lambda: copy(self)._build(D, 0, bases, None))
        try:
            self._build(D, tolerance, bases, earlier)
        except np.linalg.LinAlgError as error:
            raise ConvergenceError(_NO_VECTORS) from error
        self.device.synchronize()
        if not all(0 < residual < np.inf for residual in self.vector_residuals):
            raise ConvergenceError(_NO_VECTORS)
        progress.report("multigrid set-up", 1)

    @property
    def vector_residuals(self) -> list[float]:
        return list(map(worst_residual, self._residuals2))

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        progress.report("multigrid set-up", len(self.seconds) / (3 * len(self.plan) + 1))
        with self.device.managing_memory(), self.device.stopwatch() as self.seconds[stage]:
            yield

    def _build(self, D: Coarsenable, tolerance: float, bases: Sequence[Any], earlier: "Hierarchy | None") -> None:
        """A GPU is waited for only to fit polynomials. Python prepares the small launches while the large ones run."""
        self.seconds: dict[str, Callable[[], float]] = {}  # by stage of the set-up
        self._residuals2: list[Scalars] = []
        grids = [Grid.of(self.lattice, step.dims, 2 * step.vectors) for step in self.plan]

        def noted(vectors: Any, residual2: Scalars) -> Any:
            self._residuals2.append(residual2)
            return vectors

        with self._timed("level 0: vectors"):
            start = earlier._vectors() if earlier else None
            fine = FineBasis(bases[0] if bases else noted(*fine_vectors(D, self.plan[0], tolerance, start)), grids[0])
            del start
        factors = fine.factors
        self.factors = [] if bases else factors
        with self._timed("level 1: operator"):
            self.matrices = [fine.galerkin(D)]
        with self._timed("level 0: transfer"):
            self.fine = FineTransfer(fine)
        del fine
        self.transfers: list[CoarseTransfer] = []
        fitted = []
        for level, (step, grid) in enumerate(zip(self.plan[1:], grids[1:]), 1):
            with self._timed(f"level {level}: vectors"):
                operator = self._operator(D, level)
                hessenberg = cache(partial(coarse_hessenberg, operator, max(step.smoothing, FILTER_DEGREE)))
                # The finer level's vectors are nearly null on this one too.
                inherits = earlier and step.vectors == self.plan[level - 1].vectors
                start = original_vectors(factors) if inherits else None
                basis = bases[level] if bases else noted(*coarse_vectors(operator, hessenberg, step, tolerance, start))
                fitted.append((level, operator, hessenberg()))
            with self._timed(f"level {level}: transfer"):
                self.transfers.append(CoarseTransfer(basis, operator.grid, grid))
                factors = self.transfers[-1].factors
            with self._timed(f"level {level + 1}: operator"):
                self.matrices.append(self.transfers[-1].galerkin(self.matrices[-1]))
        with self._timed(f"level {len(self.plan)}: inverse"):
            coarsest = self._coarsest(D)
        self._levels = {mass_of(D): [*starmap(self._level, fitted), coarsest]}

    def _vectors(self) -> Any:
        """The near-null vectors on odd sites, as they were before they were cut into blocks."""
        return self.fine.prolonged(independent(self.lattice, original_vectors(self.factors)))

    def _operator(self, D: Coarsenable, level: int, invert: bool = False) -> CoarseOperator:
        shift = D.diagonal - self._diagonal
        return CoarseOperator(self.matrices[level - 1], shift, D.twisted_mass, D.is_adjoint, invert)

    def _level(self, level: int, operator: CoarseOperator, hessenberg: Any) -> Level:
        transfer, smoother = self.transfers[level - 1], gmres_roots(hessenberg, self.plan[level].smoothing)
        iterations = self.plan[level - 1].iterations
        return Level(operator, iterations, smoother, transfer.restrictor(operator), transfer.prolongator)

    def _coarsest(self, D: Coarsenable) -> Level:
        step = self.plan[-1]
        operator = self._operator(D, len(self.plan), step.unknowns <= DENSE_LIMIT)
        roots = [] if operator.schur_inverse else gmres_roots(coarse_hessenberg(operator, FILTER_DEGREE), FILTER_DEGREE)
        return Level(operator, step.iterations, roots, None, None)

    def levels(self, D: Coarsenable) -> list[Level]:
        """The coarse levels at the mass of D. Those of the last few masses are kept, or of two if memory is short."""
        if D.U is not self.U or D.definition != self.definition:
            raise InputError("this multigrid set-up belongs to another gauge field, clover term or boundary condition")
        with self._lock, self.device.managing_memory():
            levels = self._levels.pop(mass_of(D), None)
            if levels is None:
                kept = _MASSES_KEPT if fits(self.lattice, 2 * setup_bytes(D, self.plan)) else 2
                self._levels = dict(list(self._levels.items())[1 - kept :])
                operators = [self._operator(D, level) for level in range(1, len(self.plan))]
                levels = [
                    self._level(level, operator, coarse_hessenberg(operator, self.plan[level].smoothing))
                    for level, operator in enumerate(operators, 1)
                ]
                levels.append(self._coarsest(D))
            self._levels[mass_of(D)] = levels
            return levels


def mass_of(D: Coarsenable) -> tuple[float, float, bool]:
    return D.diagonal, D.twisted_mass, D.is_adjoint
