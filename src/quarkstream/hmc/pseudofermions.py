"""The terms of a quark's determinant, det D = det A det M, with the site term A and the even-odd operator M."""

from __future__ import annotations

from typing import TYPE_CHECKING

from quarkstream.dirac.action import Action
from quarkstream.dirac.variation import apply_site_term, divided, log_determinant
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.rational import Fractions, power_of
from quarkstream.hmc.solves import solve_even_odd
from quarkstream.hmc.terms import Term
from quarkstream.kernel.ir import F64
from quarkstream.lattice import Field, blas
from quarkstream.lattice.random import fill_with_gaussians
from quarkstream.solvers.multishift import multishift_cg

if TYPE_CHECKING:
    from quarkstream.hmc.quarks import Flavours

ACTION_TOL = 1e-10  # of the solves and rational functions on which the distribution rests
_LOOSEST_TOL = 1e-2


class QuarkTerm(Term):
    def __init__(self, name: str, quark: Flavours) -> None:
        self.name, self.quark, self.sector = f"{quark.name}.{name}", quark, quark.sea
        self.variation = quark.sea.variation

    def noise(self, draws: Draws, vectors: int) -> Field:
        space = self.quark.operator().even_odd.space
        noise = space.vector(F64, vectors * space.group)
        fill_with_gaussians(noise, draws.key, draws.first_column(self.name), space.mask)
        return noise

    def _force_tol(self, slack: float, adjoint: bool = False) -> float:
        return min((self.adjoint_tol if adjoint and self.adjoint_tol else self.tol) * slack, _LOOSEST_TOL)


class SiteDeterminant(QuarkTerm):
    """S = -power log |det A|."""

    def __init__(self, quark: Flavours, power: float) -> None:
        super().__init__("site", quark)
        self.power = power

    def action(self) -> float:
        return -self.power * log_determinant(self.quark.operator())

    def add_gradient(self, slack: float) -> None:
        self.variation.add_log_determinant(self.quark.operator(), -self.power)


class Ratio(QuarkTerm):
    """S = |M⁻¹ M' φ|², which weighs det M†M / det M'†M' for each column. Without a `heavier` mass, M' is 1."""

    solves = True

    def __init__(self, quark: Flavours, rung: int, mass: float | None, heavier: float | None, columns: int) -> None:
        super().__init__(str(rung), quark)
        self.rung, self.mass, self.heavier, self.columns = rung, mass, heavier, columns
        self._guesses: dict[bool, tuple[float, Field]] = {}  # for M and for the adjoint, with their times

    @property
    def by_multigrid(self) -> bool:
        return self.quark.solver(self.rung) == "multigrid"

    def forget(self) -> None:
        self._guesses = {}

    def draw(self, draws: Draws) -> float:
        noise = self.noise(draws, self.columns)
        self._phi = self.quark.operator(self.mass).even_odd @ noise
        if self.heavier is not None:
            self._phi = self._solved(self.quark.operator(self.heavier), self.rung + 1, self._phi, ACTION_TOL, None)
        self._guesses = {False: (self.quark.sea.space.time, noise)}
        return float(noise.norm2().sum())

    def _solution(self, tol: float) -> Field:
        source = self._phi if self.heavier is None else self.quark.operator(self.heavier).even_odd @ self._phi
        return self._solve(source, tol, adjoint=False)

    def action(self) -> float:
        return float(self._solution(ACTION_TOL).norm2().sum())

    def add_gradient(self, slack: float) -> None:
        x, D = self._solution(self._force_tol(slack)), self.quark.operator(self.mass)
        # M† = A† N A†⁻¹, where N is the even-odd operator of D†. So this is A†⁻¹ M†⁻¹ x.
        y = self._solve(divided(D, x), self._force_tol(slack, adjoint=True), adjoint=True)
        self.variation.add_product(D, -2.0, y, x)
        if self.heavier is not None:
            heavier = self.quark.operator(self.heavier)
            apply_site_term(y, undivided := y.like(), D.site_term, True, 1)
            self.variation.add_product(heavier, 2.0, divided(heavier, undivided), self._phi)

    def _solve(self, rhs: Field, tol: float, adjoint: bool) -> Field:
        """Only a solution from the same moment serves as a guess. Earlier ones would act like friction."""
        D, now = self.quark.operator(self.mass), self.quark.sea.space.time
        time, guess = self._guesses.get(adjoint, (now, None))
        solution = self._solved(D.adjoint if adjoint else D, self.rung, rhs, tol, guess if time == now else None)
        self._guesses[adjoint] = now, solution
        return solution

    def _solved(self, D: Action, rung: int, rhs: Field, tol: float, guess: Field | None) -> Field:
        with self.quark.sea.timing(f"solves of {self.name}"):
            solved = solve_even_odd(D, rhs, tol, guess, self.quark.solver(rung))
        self.iterations += solved.products
        if D.is_adjoint:
            self.adjoint_residual = max(self.adjoint_residual, solved.residual)
        else:
            self.residual = max(self.residual, solved.residual)
        return solved.solution


class Rational(QuarkTerm):
    """S = φ† K^-power φ, which weighs det K^power. K is M if that is positive, and otherwise M†M."""

    solves = True

    def __init__(self, quark: Flavours, power: float) -> None:
        super().__init__("rational", quark)
        self.power = power

    def _fractions(self, exponent: float, error: float) -> Fractions:
        assert self.quark.splitting.range
        if exponent == -1:
            return Fractions(0.0, (1.0,), (0.0,))
        return power_of(exponent, *self.quark.splitting.range, max(error, ACTION_TOL))

    def _solutions(self, fractions: Fractions, source: Field, tol: float, mass: float | None = None) -> list[Field]:
        M = self.quark.operator(mass).even_odd
        with self.quark.sea.timing(f"solves of {self.name}"):
            found = multishift_cg(M, source, fractions.shifts, tol)
        assert M.last_solve
        self.iterations += M.last_solve.iterations
        self.residual = max(self.residual, M.last_solve.residual)
        return found

    def _summed(self, fractions: Fractions, source: Field, solutions: list[Field]) -> Field:
        blas.combine(out := source.like(), [(fractions.constant, source)])
        for term in zip(fractions.weights, solutions):
            blas.combine(out, [(1, out), term])
        return out

    def _times_power(self, exponent: float, source: Field, mass: float | None = None) -> Field:
        fractions = self._fractions(exponent, ACTION_TOL)
        return self._summed(fractions, source, self._solutions(fractions, source, ACTION_TOL, mass))

    def draw(self, draws: Draws) -> float:
        noise = self.noise(draws, 1)
        self._phi = self._times_power(self.power / 2, noise)
        return float(noise.norm2().sum())

    def action(self) -> float:
        return self._action_of(self._phi)

    def _action_of(self, phi: Field) -> float:
        return float(phi.inner(self._times_power(-self.power, phi)).real.sum())

    def add_gradient(self, slack: float) -> None:
        self._add_gradient_of(self._phi, self._force_tol(slack))

    def _add_gradient_of(self, phi: Field, tol: float) -> tuple[Fractions, list[Field]]:
        """At fixed phi. It returns the parts of K^-power phi."""
        D, fractions = self.quark.operator(), self._fractions(-self.power, tol)
        solutions = self._solutions(fractions, phi, tol)
        for weight, x in zip(fractions.weights, solutions):
            if D.even_odd.is_positive:
                self.variation.add_product(D, -weight, divided(D, x), x)
            else:
                self.variation.add_product(D, -2 * weight, divided(D, D.even_odd @ x), x)
        return fractions, solutions
