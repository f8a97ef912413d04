"""The multigrid set-up of a gauge field."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, partial
from itertools import starmap
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number
from quarkstream.devices import Scalars
from quarkstream.devices.memo import Workspaces
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.solvers.attempts import polynomial_roots
from quarkstream.solvers.krylov.arnoldi import gmres_roots
from quarkstream.solvers.krylov.fgmres import FlexibleGmres
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.memory import fits, require_memory
from quarkstream.solvers.multigrid.capability import Coarsenable, coarsenable
from quarkstream.solvers.multigrid.coarse import CoarseOperator
from quarkstream.solvers.multigrid.cycle import Cycle, Level
from quarkstream.solvers.multigrid.dense import original_vectors
from quarkstream.solvers.multigrid.diagnostics import Diagnosis, diagnose
from quarkstream.solvers.multigrid.fine import FineBasis, FineTransfer
from quarkstream.solvers.multigrid.grid import Grid
from quarkstream.solvers.multigrid.plan import (
    DENSE_LIMIT,
    PerLevel,
    plan_levels,
    restart_length,
    setup_bytes,
    solve_column_bytes,
    within_memory,
)
from quarkstream.solvers.multigrid.storage import load_setup, save_setup
from quarkstream.solvers.multigrid.transfer import CoarseTransfer
from quarkstream.solvers.multigrid.upkeep import Debt, Upkeep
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


class Multigrid:
    """Near-null vectors and coarse operators for the gauge field of D. They serve D and `D.with_mass(...)`.

    `D.solve` makes and keeps one by itself. Make your own to choose its options, and pass it as `solver=`. Each count
    is one number, or one for each step down; docs/solvers.md explains them.
    """

    def __init__(
        self,
        D: LinearMap | Coarsenable,
        *,
        levels: int | None = None,
        blocks: Sequence[Sequence[int]] | None = None,
        vectors: PerLevel = None,
        setup_iterations: PerLevel = None,
        setup_tolerance: float = 0.0,
        smoothing: PerLevel = None,
        iterations: PerLevel = None,
    ) -> None:
        action = _current(D)
        self.plan = plan_levels(action.lattice, levels, blocks, vectors, setup_iterations, smoothing, iterations)
        if vectors is None:
            self.plan = within_memory(action, self.plan)
        self._tolerance = real_number("setup_tolerance", setup_tolerance)
        self._set_up(action)

    def _set_up(self, D: Coarsenable, bases: Sequence[Any] = (), earlier: "Multigrid | None" = None) -> None:
        """`bases` are each level's near-null vectors, if they are known. Otherwise `earlier` may have some."""
        self.lattice, self.device = D.lattice, D.lattice.device
        self.U, self._fingerprint, self._definition, self._diagonal = D.U, D.fingerprint, D.definition, D.diagonal
        require_memory(self.lattice, setup_bytes(D, self.plan), "the multigrid set-up")
        self._lock, self._latest, self._workspaces = threading.Lock(), threading.local(), Workspaces(self.device)
        self._debt, self._upkeep = Debt(), dict[Any, Upkeep]()
        self.refreshes: int = earlier.refreshes + 1 if earlier else 0  # since the vectors were made from noise
        rehearse(self.lattice, ("set-up", *self.plan), lambda: copy(self)._build(D, bases, None))
        try:
            self._build(D, bases, earlier)
        except np.linalg.LinAlgError as error:
            raise ConvergenceError(_NO_VECTORS) from error
        self.device.synchronize()
        if not all(0 < residual < np.inf for residual in self.vector_residuals):
            raise ConvergenceError(_NO_VECTORS)
        progress.report("multigrid set-up", 1)

    @classmethod
    def kept(cls, D: Coarsenable) -> "Multigrid | None":
        """The set-up that D keeps, unless that has gone on to another gauge field."""
        setup: Multigrid | None = D.shared.find("multigrid")
        if setup and setup.U is not D.U:
            del D.shared.items["multigrid"]
            return None
        return setup

    @classmethod
    def of(cls, D: LinearMap | Coarsenable) -> "Multigrid":
        """The set-up that D keeps, made now if there is none."""
        action = coarsenable(D)
        return cls.kept(action) or action.shared.get("multigrid", lambda: cls(D))

    def refresh(self, D: LinearMap | Coarsenable) -> None:
        """Follow links that have changed a little, by filtering the near-null vectors again.

        D may be on another gauge field of the same lattice. It keeps this set-up if it has none. A set-up that was
        loaded starts from noise.
        """
        self._renew(_current(D), self if self._factors else None)

    def rebuild(self, D: LinearMap | Coarsenable) -> None:
        """As `refresh`, but from noise."""
        self._renew(_current(D), None)

    def _renew(self, D: Coarsenable, earlier: "Multigrid | None") -> None:
        if D.lattice is not self.lattice or D.definition != self._definition:
            raise InputError("this multigrid set-up belongs to another lattice, clover term or boundary condition")
        self.release()
        renewed = copy(self)  # so that a failure leaves this one whole
        renewed._set_up(D, (), earlier)
        renewed._upkeep = {mass: Upkeep(renewed._debt, upkeep.pace) for mass, upkeep in self._upkeep.items()}
        vars(self).update(vars(renewed))
        if not self.kept(D):
            D.shared.get("multigrid", lambda: self)

    def is_stale(self, D: Coarsenable) -> bool:
        """Whether the links have been changed in place since it was made."""
        return D.fingerprint != self._fingerprint

    def upkeep(self, D: Coarsenable) -> Upkeep:
        return self._upkeep.setdefault(_mass(D), Upkeep(self._debt))

    @property
    def vector_residuals(self) -> list[float]:
        """|M v| / |v| of the near-null vectors of each level. A set-up that was loaded has none."""
        return list(map(worst_residual, self._residuals2))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the near-null vectors to an HDF5 file."""
        save_setup(path, self.U, self.plan, self.fine.basis(), [transfer.basis for transfer in self.transfers])

    @classmethod
    def load(cls, path: str | os.PathLike[str], D: LinearMap | Coarsenable) -> "Multigrid":
        """Read what `save` wrote for the same gauge field, on any device. D keeps it if it has no set-up yet."""
        action, loaded = _current(D), cls.__new__(cls)
        (loaded.plan, bases), loaded._tolerance = load_setup(path, action.U), 0.0
        loaded._set_up(action, bases)
        if not cls.kept(action):
            action.shared.get("multigrid", lambda: loaded)
        return loaded

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        progress.report("multigrid set-up", len(self._seconds) / (3 * len(self.plan) + 1))
        with self.device.managing_memory(), self.device.stopwatch() as self._seconds[stage]:
            yield

    def _build(self, D: Coarsenable, bases: Sequence[Any], earlier: "Multigrid | None") -> None:
        """A GPU is waited for only to fit polynomials. Python prepares the small launches while the large ones run."""
        self._seconds: dict[str, Callable[[], float]] = {}  # by stage of the set-up
        self._residuals2: list[Scalars] = []
        tolerance = self._tolerance
        grids = [Grid.of(self.lattice, step.dims, 2 * step.vectors) for step in self.plan]

        def noted(vectors: Any, residual2: Scalars) -> Any:
            self._residuals2.append(residual2)
            return vectors

        with self._timed("level 0: vectors"):
            start = earlier._vectors() if earlier else None
            fine = FineBasis(bases[0] if bases else noted(*fine_vectors(D, self.plan[0], tolerance, start)), grids[0])
            del start
        factors = fine.factors
        self._factors = [] if bases else factors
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
        self._levels = {_mass(D): [*starmap(self._level, fitted), coarsest]}

    def _vectors(self) -> Any:
        """The near-null vectors on odd sites, as they were before they were cut into blocks."""
        return self.fine.prolonged(independent(self.lattice, original_vectors(self._factors)))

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
        if D.U is not self.U or D.definition != self._definition:
            raise InputError("this multigrid set-up belongs to another gauge field, clover term or boundary condition")
        with self._lock, self.device.managing_memory():
            levels = self._levels.pop(_mass(D), None)
            if levels is None:
                kept = _MASSES_KEPT if fits(self.lattice, 2 * setup_bytes(D, self.plan)) else 2
                self._levels = dict(list(self._levels.items())[1 - kept :])
                operators = [self._operator(D, level) for level in range(1, len(self.plan))]
                levels = [
                    self._level(level, operator, coarse_hessenberg(operator, self.plan[level].smoothing))
                    for level, operator in enumerate(operators, 1)
                ]
                levels.append(self._coarsest(D))
            self._levels[_mass(D)] = levels
            return levels

    def cycle(self, D: Coarsenable, columns: int, effort: int = 1) -> Cycle:
        """`effort` multiplies the iterations on the first coarse level. Each thread keeps its latest cycle."""
        first, *rest = self.levels(D)
        key = (_identity(D), columns, effort)
        if getattr(self._latest, "key", None) != key:
            self._latest.__dict__.clear()
            levels = [first._replace(iterations=effort * first.iterations), *rest]
            roots = polynomial_roots(D.reduced, self.plan[0].smoothing)
            self._latest.key, self._latest.cycle = key, Cycle(D, self.fine, levels, roots, columns)
        return self._latest.cycle  # type: ignore[no-any-return]

    def release(self) -> None:
        """Drop this thread's scratch space."""
        self._latest.__dict__.clear()
        self._workspaces.clear()

    def scratch_bytes(self) -> int:
        """What this thread's cycle holds on the lattice, which the next solve will reuse or replace."""
        return int(self._latest.cycle.outer.scratch.nbytes) if self._latest.__dict__ else 0

    def method(self, D: Coarsenable, columns: int, effort: int = 1) -> FlexibleGmres:
        def make() -> FlexibleGmres:
            cycle = self.cycle(D, columns, effort)
            return FlexibleGmres(cycle.outer, cycle, restart_length(self.lattice) * min(effort, 2), self.device.fastest)

        self.levels(D)
        size = effort * columns * solve_column_bytes(D.reduced.space)
        return self._workspaces.get((_identity(D), columns, effort), size, make)

    def diagnose(self, D: LinearMap | Coarsenable, columns: int = 12) -> Diagnosis:
        """Time each stage of a cycle, and measure how much the coarse correction helps."""
        action, stages = _current(D), {stage: seconds() for stage, seconds in self._seconds.items()}
        return diagnose(action, self.cycle(action, columns), stages, self.vector_residuals)


def _current(D: object) -> Coarsenable:
    action = coarsenable(D)
    action.update()
    return action


def _identity(D: Coarsenable) -> object:
    """The same for as long as operators bound from D stay valid."""
    return D.reduced.remember("identity", object)


def _mass(D: Coarsenable) -> tuple[float, float, bool]:
    return D.diagonal, D.twisted_mass, D.is_adjoint
