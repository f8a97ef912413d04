"""The Möbius operator."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices import Table
from quarkstream.dirac.action import ANTIPERIODIC, finite
from quarkstream.dirac.balanced import Balance, Balanced
from quarkstream.dirac.mobius import walls
from quarkstream.dirac.mobius.fifth import FifthMatrix, balance, inverted, shift
from quarkstream.dirac.mobius.solving import solve
from quarkstream.dirac.wilson import WilsonHopping
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F64, Type
from quarkstream.lattice import Field, GaugeField
from quarkstream.solvers.space import Space
from quarkstream.solvers.system import System

MOST_SLICES = 128


def _for_each_slice(name: str, values: Any, ls: int) -> np.ndarray:
    given = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if len(given) not in (1, ls):
        raise InputError(f"{name} is one number, or one for each of the {ls} slices, not {len(given)}")
    numbers = np.array([finite(name, value, complex) for value in given])
    return np.broadcast_to(numbers if numbers.imag.any() else numbers.real, ls)


def checked_parameters(m5: float, ls: int, **coefficients: Any) -> tuple[Any, ...]:
    """m5, ls, and an array over the slices for each of `coefficients`."""
    m5, ls = finite("m5", m5), whole_number("ls", ls, 2, MOST_SLICES)
    if ls % 2:
        raise InputError(f"ls must be even, not {ls}")
    if m5 <= 0:
        raise InputError(f"m5 must be positive, not {m5}: the Wilson operator inside has the mass -m5")
    return m5, ls, *(_for_each_slice(name, values, ls) for name, values in coefficients.items())


class Mobius(WilsonHopping):
    """Domain-wall quarks: D = (b Dw + 1) + (c Dw - 1) L, where Dw has the mass -m5 (docs/domain-wall.md).

    `b` and `c` are real or complex, and one number or one for each of the `ls` slices. Shamir's action is b=1, c=0.
    `solve` takes and returns four-dimensional fields.

    Five-dimensional fields hold phi = C psi with C = b + c L. Then D psi = A phi - H phi / 2, with Wilson's hop and
    A = 4 - m5 + (1 - L) / C, and that is what `@` gives for phi.
    """

    is_indefinite = True
    regulator = 1.0
    replaceable = ("mass", "b", "c")

    def __init__(
        self,
        U: GaugeField,
        *,
        mass: float,
        m5: float,
        ls: int,
        b: complex | Sequence[complex] = 1.5,
        c: complex | Sequence[complex] = 0.5,
        boundary: Sequence[complex] = ANTIPERIODIC,
        xi0: float = 1.0,
        nu: float = 1.0,
    ) -> None:
        super().__init__(U, boundary, xi0, nu)
        self.mass = finite("mass", mass)
        self.m5, self.ls, self.b, self.c = checked_parameters(m5, ls, b=b, c=c)
        if not (self.b + self.c).all():
            raise InputError("b + c must not be zero")
        self.site_inverse(F64)  # refuses singular matrices now

    def with_mass(self, *, mass: float) -> Self:
        """The operator at another mass, which shares this one's links. Mass 1 is that of the Pauli-Villars field."""
        return self.replace(mass=finite("mass", mass))

    @property
    def definition(self) -> Hashable:
        return self.boundary, self.weights, self.time_boundary.name

    @property
    def space(self) -> Space:
        return super().space._replace(group=self.ls)

    @property
    def _diagonal(self) -> float:
        """Of Dw."""
        return float(sum(self.weights) - self.m5)

    @property
    def to_phi(self) -> np.ndarray:
        return np.diag(self.b) + self.c[:, None] * shift(self.ls, self.mass)  # type: ignore[no-any-return]

    @property
    def to_psi(self) -> np.ndarray:
        return inverted(self.to_phi, "b + c L")

    def _site_matrices(self) -> np.ndarray:
        unit = np.eye(self.ls)
        return self._diagonal * unit + (unit - shift(self.ls, self.mass)) @ self.to_psi  # type: ignore[no-any-return]

    def site_term_of(self, prepared: None) -> Any:
        return self.memo.get("site term", lambda: FifthMatrix.of(self.U.device, self._site_matrices(), F64))

    def _inverse_matrices(self) -> np.ndarray:
        return -self.hop_factor * inverted(self._site_matrices(), "the operator's part within a site")

    def site_inverse(self, precision: Type) -> FifthMatrix:
        key = ("site inverse", precision)
        return self.memo.get(key, lambda: FifthMatrix.of(self.U.device, self._inverse_matrices(), precision))

    def _balance(self, precision: Type, columns: int) -> Balance:
        def make() -> Balance:
            return balance(self.U.device, self._inverse_matrices(), self.mass, precision, columns)

        return self.memo.get(("balance", precision, columns), make)

    @property
    def reduced(self) -> Balanced:
        return Balanced(self, self._balance)

    def system(self, source: Field, solution: Field, first: int, columns: int) -> System:
        return self.reduced.whole_system(source, solution, first, columns)

    def on_walls(self, eta: Field, vectors: range, factors: np.ndarray | float = 1.0) -> Field:
        """chi for some columns of eta: P+ eta on the first slice and P- eta on the last, times those `factors`."""
        return walls.spread(eta, vectors, walls.edges(self.ls, 0, -1) * factors, self.space.mask)

    def lifted(self, eta: Field, vectors: range) -> Field:
        """(1 - c Dw) chi, the five-dimensional source."""
        chi = self.on_walls(eta, vectors)
        weights = np.transpose([1 - self.c * self._diagonal, -self.hop_factor * self.c])
        walls.hop_and_add(out := chi.like(), self.hopping(F64, chi.columns), chi, Table(chi.device, weights, F64))
        return out

    def project(self, out: Field, vectors: range, phi: Field, cut: int = 0) -> None:
        """Make some columns of `out` P+ psi_(cut-1) + P- psi_cut: the quark field, or at ls/2 the midpoint's."""
        walls.gather(out, vectors, phi, np.einsum("ks,kst->kt", walls.edges(self.ls, cut - 1, cut), self.to_psi))

    solve = solve  # type: ignore[assignment]
