"""The terms of a quark's determinant, det D = det A det M, with the site term A and the even-odd operator M."""

from __future__ import annotations

from typing import TYPE_CHECKING

from quarkstream.dirac.action import Action
from quarkstream.dirac.variation import apply_site_term, log_determinant
from quarkstream.hmc.guesses import Guesses
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.rational import Fractions, power_of
from quarkstream.hmc.terms import Term
from quarkstream.kernel.ir import F64
from quarkstream.lattice import ODD, Field, blas
from quarkstream.lattice.random import fill_with_gaussians
from quarkstream.solvers.driver import solve
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.multishift import multishift_cg

if TYPE_CHECKING:
    from quarkstream.hmc.quarks import Flavours

ACTION_TOL = 1e-10  # of the solves and rational functions on which the distribution rests
_LOOSEST_TOL = 1e-2


class QuarkTerm(Term):
    def __init__(self, name: str, quark: Flavours) -> None:
        self.name, self.quark, self.sector = f"{quark.name}.{name}", quark, quark.sea
        self.variation = quark.sea.variation

    def _noise(self, draws: Draws, columns: int) -> Field:
        space = self.quark.operator().even_odd.space
        noise = space.vector(F64, columns)
        fill_with_gaussians(noise, draws.key, draws.first_column(self.name), space.mask)
        return noise

    def _count(self, A: LinearMap) -> None:
        assert A.last_solve
        self.iterations += A.last_solve.iterations
        self.residual = max(self.residual, A.last_solve.residual)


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
        self.mass, self.heavier, self.columns = mass, heavier, columns
        self._guesses = Guesses(), Guesses()  # for M and M†

    def forget(self) -> None:
        for guesses in self._guesses:
            guesses.clear()

    def draw(self, draws: Draws) -> float:
        self.forget()
        noise = self._noise(draws, self.columns)
        self._phi = self.quark.operator(self.mass).even_odd @ noise
        if self.heavier is not None:
            self._phi = self._solve(self.heavier, self._phi, ACTION_TOL, Guesses())
        self._guesses[0].add(noise, self.quark.sea.space)
        return float(noise.norm2().sum())

    def _solution(self, tol: float) -> Field:
        source = self._phi if self.heavier is None else self.quark.operator(self.heavier).even_odd @ self._phi
        return self._solve(self.mass, source, tol, self._guesses[0])

    def action(self) -> float:
        return float(self._solution(ACTION_TOL).norm2().sum())

    def add_gradient(self, slack: float) -> None:
        tol = min(self.tol * slack, _LOOSEST_TOL)
        x = self._solution(tol)
        y = self._solve(self.mass, x, tol, self._guesses[1], adjoint=True)
        self.variation.add_product(self.quark.operator(self.mass), -2.0, y, x)
        if self.heavier is not None:
            self.variation.add_product(self.quark.operator(self.heavier), 2.0, y, self._phi)

    def _solve(self, mass: float | None, rhs: Field, tol: float, guesses: Guesses, adjoint: bool = False) -> Field:
        """M⁻¹ rhs is the odd part of D⁻¹ A rhs, and M†⁻¹ rhs that of A† D†⁻¹ rhs. On D, a solve can use multigrid."""
        D: Action = self.quark.operator(mass)
        source, out, space = Field.zeros(D.lattice, D.element, F64, rhs.columns), rhs.like(), self.quark.sea.space
        odd, guess = D.lattice.parity[ODD], guesses.predict(space)
        if adjoint:
            blas.copy(source, rhs, over=odd)
        else:
            apply_site_term(rhs, source, D.site_term, False, 1)
        if guess is not None:
            guess, known = Field.zeros(D.lattice, D.element, F64, rhs.columns), guess
            blas.copy(guess, known, over=odd)
        with self.quark.sea.timing(f"solves of {self.name}"):
            solver = self.quark.solver(mass)
            found = solve(D.adjoint if adjoint else D, source, tol, solver=solver, guess=guess, every_slice=False)
        self._count(D)
        self.quark.note(mass, D.last_solve)
        blas.copy(out, found)
        guesses.add(out, space)
        if adjoint:
            out, known = rhs.like(), out
            apply_site_term(known, out, D.site_term, True, 1)
        return out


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
        return power_of(exponent, *self.quark.splitting.range, error)

    def _solutions(self, fractions: Fractions, source: Field, tol: float) -> list[Field]:
        M = self.quark.operator().even_odd
        with self.quark.sea.timing(f"solves of {self.name}"):
            found = multishift_cg(M, source, fractions.shifts, tol)
        self._count(M)
        return found

    def _times_power(self, exponent: float, source: Field) -> Field:
        fractions, out = self._fractions(exponent, ACTION_TOL), source.like()
        terms = zip(fractions.weights, self._solutions(fractions, source, ACTION_TOL))
        blas.combine(out, [(fractions.constant, source)])
        for term in terms:
            blas.combine(out, [(1, out), term])
        return out

    def draw(self, draws: Draws) -> float:
        noise = self._noise(draws, 1)
        self._phi = self._times_power(self.power / 2, noise)
        return float(noise.norm2().sum())

    def action(self) -> float:
        return float(self._phi.inner(self._times_power(-self.power, self._phi)).real.sum())

    def add_gradient(self, slack: float) -> None:
        D, tol = self.quark.operator(), min(self.tol * slack, _LOOSEST_TOL)
        fractions = self._fractions(-self.power, max(tol, ACTION_TOL))
        for weight, x in zip(fractions.weights, self._solutions(fractions, self._phi, tol)):
            if D.even_odd.is_positive:
                self.variation.add_product(D, -weight, x, x)
            else:
                self.variation.add_product(D, -2 * weight, D.even_odd @ x, x)
