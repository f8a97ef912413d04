"""Symplectic, reversible integrators, and their nesting (Sexton and Weingarten)."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

SchemeName = Literal["leapfrog", "omf2", "omf4", "force-gradient"]


class Scheme(NamedTuple):
    """One step of length h: kicks and drifts in turn, in units of h."""

    kicks: tuple[float, ...]
    drifts: tuple[float, ...]
    order: int
    # The middle kick takes its force from links that this times h² of the force has moved (Yin and Mawhinney).
    detour: float = 0.0


# Omelyan, Mryglod and Folk's coefficients, as in openQCD.
_LAMBDA = 0.1931833275037836
_R1, _R2, _R3, _R4 = 0.08398315262876693, 0.2539785108410595, 0.6822365335719091, -0.03230286765269967
SCHEMES: dict[SchemeName, Scheme] = {
    "leapfrog": Scheme((0.5, 0.5), (1.0,), 2),
    "omf2": Scheme((_LAMBDA, 1 - 2 * _LAMBDA, _LAMBDA), (0.5, 0.5), 2),
    "omf4": Scheme(
        (_R1, _R3, 0.5 - _R1 - _R3, 0.5 - _R1 - _R3, _R3, _R1), (_R2, _R4, 1 - 2 * (_R2 + _R4), _R4, _R2), 4
    ),
    "force-gradient": Scheme((1 / 6, 2 / 3, 1 / 6), (0.5, 0.5), 4, 1 / 24),
}


class Kick(NamedTuple):
    level: int
    step: float
    detour: float = 0.0


Move = Kick | float  # a number is a drift of that time


def _nested(levels: Sequence[tuple[SchemeName, int]], level: int, time: float) -> Iterator[Move]:
    if level == len(levels):
        yield time
        return
    scheme, steps = SCHEMES[levels[level][0]], levels[level][1]
    h = time / steps
    for _ in range(steps):
        for k, kick in enumerate(scheme.kicks):
            yield Kick(level, kick * h, scheme.detour * h * h if k == 1 else 0.0)
            if k < len(scheme.drifts):
                yield from _nested(levels, level + 1, scheme.drifts[k] * h)


def moves(levels: Sequence[tuple[SchemeName, int]], length: float) -> list[Move]:
    """A trajectory. Each level, from the outermost, takes its steps within every drift of the one before.

    Kicks commute, so those of one level between two drifts are joined.
    """
    found: list[Move] = []
    waiting: dict[int, Kick] = {}
    for move in _nested(levels, 0, length):
        if isinstance(move, Kick):
            earlier = waiting[move.level].step if move.level in waiting else 0.0
            waiting[move.level] = move._replace(step=move.step + earlier)
        else:
            found += [*sorted(waiting.values(), reverse=True), move]
            waiting = {}
    return [*found, *sorted(waiting.values(), reverse=True)]
