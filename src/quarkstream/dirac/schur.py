"""Even-odd preconditioning, for any action."""

from typing import Any, NamedTuple

from quarkstream.devices import Kernel, Scalars
from quarkstream.dirac.stencil import Hop, Masked, Multiple, Stencil, apply_hop
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, ODD, Field
from quarkstream.solvers.operator import AdjointInput, Finish, Operator
from quarkstream.solvers.space import Space
from quarkstream.solvers.system import ByTime, Columns, SiteNorms, System


@Kernel
def _schur(x: Site, odd: Any, hop: Hop, even: Any, last: Masked, adjoint: bool, finish: Finish, *rest: Any) -> None:
    hopped = last.apply(x, hop.at(x, even, adjoint), adjoint)
    finish(x, odd[x] - hopped, *rest)


class SchurOperator(Operator):
    """M = 1 - B H B H on odd sites, with B = -factor / A: the Schur complement of D, divided by A."""

    def __init__(self, space: Space, precision: Type, columns: int, hop: Hop, inverse: Masked, adjoint: bool) -> None:
        """With `adjoint`, it is that of D†."""
        super().__init__(space, precision, columns)
        self.hop, self.inverse, self.is_adjoint = hop, inverse, adjoint
        self.scratch = space._replace(sites=self.lattice.parity[EVEN]).vector(precision, columns)

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._hop_twice(v, self.inverse, self.is_adjoint, v, finish, *arguments)

    def adjoint_input(self, v: Field, scratch: Field | None = None) -> AdjointInput:
        return AdjointInput(v, self.vector() if scratch is None else scratch, self.inverse, self.is_adjoint)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        """M† v = v - H† B† H† B† v."""
        unit = self.inverse._replace(term=Multiple(1))
        self._hop_twice(v.weighted, unit, not self.is_adjoint, v.vector, finish, *arguments)

    def _hop_twice(self, start: Any, last: Masked, adjoint: bool, v: Any, *finish: Any) -> None:
        apply_hop(self.scratch, self.hop, start, adjoint, self.inverse, precision=self.precision)
        _schur(v, self.hop, self.scratch, last, adjoint, *finish, precision=self.precision)


class _Equation(NamedTuple):
    b: Columns
    psi: Columns
    D: Stencil
    inverse: Masked
    source_factor: Any  # 1 / A is B times this

    def residual(self, x: Site) -> Any:
        product = self.D.at(x, self.psi)
        return self.b[x] * self.D.mask.at(x) - product


@Kernel
def _solve_even(x: Site, eq: _Equation) -> None:
    hopped = eq.D.hop.at(x, eq.psi, eq.D.adjoint)
    eq.psi[x] = eq.inverse.apply(x, hopped + eq.b[x] * eq.source_factor, eq.D.adjoint)


@Kernel
def _odd_residual(x: Site, rhs: Any, eq: _Equation, weights: ByTime, total: Any) -> None:
    residual = eq.residual(x)
    total.accumulate(norm2(residual))
    rhs[x] = eq.inverse.apply(x, residual, eq.D.adjoint) * (eq.source_factor * weights.at(x))


@Kernel
def _site_norms(x: Site, norms: SiteNorms, eq: _Equation) -> None:
    norms.note(x, eq.residual(x), eq.psi[x])


class EvenOddSystem(System):
    """Corrections go to the odd sites, and the even sites follow from them."""

    def __init__(
        self, space: Space, source: Field, solution: Field, first: int, columns: int, D: Stencil, inverse: Masked
    ) -> None:
        super().__init__(space, source, solution, first, columns)
        self._equation = _Equation(self.source, self.solution, D, inverse, -1 / D.hop_factor)
        self.left = inverse  # the reduced map is this times 1/B - H B H

    def solve_even(self) -> None:
        _solve_even(self._equation, over=self.lattice.parity[EVEN], precision=F64, columns=self.columns)

    def launch_residual(self, rhs: Field, weights: ByTime, total: Scalars) -> None:
        self.solve_even()
        weighted, odd = self._equation._replace(inverse=self.left), self.lattice.parity[ODD]
        _odd_residual(rhs, weighted, weights, total, over=odd, precision=F64, columns=self.columns)

    def launch_site_norms(self, norms: SiteNorms) -> None:
        _site_norms(norms, self._equation, over=self.lattice.sites, precision=F64, columns=self.columns)
