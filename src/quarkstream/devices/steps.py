"""The kinds of step, and when a program's steps are captured as a graph."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count

from quarkstream.devices.device import Step

_GRAPH_COST = 32  # launches that take the host as long as making a small graph


def on_host(step: Step) -> Step:
    """Mark a step in which the host works or waits. A CUDA graph cannot hold it."""
    step.is_on_host = True  # type: ignore[attr-defined]
    return step


def collective(step: Step) -> Step:
    """Mark a step that all ranks queue together."""
    step.is_collective = True  # type: ignore[attr-defined]
    return step


def captured_when_worthwhile(steps: Sequence[Step], directly: Step, capture: Callable[[Step], Step]) -> Step:
    """Runs `steps` directly at first, which loads their code, and then as the graph that `capture` makes.

    NCCL needs all ranks to capture in the same run. Their boxes, and so their launches, may differ. So a program with
    collective steps counts only those, which are the same everywhere.
    """
    shared = sum(hasattr(step, "is_collective") for step in steps)
    if any(hasattr(step, "is_on_host") for step in steps) or (not shared and len(steps) < 2):
        return directly
    runs, direct_runs = count(), 1 + _GRAPH_COST // (shared or len(steps))
    graph = cache(lambda: capture(directly))

    def replay() -> None:
        (directly if next(runs) < direct_runs else graph())()

    return replay
