"""The hadrons that a job file can name. To add some, give them a `Family`, and that a place in `FAMILIES`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations_with_replacement, product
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


class Family(NamedTuple):
    """Hadrons that are contracted together.

    `contract(hadrons, lines, time_boundary, momenta=, origin=)` gives an array [momentum, time] for each hadron.
    """

    names: Collection[str]
    flavours: Callable[[str, list[str]], Iterable[tuple[str, ...]]]  # a hadron's choices among the sorted quarks
    contract: Callable[..., Iterable[np.ndarray]]
    is_meson: bool = False  # then its first line is an antiquark's, and its correlator comes back round the lattice


def plain_name(hadron: str) -> str:
    return "".join(hadron.split())


def gamma_pairs(meson: str) -> list[tuple[str, str]]:
    """The sink and source matrices of a named meson, of "gamma", or of "sink:source"."""
    parts = [each.partition(":") for each in MESONS.get(meson, [meson])]
    pairs = [(sink, source if colon else sink) for sink, colon, source in parts]
    try:
        for gamma in pairs[0]:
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


_MESONS = Family(MESONS, lambda _, quarks: combinations_with_replacement(quarks, 2), _mesons, is_meson=True)
FAMILIES = (
    _MESONS,
    Family(NUCLEONS, lambda _, quarks: [(up, up, down) for up, down in product(quarks, repeat=2)], _nucleons),
)


def family_of(hadron: str) -> Family:
    """What no family names must be a meson's gamma matrices."""
    for family in FAMILIES:
        if hadron in family.names:
            return family
    gamma_pairs(hadron)
    return _MESONS
