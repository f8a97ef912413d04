"""The perambulators of one quark, as diagrams need them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from quarkstream.dirac.distilled import Perambulator, QuarkLabel, check_basis, check_perambulators
from quarkstream.errors import InputError
from quarkstream.measure.distillation.wick import Line

Solve = Callable[[int, bool], Perambulator]  # from a source time, and whether it is that of the adjoint
_GAMMA5 = np.multiply.outer([1, 1, -1, -1], [1, 1, -1, -1])[:, :, None, None]  # on both sides


def quark_times(label: QuarkLabel, slices: int) -> range:
    return range(1, slices - 1) if label.is_open else range(slices)


class QuarkLines:
    """It keeps whole perambulators from the source times, and from other times only what returns to its own slice."""

    def __init__(self, name: str, label: QuarkLabel, shape: tuple[int, ...], solve: Solve | None) -> None:
        self.name, self.label, self.shape, self._solve = name, label, shape, solve
        self.kept: dict[tuple[int, bool], Perambulator] = {}
        self._within: np.ndarray | None = None

    @classmethod
    def stored(cls, name: str, given: Any, basis: np.ndarray) -> "QuarkLines":
        several = check_perambulators(given, f"the perambulators of {name}")
        check_basis(several[0].basis, basis, f"the perambulator of {name}")
        lines = cls(name, several[0].label.quark, several[0].shape, None)
        lines.kept = {(each.label.time, each.label.is_adjoint): each for each in several}
        return lines

    def lacking(self, lines: Collection[Line], times: Sequence[int]) -> list[tuple[int, bool]]:
        """The whole perambulators that `lines` need and that are not here. It refuses if any cannot be made."""
        ends = {line[1:] for line in lines if line.quark == self.name}
        is_reversed = (True, False) in ends and not self.label.is_gamma5_hermitian
        kinds = [False] * bool(ends) + [True] * is_reversed
        wanted = [(time, is_adjoint) for time in times for is_adjoint in kinds if (time, is_adjoint) not in self.kept]
        if self._solve:
            return wanted
        for time, is_adjoint in wanted:
            kind = "of D.adjoint, which a twisted mass needs, " * is_adjoint
            raise InputError(f"there is no perambulator {kind}for {self.name} from time {time}")
        for time in quark_times(self.label, self.shape[0]) if (False, False) in ends else ():
            if (time, False) not in self.kept:
                raise InputError(f"annihilation needs perambulators from all times, but {self.name} lacks time {time}")
        return wanted

    def whole(self, time: int, is_adjoint: bool = False) -> Perambulator:
        if (time, is_adjoint) not in self.kept:
            if not self._solve:
                raise InputError(f"there is no perambulator for {self.name} from time {time}")
            self.kept[time, is_adjoint] = self._solve(time, is_adjoint)
        return self.kept[time, is_adjoint]

    def within_slices(self) -> np.ndarray:
        """From each time to itself."""
        if self._within is None:
            values = np.zeros(self.shape, complex)
            for time in quark_times(self.label, len(values)):
                solve = self._solve if self._solve and (time, False) not in self.kept else self.whole
                values[time] = solve(time, False)[time]
            self._within = values
        return self._within

    def values(self, line: Line, time: int, sinks: slice) -> np.ndarray:
        """With the axes of a perambulator."""
        if not line.rows_at_source:
            return (self.whole(time) if line.columns_at_source else self.within_slices())[sinks]
        if line.columns_at_source:
            return np.asarray(self.whole(time)[time : time + 1])
        is_hermitian = self.label.is_gamma5_hermitian
        backward = self.whole(time, not is_hermitian)[sinks].conj().transpose(0, 2, 1, 4, 3)
        return np.asarray(backward * _GAMMA5 if is_hermitian else backward)
