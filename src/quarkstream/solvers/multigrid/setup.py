"""The multigrid set-up that users and solves hold: its options, its upkeep and its scratch space."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from quarkstream.arguments import real_number
from quarkstream.devices.memo import Workspaces
from quarkstream.errors import InputError
from quarkstream.solvers.attempts import polynomial_roots
from quarkstream.solvers.krylov.fgmres import FlexibleGmres
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.multigrid.capability import Coarsenable, coarsenable
from quarkstream.solvers.multigrid.cycle import Cycle
from quarkstream.solvers.multigrid.diagnostics import Diagnosis, diagnose
from quarkstream.solvers.multigrid.hierarchy import Hierarchy, mass_of
from quarkstream.solvers.multigrid.plan import (
    PerLevel,
    plan_levels,
    restart_length,
    solve_column_bytes,
    within_memory,
)
from quarkstream.solvers.multigrid.storage import load_setup, save_setup
from quarkstream.solvers.multigrid.upkeep import Debt, Upkeep


class Multigrid:
    """Near-null vectors and coarse operators for the gauge field of D. They serve D and `D.with_mass(...)`.

    `D.solve` makes and keeps one by itself. Make your own to choose its options, and pass it as `solver=`. Each count
    is one number, or one for each step down; docs/solvers.md explains them.
    """

    restarts_late = False  # for operators with near-zero modes, which a short run of GMRES does not find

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
        plan = plan_levels(action.lattice, levels, blocks, vectors, setup_iterations, smoothing, iterations)
        if vectors is None:
            plan = within_memory(action, plan)
        self._tolerance = real_number("setup_tolerance", setup_tolerance)
        self._adopt(Hierarchy(action, plan, self._tolerance), {})

    def _adopt(self, hierarchy: Hierarchy, upkeep: dict[Any, Upkeep]) -> None:
        self.hierarchy, self.plan = hierarchy, hierarchy.plan
        self._latest, self._workspaces, self._debt = threading.local(), Workspaces(hierarchy.device), Debt()
        self._upkeep = {mass: Upkeep(self._debt, own.pace) for mass, own in upkeep.items()}

    @classmethod
    def kept(cls, D: Coarsenable) -> "Multigrid | None":
        """The set-up that D keeps, unless that has gone on to another gauge field."""
        setup: Multigrid | None = D.shared.find("multigrid")
        if setup and setup.hierarchy.U is not D.U:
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
        self._renew(_current(D), self.hierarchy if self.hierarchy.factors else None)

    def rebuild(self, D: LinearMap | Coarsenable) -> None:
        """As `refresh`, but from noise."""
        self._renew(_current(D), None)

    def _renew(self, D: Coarsenable, earlier: Hierarchy | None) -> None:
        if D.lattice is not self.hierarchy.lattice or D.definition != self.hierarchy.definition:
            raise InputError("this multigrid set-up belongs to another lattice, clover term or boundary condition")
        self.release()
        self._adopt(Hierarchy(D, self.plan, self._tolerance, (), earlier), self._upkeep)
        if not self.kept(D):
            D.shared.get("multigrid", lambda: self)

    def is_stale(self, D: Coarsenable) -> bool:
        """Whether the links have been changed in place since it was made."""
        return D.fingerprint != self.hierarchy.fingerprint

    def upkeep(self, D: Coarsenable) -> Upkeep:
        return self._upkeep.setdefault(mass_of(D), Upkeep(self._debt))

    @property
    def vector_residuals(self) -> list[float]:
        """|M v| / |v| of the near-null vectors of each level. A set-up that was loaded has none."""
        return self.hierarchy.vector_residuals

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the near-null vectors to an HDF5 file."""
        built = self.hierarchy
        save_setup(path, built.U, self.plan, built.fine.basis(), [transfer.basis for transfer in built.transfers])

    @classmethod
    def load(cls, path: str | os.PathLike[str], D: LinearMap | Coarsenable) -> "Multigrid":
        """Read what `save` wrote for the same gauge field, on any device. D keeps it if it has no set-up yet."""
        action, loaded = _current(D), cls.__new__(cls)
        (plan, bases), loaded._tolerance = load_setup(path, action.U), 0.0
        loaded._adopt(Hierarchy(action, plan, 0.0, bases), {})
        if not cls.kept(action):
            action.shared.get("multigrid", lambda: loaded)
        return loaded

    def cycle(self, D: Coarsenable, columns: int, effort: int = 1) -> Cycle:
        """`effort` multiplies the iterations on the first coarse level. Each thread keeps its latest cycle."""
        first, *rest = self.hierarchy.levels(D)
        key = (_identity(D), columns, effort)
        if getattr(self._latest, "key", None) != key:
            self._latest.__dict__.clear()
            levels = [first._replace(iterations=effort * first.iterations), *rest]
            roots = polynomial_roots(D.reduced, self.plan[0].smoothing)
            self._latest.key, self._latest.cycle = key, Cycle(D, self.hierarchy.fine, levels, roots, columns)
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
            length = restart_length(D.lattice) * (2 if effort > 1 or self.restarts_late else 1)
            return FlexibleGmres(cycle.outer, cycle, length, D.lattice.device.fastest)

        self.hierarchy.levels(D)
        size = (effort + self.restarts_late) * columns * solve_column_bytes(D.reduced.space)
        return self._workspaces.get((_identity(D), columns, effort), size, make)

    def diagnose(self, D: LinearMap | Coarsenable, columns: int = 12) -> Diagnosis:
        """Time each stage of a cycle, and measure how much the coarse correction helps."""
        action, stages = _current(D), {stage: seconds() for stage, seconds in self.hierarchy.seconds.items()}
        return diagnose(action, self.cycle(action, columns), stages, self.vector_residuals)


def _current(D: object) -> Coarsenable:
    action = coarsenable(D)
    action.update()
    return action


def _identity(D: Coarsenable) -> object:
    """The same for as long as operators bound from D stay valid."""
    return D.reduced.remember("identity", object)
