"""The quantum numbers of operators, which those of one matrix must share."""

import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from math import prod

import numpy as np

from quarkstream.errors import InputError
from quarkstream.measure.distillation.operators import Hadron, Interpolator, Term
from quarkstream.measure.gammas import gamma_matrix

Change = Callable[[Hadron], Hadron]
_CONJUGATION = gamma_matrix("Cg5 g5")
_CYCLE = (np.eye(4) + sum(map(gamma_matrix, ("gx gy", "gy gz", "gz gx")))) / 2  # turns gamma_x into gamma_y, and so on
_MIRRORS = {
    "xyz": "parity",
    **{axis: f"behaviour in a mirror across {axis}" for axis in "xyz"},
    **{"xyz".replace(axis, ""): f"spin: half a turn about {axis} tells them apart" for axis in "xyz"},
}


def flavour_content(term: Term) -> dict[str, int]:
    """Quarks less antiquarks."""
    content = Counter(flavour for hadron in term for flavour in hadron.flavours[hadron.is_meson :])
    content.subtract(hadron.flavours[0] for hadron in term if hadron.is_meson)
    return {flavour: number for flavour, number in sorted(content.items()) if number}


def _momentum(term: Term) -> tuple[float, ...]:
    return tuple(np.sum([hadron.momentum for hadron in term], axis=0).round(9).tolist())


def _turned_spin(hadron: Hadron, matrix: np.ndarray) -> np.ndarray:
    if hadron.is_meson:
        return np.asarray(matrix.conj().T @ hadron.spin @ matrix)
    return np.asarray(np.einsum("abc,ai,bj,ck->ijk", hadron.spin, matrix, matrix, matrix, optimize=True))


def reflected(axes: str, hadron: Hadron) -> Hadron:
    spin = _turned_spin(hadron, gamma_matrix(" ".join(f"g{axis} g5" for axis in axes)))
    sign = (-1) ** sum(letter in axes for letter in "".join(hadron.derivative))
    momentum = (-p if axis in axes else p for axis, p in zip("xyz", hadron.momentum))
    return Hadron.of(hadron.flavours, sign * spin, momentum, hadron.derivative)


def cycled(hadron: Hadron) -> Hadron:
    """Turned so that x becomes y, y becomes z, and z becomes x."""
    letters = str.maketrans("xyz", "yzx")
    paths = [path.translate(letters) for path in ([hadron.derivative] if hadron.is_meson else hadron.derivative)]
    derivative = paths[0] if hadron.is_meson else tuple(paths)
    return Hadron.of(hadron.flavours, _turned_spin(hadron, _CYCLE), np.roll(hadron.momentum, 1), derivative)


def _conjugated(renaming: Mapping[str, str], meson: Hadron) -> Hadron:
    spin = (_CONJUGATION @ meson.spin @ _CONJUGATION.conj().T).T * (-1) ** len(meson.derivative)
    flavours = [renaming.get(flavour, flavour) for flavour in meson.flavours[::-1]]
    return Hadron.of(flavours, spin, meson.momentum, meson.derivative[::-1])


def _on_noise(operator: Interpolator, seed: int) -> complex:
    """Its value if each product of quark fields were a random number."""

    def value(hadron: Hadron) -> complex:
        stream = zlib.crc32(repr(hadron._replace(entries=b"")).encode())
        return complex(hadron.spin.ravel() @ np.random.default_rng([seed, stream]).normal(size=hadron.spin.size))

    return sum(weight * prod(map(value, term)) for term, weight in operator.terms.items())


def eigenvalue(operator: Interpolator, change: Change) -> complex | None:
    """The factor by which the change multiplies the operator, if it does no more than that."""
    changed = operator.transformed(change)
    (a, new_a), (b, new_b) = ((_on_noise(operator, seed), _on_noise(changed, seed)) for seed in range(2))
    return complex(np.round(new_a / a, 6)) if a and abs(a * new_b - b * new_a) < 1e-9 * abs(a * b) else None


def _symmetries(operators: Sequence[Interpolator], quarks: Mapping[str, Hashable]) -> Iterator[tuple[str, Change]]:
    yield from ((name, partial(reflected, axes)) for axes, name in _MIRRORS.items())
    if all(hadron.is_meson for operator in operators for hadron in operator.hadrons):
        yield "charge conjugation", partial(_conjugated, {})
        for a, b in combinations(quarks, 2):
            if quarks[a] == quarks[b]:
                yield "G-parity", partial(_conjugated, {a: b, b: a})


def check_channel(operators: Mapping[str, Interpolator], quarks: Mapping[str, Hashable], has_mirrors: bool) -> None:
    """`quarks` is equal for flavours that are the same quark. A twisted mass or boundary leaves no mirrors."""
    terms = [(name, term) for name, operator in operators.items() for term in operator.terms]
    (first, example) = terms[0]
    for name, term in terms:
        who = f"{first} and {name}" if name != first else f"the terms of {name}"
        if (ours := flavour_content(example)) != (theirs := flavour_content(term)):
            raise InputError(f"{who} differ in flavour: their quarks less antiquarks are {ours} and {theirs}")
        if _momentum(example) != _momentum(term):
            here, there = (", ".join(f"{p + 0:g}" for p in _momentum(each)) for each in (example, term))
            raise InputError(f"{who} differ in their total momentum: ({here}) and ({there})")
    for what, change in _symmetries(list(operators.values()), quarks) if has_mirrors else ():
        named = {eigenvalue(operator, change): name for name, operator in reversed(list(operators.items()))}
        if len(differing := sorted(name for value, name in named.items() if value is not None)) > 1:
            raise InputError(f"{differing[0]} and {differing[1]} differ in {what}")
