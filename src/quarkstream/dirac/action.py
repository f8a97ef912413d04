"""The base of all quark actions. It derives the product, the adjoint, the even-odd form and the solve."""

from __future__ import annotations

import cmath
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from numbers import Number
from typing import Any, ClassVar, Self

import numpy as np

from quarkstream.devices.memo import Item
from quarkstream.devices.rehearsal import in_earnest
from quarkstream.dirac.derived import Recipe, in_precision
from quarkstream.dirac.following import MapOfLinks
from quarkstream.dirac.links import Form, hop_links
from quarkstream.dirac.schur import EvenOddSystem, SchurOperator
from quarkstream.dirac.stencil import (
    Hop,
    Masked,
    MaskedField,
    Multiple,
    SiteTerm,
    Stencil,
    WholeOperator,
    apply_hop,
    apply_stencil,
)
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import ODD, Field, GaugeField
from quarkstream.lattice.field import SomeField
from quarkstream.solvers.driver import solve
from quarkstream.solvers.maps import Adaptor, LinearMap, Shifted
from quarkstream.solvers.operator import FunctionOperator, Operator, store
from quarkstream.solvers.space import Space
from quarkstream.solvers.system import System

ANTIPERIODIC = (1, 1, 1, -1)


def finite(name: str, value: Any, kind: type = float) -> Any:
    try:
        number = kind(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not cmath.isfinite(number):
        raise InputError(f"{name} must be finite, not {value}")
    return number


class Action(MapOfLinks):
    """D = A + hop_factor H on a gauge field, where A acts within a site and H hops to the other parity.

    A subclass gives `element`, `hop_at` and `site_term_of`, and may prepare its own links (docs/actions.md).
    `boundary` holds the phase on the links that leave the last slice of each direction.
    """

    element: ClassVar[Element]
    hop_factor: ClassVar[float] = 1
    even_odd_is_positive: ClassVar[bool] = False
    tastes: ClassVar[int] = 1  # the flavours that det D stands for
    regulator: ClassVar[float | None] = None  # the mass of a Pauli-Villars field, by whose determinant HMC divides
    plain_form: ClassVar[Hashable] = Form.WHOLE  # the form of the links that forces differentiate
    system_type: ClassVar[type[EvenOddSystem]] = EvenOddSystem

    def __init__(self, U: GaugeField, boundary: Sequence[complex] = ANTIPERIODIC) -> None:
        super().__init__(U)
        if np.shape(boundary) != (4,):
            raise InputError(f"boundary must be four phases, not {boundary!r:.60}")
        self.boundary = tuple(finite("boundary", phase, complex) for phase in boundary)
        self.is_adjoint = False

    @staticmethod
    @abstractmethod
    def hop_at(x: Site, links: Any, psi: Any, adjoint: bool) -> Any:
        """Inside a kernel: H psi at x, or H† psi."""

    @abstractmethod
    def site_term_of(self, prepared: Any) -> SiteTerm | complex:
        """A, from the result of `prepare_site` and this operator's masses. It launches nothing."""

    def prepare_links(self, U: GaugeField, precision: Type, form: Any) -> Any:
        """What `hop_at` gets. By default, links.at(x, mu, sign) leads to each neighbour, with the boundary's phase."""
        return hop_links(U, self.time_boundary, self.boundary, (1, 1, 1, 1), precision, form)

    def link_form(self, precision: Type, columns: int) -> Hashable:
        """For actions that keep their links in several forms."""
        return Form.WHOLE

    def prepare_site(self, U: GaugeField) -> Any:
        """The fields of the site term that no mass enters, in double precision."""
        return None

    @property
    def even_odd_shifted(self) -> Shifted | None:
        """For actions whose mass only shifts the even-odd form."""
        return None

    @property
    def adjoint(self) -> Self:
        """D†."""
        if self._has_own_product and not self.memo.get("heeds is_adjoint", self._heeds_adjoint):
            raise InputError(f"{type(self).__name__}'s own @ must apply the adjoint if self.is_adjoint, and does not")
        return self._flipped()

    def _heeds_adjoint(self) -> bool:
        with in_earnest(self.U.device):
            a, b = (Field.empty(self.lattice, self.element, F64, self.space.group) for _ in range(2))
            self.space.randomise(a, seed=1)
            self.space.randomise(b, seed=2)
            product = self @ b
            gap = (a.inner(product) - (self._flipped() @ a).inner(b)).sum()
            return bool(abs(gap) ** 2 <= 1e-16 * product.norm2().sum())

    def _flipped(self) -> Self:
        other = copy(self)
        vars(other).update(is_adjoint=not self.is_adjoint, role=() if self.is_adjoint else ("adjoint",))
        return other

    @property
    def even_odd(self) -> EvenOdd:
        """M = 1 - B H B H on odd sites, with B = -hop_factor / A: the Schur complement of D, divided by A."""
        if self._has_own_product:
            raise InputError(f"{type(self).__name__} defines its own @, so it has no even-odd form: define hop_at")
        return EvenOdd(self)

    @property
    def space(self) -> Space:
        return Space(self.lattice.sites, self.element, self.time_boundary.interior())

    def _links(self, precision: Type, form: Hashable) -> Any:
        return self.prepare_links(self.U, precision, form)

    def _site(self, precision: Type) -> Any:
        if precision is F64:
            return self.prepare_site(self.U)
        return in_precision(self.derived(self.shared, Action._site, F64), precision)

    def _inverse(self, precision: Type) -> Any:
        if precision is F64:
            return self.site_term.scaled_inverse(-self.hop_factor)
        return in_precision(self.site_inverse(F64), precision)

    def links(self, precision: Type, columns: int) -> Any:
        return self.derived(self.shared, Action._links, precision, self.link_form(precision, columns))

    def hopping(self, precision: Type, columns: int) -> Hop:
        return self.hopping_with(self.links(precision, columns))

    def hopping_with(self, links: Any) -> Hop:
        """H, from the result of `prepare_links`."""
        return Hop(type(self).hop_at, links)

    def site_term_in(self, precision: Type) -> Any:
        term = self.site_term_of(self.derived(self.shared, Action._site, precision))
        return Multiple(term + 0.0) if isinstance(term, Number) else term  # type: ignore[operator]

    @property
    def site_term(self) -> Any:
        """A, in double precision."""
        return self.site_term_in(F64)

    def site_inverse(self, precision: Type) -> Any:
        """B = -hop_factor / A, so that D/A = 1 - B H."""
        return self.derived(self.memo, Action._inverse, precision)

    def stencil(self, precision: Type, columns: int) -> Stencil:
        hop = self.hopping(precision, columns)
        return Stencil(self.site_term, hop, self.hop_factor, self.space.mask, self.is_adjoint)

    def pending_bytes(self) -> float:
        made = {key.arguments[0] for key in self.shared.items if isinstance(key, Recipe) and key[0] is Action._links}
        size = sum(kind.bytes for kind in {F64, F32, self.fastest} - made)
        return Form.WHOLE.value.components * size * self.lattice.local_volume

    def check(self, psi: Field) -> None:
        self.space.check(psi, "the quark field", any_parity=True)

    def __matmul__(self, psi: SomeField) -> SomeField:
        """D psi, in the precision of psi."""
        self.check(psi)
        if psi.sites.parity is not None:
            raise InputError("D @ psi needs a field on all sites: D.hop takes one of a single parity")
        D, out = self.stencil(psi.precision, psi.columns), psi.like()
        apply_stencil(MaskedField(psi, D.mask), D, store, out, precision=psi.precision)
        return out

    def hop(self, psi: SomeField) -> SomeField:
        """H psi. If psi has one parity, the result has the other."""
        self.check(psi)
        sites = psi.sites if psi.sites.parity is None else self.lattice.parity[1 - psi.sites.parity]
        out, mask = type(psi).empty(sites, self.element, psi.precision, psi.columns), self.space.mask
        hop = self.hopping(psi.precision, psi.columns)
        apply_hop(out, hop, MaskedField(psi, mask), self.is_adjoint, Masked(Multiple(1), mask), precision=psi.precision)
        return out

    solve = solve

    @property
    def _has_own_product(self) -> bool:
        """If a subclass has redefined `@`, that alone says what the operator is."""
        return type(self).__matmul__ is not Action.__matmul__

    @property
    def fastest(self) -> Type:
        return F32 if self._has_own_product else self.lattice.device.fastest

    def bind(self, precision: Type, columns: int) -> Operator:
        if self._has_own_product:
            return FunctionOperator(self.space, precision, columns, self.__matmul__, self._flipped().__matmul__)
        return WholeOperator(self.space, precision, columns, self.stencil(precision, columns))

    def workspace(self, key: Hashable, size: float, make: Callable[[], Item]) -> Item:
        return make() if self._has_own_product else super().workspace(key, size, make)

    @property
    def reduced(self) -> LinearMap:
        return self if self._has_own_product else self.even_odd

    def system(self, source: Field, solution: Field, first: int, columns: int) -> System:
        if self._has_own_product:
            return super().system(source, solution, first, columns)
        D = self.stencil(F64, columns)
        return self.system_type(self.space, source, solution, first, columns, D, Masked(self.site_inverse(F64), D.mask))

    def even_from_odd(self, odd: Field, even: Field) -> None:
        """Fill the even sites so that D psi vanishes on them."""
        inverse = Masked(self.site_inverse(odd.precision), self.space.mask)
        apply_hop(
            even, self.hopping(odd.precision, odd.columns), odd, self.is_adjoint, inverse, precision=odd.precision
        )


class EvenOdd(Adaptor):
    inner: Action

    def __init__(self, D: Action) -> None:
        super().__init__(D)
        self.is_positive, self.is_indefinite = D.even_odd_is_positive, D.is_indefinite

    @property
    def space(self) -> Space:
        return self.inner.space._replace(sites=self.lattice.parity[ODD])

    @property
    def shifted(self) -> Shifted | None:
        return self.inner.even_odd_shifted

    @property
    def fastest(self) -> Type:
        return F32 if self.shifted else self.inner.fastest  # its scale may be beyond 16 bits

    def bind(self, precision: Type, columns: int) -> SchurOperator:
        D, space = self.inner, self.space
        hop, inverse = D.hopping(precision, columns), Masked(D.site_inverse(precision), space.mask)
        return SchurOperator(space, precision, columns, hop, inverse, D.is_adjoint)
