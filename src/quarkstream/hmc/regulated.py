"""A single flavour of an action that divides by the determinant of a heavy Pauli-Villars field."""

from quarkstream.dirac.variation import divided
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.pseudofermions import Rational


class RationalRatio(Rational):
    """S = v† K^-power v with v = K'^(power/2) φ, which weighs (det K / det K')^power. K' is M†M at the regulator."""

    def draw(self, draws: Draws) -> float:
        action = super().draw(draws)
        self._phi = self._times_power(-self.power / 2, self._phi, self.quark.regulator)
        return action

    def action(self) -> float:
        return self._action_of(self._times_power(self.power / 2, self._phi, self.quark.regulator))

    def add_gradient(self, slack: float) -> None:
        tol, regulator = self._force_tol(slack), self.quark.regulator
        heavy, root = self.quark.operator(regulator), self._fractions(self.power / 2, tol)
        from_phi = self._solutions(root, self._phi, tol, regulator)
        v = self._summed(root, self._phi, from_phi)
        fractions, from_v = self._add_gradient_of(v, tol)
        w = self._summed(fractions, v, from_v)
        # 2 Re w† dv, where each fraction changes by -weight X dK' X, with X = 1 / (K' + shift).
        for weight, x, y in zip(root.weights, from_phi, self._solutions(root, w, tol, regulator)):
            for left, right in ((x, y), (y, x)):
                self.variation.add_product(heavy, -2 * weight, divided(heavy, heavy.even_odd @ left), right)
