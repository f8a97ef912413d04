"""The even-odd operator between two weights, L (1/B - H B H) R, for an action that knows weights which suit it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.dirac.action import Action, EvenOdd
from quarkstream.dirac.schur import EvenOddSystem
from quarkstream.dirac.stencil import Hop, Masked, apply_hop
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, Field
from quarkstream.solvers.operator import AdjointInput, Finish, Operator
from quarkstream.solvers.space import Space


class Balance(NamedTuple):
    """Site terms, with which the operator is own - outer H inner H first.

    `first` acts on every neighbour, as `outer` does in the adjoint. So they hold only what does not commute with H.
    """

    own: Any
    outer: Any
    inner: Any
    first: Any
    left: Any
    right: Any


class _Weighted(NamedTuple):
    """Inside a kernel: a field times a term that is the same on all sites."""

    field: Any
    term: Any
    adjoint: bool

    def __getitem__(self, x: Site) -> Any:  # type: ignore[override]
        field, term, adjoint = self
        return term.apply(x, field[x], adjoint)


@Kernel
def _balanced(
    x: Site, v: Any, hop: Hop, even: Any, own: Any, last: Any, adjoint: bool, finish: Any, *rest: Any
) -> None:
    hopped = last.apply(x, hop.at(x, even, adjoint), adjoint)
    finish(x, own.apply(x, v[x], adjoint) - hopped, *rest)


@Kernel
def multiply(x: Site, field: Any, term: Any, adjoint: bool = False) -> None:
    field[x] = term.apply(x, field[x], adjoint)


class BalancedOperator(Operator):
    def __init__(self, space: Space, precision: Type, columns: int, hop: Hop, terms: Balance, adjoint: bool) -> None:
        super().__init__(space, precision, columns)
        self._hop, self._terms, self._is_adjoint = hop, terms, adjoint
        self.scratch = space._replace(sites=self.lattice.parity[EVEN]).vector(precision, columns)

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._hop_twice(v, self._is_adjoint, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        self._hop_twice(v.vector, not self._is_adjoint, finish, *arguments)

    def _hop_twice(self, v: Field, adjoint: bool, *finish: Any) -> None:
        terms, hop, precision = self._terms, self._hop, self.precision
        first, last = (terms.outer, terms.first) if adjoint else (terms.first, terms.outer)
        inner, last = Masked(terms.inner, self.space.mask), Masked(last, self.space.mask)
        apply_hop(self.scratch, hop, _Weighted(v, first, adjoint), adjoint, inner, precision=precision)
        _balanced(v, hop, self.scratch, terms.own, last, adjoint, *finish, precision=precision)


class _BalancedSystem(EvenOddSystem):
    right: Any

    def correct(self, correction: Field, factors: np.ndarray) -> None:
        multiply(correction, self.right, self._equation.D.adjoint)
        super().correct(correction, factors)


class Balanced(EvenOdd):
    def __init__(self, D: Action, balance: Callable[[Type, int], Balance]) -> None:
        """`balance` takes a precision and a number of columns."""
        super().__init__(D)
        self._balance = balance

    def bind(self, precision: Type, columns: int) -> Any:
        D, terms = self.inner, self._balance(precision, columns)
        return BalancedOperator(self.space, precision, columns, D.hopping(precision, columns), terms, D.is_adjoint)

    def whole_system(self, source: Field, solution: Field, first: int, columns: int) -> EvenOddSystem:
        """The action's equation, whose residual is a right-hand side for this map."""
        D, terms, mask = self.inner, self._balance(F64, columns), self.space.mask
        left, right = (terms.right, terms.left) if D.is_adjoint else (terms.left, terms.right)
        stencil, inverse = D.stencil(F64, columns), Masked(D.site_inverse(F64), mask)
        system = _BalancedSystem(D.space, source, solution, first, columns, stencil, inverse)
        system.left, system.right = Masked(left, mask), right
        return system
