"""Interpolating operators: sums of products of mesons and baryons."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from numbers import Complex
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.dirac.distilled import Momentum
from quarkstream.errors import InputError
from quarkstream.measure.checks import check_momenta
from quarkstream.measure.distillation.elementals import check_legs, check_path
from quarkstream.measure.gammas import Gamma, gamma_matrix
from quarkstream.measure.projection import AT_REST

_MOST_HADRONS = 3


class Hadron(NamedTuple):
    """An antiquark and a quark, or three quarks, summed over a time slice."""

    flavours: tuple[str, ...]
    entries: bytes  # of `spin`
    momentum: Momentum
    derivative: Any  # as the elementals take it

    @classmethod
    def of(cls, flavours: Sequence[str], spin: np.ndarray, momentum: Iterable[float], derivative: Any) -> "Hadron":
        px, py, pz = (p + 0.0 for p in map(float, momentum))
        return cls(tuple(flavours), (np.asarray(spin, complex) + 0).tobytes(), (px, py, pz), derivative)  # without -0

    @property
    def spin(self) -> np.ndarray:
        """An index for each of its quarks."""
        return np.frombuffer(self.entries, complex).reshape([4] * len(self.flavours))

    @property
    def is_meson(self) -> bool:
        return len(self.flavours) == 2


Term = tuple[Hadron, ...]


class Interpolator:
    """Made by `meson_operator` and `baryon_operator`. They add, and multiply with numbers and with each other."""

    __array_ufunc__ = None  # so that a NumPy number times one comes here

    def __init__(self, terms: Iterable[tuple[Term, complex]]) -> None:
        summed: defaultdict[Term, complex] = defaultdict(complex)
        for term, weight in terms:
            if len(term) > _MOST_HADRONS or sum(not hadron.is_meson for hadron in term) > 1:
                raise InputError(
                    f"an operator is a product of at most {_MOST_HADRONS} hadrons, with at most one baryon"
                )
            summed[tuple(sorted(term))] += weight
        if not np.isfinite(list(summed.values())).all():
            raise InputError("an operator's coefficients must be finite")
        self.terms = {term: weight for term, weight in summed.items() if weight}

    def __add__(self, other: "Interpolator") -> "Interpolator":
        if not isinstance(other, Interpolator):
            return NotImplemented
        return Interpolator([*self.terms.items(), *other.terms.items()])

    def __radd__(self, other: int) -> "Interpolator":
        """So that `sum` works."""
        return self if other == 0 else NotImplemented

    def __mul__(self, other: "Interpolator | complex") -> "Interpolator":
        if isinstance(other, Interpolator):
            return Interpolator((a + b, v * w) for (a, v), (b, w) in product(self.terms.items(), other.terms.items()))
        if not isinstance(other, Complex):
            return NotImplemented
        return Interpolator((term, weight * complex(other)) for term, weight in self.terms.items())

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> "Interpolator":
        return self * (1 / divisor)

    def __neg__(self) -> "Interpolator":
        return self * -1

    def __sub__(self, other: "Interpolator") -> "Interpolator":
        return self + -other

    @property
    def hadrons(self) -> set[Hadron]:
        return {hadron for term in self.terms for hadron in term}

    def transformed(self, change: Callable[[Hadron], Hadron]) -> "Interpolator":
        return Interpolator((tuple(map(change, term)), weight) for term, weight in self.terms.items())

    def __repr__(self) -> str:
        return f"<Interpolator of {len(self.terms)} terms>"


def _single(flavours: Sequence[Any], spin: np.ndarray, momentum: Any, derivative: Any) -> Interpolator:
    if not all(isinstance(flavour, str) and flavour for flavour in flavours):
        raise InputError(f'flavours are names such as "u", not {flavours!r:.60}')
    hadron = Hadron.of(flavours, spin, check_momenta("momentum", momentum, many=False), derivative)
    return Interpolator([((hadron,), 1)])


def meson_operator(
    antiquark: str, quark: str, gamma: Gamma = "g5", momentum: Sequence[float] = AT_REST, derivative: str = ""
) -> Interpolator:
    """The sum over space of exp(i p·x) antiquark-bar gamma quark, with a `derivative` as in `meson_elementals`."""
    return _single((antiquark, quark), gamma_matrix(gamma), momentum, check_path(derivative))


def baryon_operator(
    first: str,
    second: str,
    third: str,
    diquark: Gamma = "Cg5",
    momentum: Sequence[float] = AT_REST,
    derivative: Sequence[str] = ("", "", ""),
    *,
    gamma: Gamma = "1",
    spin: int = 0,
    parity: int = 1,
) -> Interpolator:
    """The sum over space of exp(i p·x) eps (first^T diquark second) gamma third, in one component.

    That is `spin` 0 or 1 of those with gamma_t = `parity`. An array [4, 4, 4] as `diquark` gives all three spins.
    """
    if np.shape(diquark) == (4, 4, 4):
        tensor = np.array([gamma_matrix(matrix) for matrix in diquark])
    elif parity not in (1, -1):
        raise InputError(f"parity must be 1 or -1, not {parity!r:.60}")
    else:
        component = np.kron([1, parity], np.eye(2)[whole_number("spin", spin, most=1)]) / 2**0.5
        tensor = np.multiply.outer(gamma_matrix(diquark), component @ gamma_matrix(gamma))
    return _single((first, second, third), tensor, momentum, check_legs(derivative))


def two_pions(
    isospin: int, first: Sequence[float] = AT_REST, second: Sequence[float] = AT_REST, up: str = "u", down: str = "d"
) -> Interpolator:
    """Pions with two momenta, coupled to the highest component of `isospin` 0, 1 or 2."""

    def triplet(p: Sequence[float]) -> tuple[Interpolator, ...]:
        neutral = (meson_operator(up, up, "g5", p) - meson_operator(down, down, "g5", p)) / 2**0.5
        return -meson_operator(down, up, "g5", p), neutral, meson_operator(up, down, "g5", p)

    (plus, zero, minus), (other_plus, other_zero, other_minus) = triplet(first), triplet(second)
    return (
        (plus * other_minus - zero * other_zero + minus * other_plus) / 3**0.5,
        (plus * other_zero - zero * other_plus) / 2**0.5,
        plus * other_plus,
    )[whole_number("isospin", isospin, most=2)]


def check_operators(operators: Any, name: str = "operator") -> list[Interpolator]:
    listed = list(operators) if isinstance(operators, Iterable) else [operators]
    if not listed or not all(isinstance(each, Interpolator) for each in listed):
        raise InputError(f"{name}s must be a list of what meson_operator and baryon_operator make")
    for number, each in enumerate(listed):
        if not each.terms:
            raise InputError(f"{name} {number} is zero: its terms cancel")
    return listed
