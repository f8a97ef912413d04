"""Linear maps, which are all that solvers know of physics, and the adaptors that make one from another."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from quarkstream.arguments import require_type
from quarkstream.devices.memo import Item, Memo, Workspaces
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F32, Type
from quarkstream.lattice import Field, Lattice
from quarkstream.lattice.field import SomeField
from quarkstream.solvers.operator import (
    AdjointOperator,
    FieldFunction,
    FunctionOperator,
    NormalOperator,
    Operator,
    store,
)
from quarkstream.solvers.report import SolveReport
from quarkstream.solvers.space import Space
from quarkstream.solvers.system import PlainSystem, System

if TYPE_CHECKING:
    from quarkstream.solvers.multigrid.capability import Coarsenable


class Shifted(NamedTuple):
    """A map written as scale (base + shift). The base is positive, of moderate norm, and shared by other shifts."""

    base: LinearMap
    shift: float
    scale: float


class LinearMap(ABC):
    """A map of a space of fields onto itself. `linear_map` makes one from a function, and every `Action` is one."""

    is_positive = False  # whether it is Hermitian, with no negative eigenvalue
    is_indefinite = False  # whether its spectrum surrounds zero, so that only the normal equations converge

    def __init__(self, lattice: Lattice, memo: Memo | None = None, role: tuple[Hashable, ...] = ()) -> None:
        """Maps that are made from each other share a `memo`, and tell their items apart by their `role`."""
        self.lattice, self.memo, self.role = lattice, memo or Memo(lattice.device), role

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @abstractmethod
    def bind(self, precision: Type, columns: int) -> Operator: ...

    def bind_compact(self, columns: int, arithmetic: Type = F32) -> Operator:
        """For polynomials. It may store its coefficients and vectors in fewer bits, and `fold` its columns."""
        return self.bind(arithmetic, columns)

    @property
    def shifted(self) -> Shifted | None:
        """If a positive map has this form, its spectrum has a known floor, and other shifts share its low modes."""
        return None

    @property
    def version(self) -> Hashable:
        """It changes when the map does."""
        return None

    @property
    def fastest(self) -> Type:
        """The narrowest precision that it can be bound to."""
        return self.lattice.device.fastest

    @property
    def adjoint(self) -> LinearMap:
        return self if self.is_positive else Adjoint(self)

    @property
    def normal(self) -> LinearMap:
        """M†M."""
        return Normal(self)

    def __matmul__(self, v: SomeField) -> SomeField:
        """The product, in the precision of v."""
        self.update(thorough=False)
        self.space.check(v)
        out = v.like()
        self.bind(v.precision, v.columns).apply(self.space.restricted(v), store, out)
        return out

    def update(self, thorough: bool = True) -> None:  # noqa: B027
        """Catch up with fields that have been changed in place. Only a `thorough` look waits for the device."""

    def pending_bytes(self) -> float:
        """The memory for what a solve needs of the map, and has not been made yet."""
        return 0

    @property
    def reduced(self) -> LinearMap:
        """The map that a solve iterates on."""
        return self

    def system(self, source: Field, solution: Field, first: int, columns: int) -> System:
        """The equation for some columns, whose residual is a right-hand side for `reduced`."""
        return PlainSystem(self.bind(solution.precision, columns), source, solution, first)

    @property
    def coarsenable(self) -> Coarsenable | None:
        """What multigrid needs, if this map offers it."""
        return None

    def remember(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """For what solvers learn about this map. It outlasts changes of the links, so no result may rest on it."""
        return self.memo.get((*self.role, key), make)

    def workspace(self, key: Hashable, size: float, make: Callable[[], Item]) -> Item:
        """For what holds `size` bytes and operators bound from this map."""
        return self.workspaces.get((*self.role, key), size, make)

    @property
    def workspaces(self) -> Workspaces:
        return self.memo.get("workspaces", lambda: Workspaces(self.lattice.device))

    @property
    def last_solve(self) -> SolveReport | None:
        """The report of this thread's latest solve with this map, or with one made from it, such as its adjoint."""
        return getattr(self.memo.find("reports"), "latest", None)

    def report(self, report: SolveReport) -> None:
        self.memo.get("reports", threading.local).latest = report


class Adaptor(LinearMap):
    """A map that is made from another. It holds nothing of its own, so it costs nothing to make."""

    def __init__(self, inner: LinearMap) -> None:
        super().__init__(inner.lattice, inner.memo, (*inner.role, type(self)))
        self.inner = inner

    @property
    def space(self) -> Space:
        return self.inner.space

    @property
    def fastest(self) -> Type:
        return self.inner.fastest

    def update(self, thorough: bool = True) -> None:
        self.inner.update(thorough)

    def pending_bytes(self) -> float:
        return self.inner.pending_bytes()

    def workspace(self, key: Hashable, size: float, make: Callable[[], Item]) -> Item:
        return self.inner.workspace((type(self), key), size, make)


class Adjoint(Adaptor):
    def bind(self, precision: Type, columns: int) -> Operator:
        return AdjointOperator(self.inner.bind(precision, columns))

    @property
    def adjoint(self) -> LinearMap:
        return self.inner


class Normal(Adaptor):
    is_positive = True

    def bind(self, precision: Type, columns: int) -> Operator:
        return NormalOperator(self.inner.bind(precision, columns))


class FunctionMap(LinearMap):
    def __init__(self, space: Space, function: FieldFunction, adjoint: FieldFunction | None, positive: bool) -> None:
        super().__init__(space.lattice)
        self._space, self.is_positive = space, positive
        self._functions = function, function if positive else adjoint

    @property
    def space(self) -> Space:
        return self._space

    @property
    def fastest(self) -> Type:
        return F32

    def bind(self, precision: Type, columns: int) -> Operator:
        return FunctionOperator(self.space, precision, columns, *self._functions)

    def workspace(self, key: Hashable, size: float, make: Callable[[], Item]) -> Item:
        return make()  # it would keep the function, and so perhaps this map, alive


def linear_map(
    function: FieldFunction, like: Field, *, adjoint: FieldFunction | None = None, positive: bool = False
) -> LinearMap:
    """The map v -> function(v) on fields with the sites and element of `like`.

    The function gets fields of any number of columns, in single or double precision, and returns a new one. Say that
    it is `positive` if it is Hermitian with no negative eigenvalue. Otherwise CG and eigenpairs need its `adjoint`.
    """
    require_type(like, Field, "linear_map")
    if not callable(function) or not (adjoint is None or callable(adjoint)):
        raise InputError("linear_map needs a function of one field, and perhaps another as its adjoint")
    if not like.element.is_complex:
        raise InputError("a linear map acts on complex fields, not on real ones")
    return FunctionMap(Space(like.sites, like.element), function, adjoint, bool(positive))


def positive(A: LinearMap, purpose: str) -> LinearMap:
    """A itself if it is positive, and otherwise A†A."""
    require_type(A, LinearMap, purpose)
    return A if A.is_positive else A.normal
