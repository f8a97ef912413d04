"""Chronological guesses: a solution is extrapolated from those earlier in the trajectory."""

from math import prod

from quarkstream.hmc.phase_space import PhaseSpace
from quarkstream.lattice import Field, blas

POINTS = 3
_SAME_TIME = 1e-9


class Guesses:
    def __init__(self) -> None:
        self._known: list[tuple[float, Field]] = []

    def clear(self) -> None:
        self._known = []

    def add(self, solution: Field, space: PhaseSpace) -> None:
        earlier = [(time, field) for time, field in self._known if abs(time - space.time) > _SAME_TIME]
        self._known = [*earlier, (space.time, solution)][-POINTS:]

    def predict(self, space: PhaseSpace) -> Field | None:
        if not self._known:
            return None
        times = [time for time, _ in self._known]
        terms = [
            (float(prod((space.time - other) / (time - other) for other in times if other != time)), field)
            for time, field in self._known
        ]
        blas.combine(guess := self._known[0][1].like(), terms)
        return guess
