"""What the user can choose in an analysis."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from quarkstream.workflow.analysis.values import Finding

Offers = Iterator[tuple[str, Callable[[], Finding | None]]]  # the name of each finding, and what works it out


class Choices(NamedTuple):
    window: tuple[int, int] | None = None
    states: int | None = None
    reference_time: int | None = None
    ca: float = 0.0
    margin: int = 0  # the time slices that averages leave out at each end
