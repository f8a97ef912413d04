"""When a set-up should follow changed links.

A stale one still gives the right solution, in more iterations. It is refreshed once those have cost as much as a
refresh does, which never spends more than twice the least possible.
"""

from dataclasses import dataclass
from math import log10

_REFRESH = 30  # its cost, in iterations on one column
_PER_COLUMN = 0.28  # what each further column adds to an iteration


@dataclass
class Debt:
    """In iterations on one column, since the last refresh."""

    iterations: float = 0.0


@dataclass
class Upkeep:
    """At one mass. A trail is the relative residual at the start and after each iteration."""

    debt: Debt  # shared by all masses
    pace: float | None = None  # the fewest iterations that a decade has taken

    def _excess(self, trail: list[float], columns: int) -> float:
        expected = (self.pace or 2.0) * _decades(trail)
        return max(len(trail) - 1 - expected, 0) * (1 + _PER_COLUMN * (columns - 1))

    def is_due(self, trail: list[float], columns: int) -> bool:
        return self.debt.iterations + self._excess(trail, columns) > _REFRESH

    def note(self, trail: list[float], columns: int, is_stale: bool) -> None:
        """A finished solve."""
        if is_stale:
            self.debt.iterations += self._excess(trail, columns)
        elif _decades(trail) > 2:
            self.pace = (len(trail) - 1) / _decades(trail)


def _decades(trail: list[float]) -> float:
    return log10(trail[0] / min(trail)) if min(trail) > 0 else 0.0
