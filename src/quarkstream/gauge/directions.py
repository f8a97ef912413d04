"""Directions: as users give them, and as a kernel that is written for direction 0 is turned to the others.

Such a kernel is traced and compiled once, since only its neighbour tables differ.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from quarkstream.devices import Kernel
from quarkstream.devices.launch import launch_trace
from quarkstream.errors import InputError
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.lattice import Field, LatticeSites
from quarkstream.lattice.reordering import launch_both_parities, moved

ALL_DIRECTIONS = (0, 1, 2, 3)
Directions = str | Sequence[int | str]


def parse_directions(directions: Directions, least: int = 2) -> tuple[int, ...]:
    """Directions given as "xyz" or (0, 1, 2), in ascending order."""
    numbers = {name: mu for mu, letter in enumerate("xyzt") for name in (mu, letter)}
    try:
        axes = sorted(numbers[name] for name in directions)
    except (KeyError, TypeError):
        axes = []
    if len(axes) < least or len(set(axes)) < len(axes):
        raise InputError(f"directions must be at least {least} of x, y, z, t, each once, not {directions!r}")
    return tuple(axes)


def first(mu: int, directions: Sequence[int] = ALL_DIRECTIONS) -> tuple[int, ...]:
    """`directions`, with mu in front."""
    return mu, *(nu for nu in directions if nu != mu)


def pick(fields: Sequence[Field], axes: Sequence[int]) -> tuple[Field, ...]:
    return tuple(fields[mu] for mu in axes)


def turned(displacement: Displacement, axes: Sequence[int]) -> Displacement:
    x, y, z, t = (displacement[axes.index(mu)] if mu in axes else 0 for mu in ALL_DIRECTIONS)
    return x, y, z, t


def launch_along(axes: Sequence[int], kernel: Kernel, *arguments: Any, over: LatticeSites | None = None) -> None:
    """Launch `kernel` so that its direction k is the lattice's direction axes[k]."""
    traced, buffers, numbers = kernel.trace(*arguments)
    if over:
        launch_trace(_turned(traced, tuple(axes)), buffers, numbers, over)
    else:
        launch_both_parities(_turned(traced, tuple(axes)), buffers, numbers)


@lru_cache(maxsize=1024)
def _turned(trace: Trace, axes: tuple[int, ...]) -> Trace:
    return moved(trace, f"along {axes}", lambda node: node.attr and turned(node.attr, axes))
