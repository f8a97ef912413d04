"""The octet and decuplet baryons of any three flavours.

An operator is a sum of terms eps_ijk (aᵀ_i K b_j) c_k, written "abc". All its Wick contractions have one of the two
shapes that `three_quarks` computes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache
from itertools import permutations, product
from math import sqrt
from typing import Any

import numpy as np

from quarkstream.errors import InputError
from quarkstream.kernel.algebra import GAMMA
from quarkstream.lattice import Field
from quarkstream.measure.baryons import Spins, projector_matrices, three_quarks
from quarkstream.measure.checks import check_propagators
from quarkstream.measure.gammas import Gamma, gamma_matrix
from quarkstream.measure.projection import AT_REST, ORIGIN, Momenta

_FLAVOURS = {"u": "up", "d": "down", "s": "strange"}
_DIRECT, _EXCHANGED = 0, 1


def _symmetric(flavours: str) -> dict[str, float]:
    orders = sorted(set(map("".join, permutations(flavours))))
    return dict.fromkeys(orders, 1 / sqrt(len(orders)))


# With three equal quarks, each multiplet has one correlator.
_OCTET: dict[str, dict[str, float]] = {
    "proton": {"duu": 1},
    "neutron": {"udd": 1},
    "lambda": {"uds": 2 / sqrt(6), "usd": 1 / sqrt(6), "dsu": -1 / sqrt(6)},
    "sigma+": {"suu": 1},
    "sigma0": {"sud": 1 / sqrt(2), "sdu": 1 / sqrt(2)},
    "sigma-": {"sdd": 1},
    "xi0": {"uss": 1},
    "xi-": {"dss": 1},
}
_DECUPLET = {
    "delta++": _symmetric("uuu"),
    "delta+": _symmetric("uud"),
    "delta0": _symmetric("udd"),
    "delta-": _symmetric("ddd"),
    "sigma*+": _symmetric("uus"),
    "sigma*0": _symmetric("uds"),
    "sigma*-": _symmetric("dds"),
    "xi*0": _symmetric("uss"),
    "xi*-": _symmetric("dss"),
    "omega": _symmetric("sss"),
}
_OPERATORS = _OCTET | _DECUPLET
OCTET, DECUPLET = tuple(_OCTET), tuple(_DECUPLET)


def quark_content(name: str) -> tuple[str, ...]:
    """Three of "up", "down" and "strange", in that order."""
    if not isinstance(name, str) or name not in _OPERATORS:
        raise InputError(f"a baryon is one of {', '.join(_OPERATORS)}, not {name!r:.60}")
    return tuple(_FLAVOURS[letter] for letter in sorted(next(iter(_OPERATORS[name])), key="uds".index))


def _contractions(name: str) -> Iterator[tuple[str, int, float]]:
    """The flavours of the three lines, the shape and the weight of each Wick contraction."""
    transposed = -1 if name in _OCTET else 1  # Kᵀ over K
    for (sink, left), (source, right) in product(_OPERATORS[name].items(), repeat=2):
        # Quark n of the sink comes from quark starts[n] of the source. The signs of colour and statistics cancel.
        for starts in permutations(range(3)):
            if all(flavour == source[start] for flavour, start in zip(sink, starts)):
                first = int(starts[0] == 2)  # a line from one diquark to the other
                weight = left * right * transposed ** (first + starts[first])
                yield sink[first] + sink[1 - first] + sink[2], _DIRECT if starts[2] == 2 else _EXCHANGED, weight


def _spins(is_octet: bool, projectors: np.ndarray) -> list[Spins]:
    """For the decuplet, one for each direction of the sink's vector diquark. Their sum has spin 3/2 at rest."""
    if is_octet:
        return [Spins(gamma_matrix("Cg5"), [gamma_matrix("Cg5")], [projectors])]
    diquarks = [GAMMA[1] @ GAMMA[3] @ gamma for gamma in GAMMA[:3]]
    sources = [GAMMA[3] @ K.conj() @ GAMMA[3] for K in diquarks]
    return [
        Spins(K, sources, [projectors @ (np.eye(4) * (i == j) - GAMMA[j] @ GAMMA[i] / 3) for j in range(3)])
        for i, K in enumerate(diquarks)
    ]


def baryon(
    name: str | Sequence[str],
    up: Field | None = None,
    down: Field | None = None,
    strange: Field | None = None,
    projector: Gamma | Sequence[Gamma] = "positive",
    *,
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
    time_boundary: complex = -1,
) -> np.ndarray:
    """As `nucleon`, for any of `OCTET` and `DECUPLET`. The axes are [name, projector, momentum, time].

    Only lists give the first three axes. Any propagators may stand for the three flavours, and those that no baryon
    holds may be left out. Baryons share their contractions, the more so if one propagator is given twice.
    """
    names: Any = name if isinstance(name, list | tuple) and name else [name]
    given = up, down, strange
    for item in names:
        for flavour, S in zip(_FLAVOURS.values(), given):
            if flavour in quark_content(item) and S is None:
                raise InputError(f"the {item} needs a propagator for its {flavour} quark")
    fields = {id(S): S for S in given if S is not None}
    check_propagators(*fields.values())
    line_of, (projectors, many) = dict(zip(_FLAVOURS, map(id, given))), projector_matrices(projector)

    @cache
    def shapes(is_octet: bool, *lines: int) -> np.ndarray:
        A, B, C = (copy(fields[line]) for line in lines)  # views, so that one kernel serves whichever are the same
        parts = (three_quarks(A, B, C, spins, momenta, origin, time_boundary) for spins in _spins(is_octet, projectors))
        return np.sum(list(parts), axis=0)

    def correlator(item: str) -> np.ndarray:
        weights: defaultdict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros(2))
        for flavours, shape, weight in _contractions(item):
            weights[tuple(line_of[flavour] for flavour in flavours)][shape] += weight
        total = np.sum([np.tensordot(pair, shapes(item in _OCTET, *lines), 1) for lines, pair in weights.items()], 0)
        return np.asarray(total if many else total[0])

    return correlator(name) if isinstance(name, str) else np.array([correlator(item) for item in name])
