"""The hadrons that a job file can name. To add some, give them a `Family`, and that a place in `FAMILIES`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations, combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from quarkstream import measure
from quarkstream.errors import InputError
from quarkstream.lattice import Field
from quarkstream.workflow.schema import unknown

# The gamma matrices, or sink:source, whose correlators are averaged.
MESONS = {
    "pion": ("g5",),
    "axial": ("gt g5:g5",),
    "rho": ("gx", "gy", "gz"),
    "a0": ("1",),
    "a1": ("gx g5", "gy g5", "gz g5"),
    "b1": ("gy gz", "gz gx", "gx gy"),
}
NUCLEONS = {"nucleon": "positive", "nucleon_minus": "negative"}
# The member of the multiplet that is contracted, and its patterns of quarks, where a is lighter than b and b than c.
_BARYONS = {
    "lambda": ("lambda", ["aab", "abc"]),
    "sigma": ("sigma0", ["aab", "abc"]),
    "xi": ("xi0", ["abb"]),
    "delta": ("delta++", ["aaa"]),
    "sigma_star": ("sigma*0", ["aab", "abc"]),
    "xi_star": ("xi*0", ["abb"]),
    "omega": ("omega", ["aaa"]),
}
_MINUS = "_minus"


class Family(NamedTuple):
    """Hadrons that are contracted together.

    `contract(hadrons, lines, time_boundary, momenta=, origin=)` gives an array [momentum, time] for each hadron.
    """

    names: Collection[str]
    flavours: Callable[[str, list[str]], Iterable[tuple[str, ...]]]  # a hadron's choices among quarks, lightest first
    contract: Callable[..., Iterable[np.ndarray]]
    is_meson: bool = False  # then its first line is an antiquark's, and its correlator comes back round the lattice
    element: str = "spinor"  # of its quarks' action


def plain_name(hadron: str) -> str:
    return "".join(hadron.split())


def gamma_pairs(meson: str) -> list[tuple[str, str]]:
    """The sink and source matrices of a named meson, of "gamma", of "sink:source" or of "spin@taste"."""
    spin, at, taste = meson.partition("@")
    parts = [each.partition(":") for each in MESONS.get(meson, [spin])]
    pairs = [(sink, source if colon else sink) for sink, colon, source in parts]
    try:
        for gamma in (*pairs[0], taste if at else "1"):
            measure.gamma_matrix(gamma)
    except InputError:
        unknown(f"hadron {meson!r}", meson, [*(name for family in FAMILIES for name in family.names), "g5", "gtg5:g5"])
    return pairs


def _mesons(hadrons: Sequence[str], lines: Sequence[Field], time_boundary: float, **where: Any) -> list[np.ndarray]:
    pairs = list(map(gamma_pairs, hadrons))
    values = iter(measure.mesons(lines[0], lines[1], [pair for some in pairs for pair in some], **where))
    return [np.mean([next(values) for _ in some], axis=0) for some in pairs]


def _nucleons(hadrons: Sequence[str], lines: Sequence[Field], time_boundary: float, **where: Any) -> np.ndarray:
    projectors = [NUCLEONS[hadron] for hadron in hadrons]
    return measure.nucleon(lines[0], lines[2], projectors, time_boundary=time_boundary, **where)


def _baryon_flavours(hadron: str, quarks: list[str]) -> list[tuple[str, ...]]:
    return [
        tuple(chosen["abc".index(letter)] for letter in pattern)
        for pattern in _BARYONS[hadron.removesuffix(_MINUS)][1]
        for chosen in combinations(quarks, len(set(pattern)))
    ]


def _baryons(hadrons: Sequence[str], lines: Sequence[Field], time_boundary: float, **where: Any) -> list[np.ndarray]:
    names = [_BARYONS[hadron.removesuffix(_MINUS)][0] for hadron in hadrons]
    up, down, strange = lines
    both = measure.baryon(names, up, down, strange, ["positive", "negative"], time_boundary=time_boundary, **where)
    return [values[int(hadron.endswith(_MINUS))] for hadron, values in zip(hadrons, both)]


_MESONS = Family(MESONS, lambda _, quarks: combinations_with_replacement(sorted(quarks), 2), _mesons, is_meson=True)
FAMILIES = (
    _MESONS,
    Family(NUCLEONS, lambda _, quarks: [(up, up, down) for up, down in product(sorted(quarks), repeat=2)], _nucleons),
    Family([name + parity for name in _BARYONS for parity in ("", _MINUS)], _baryon_flavours, _baryons),
)


def families_of(hadron: str) -> dict[str, Family]:
    """By their quarks' element. What no family names must be a meson's gamma matrices."""
    if named := {family.element: family for family in FAMILIES if hadron in family.names}:
        return named
    gamma_pairs(hadron)
    return {_MESONS.element: _MESONS}


def is_meson(hadron: str) -> bool:
    return any(family.is_meson for family in families_of(hadron).values())
