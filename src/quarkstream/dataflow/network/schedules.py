"""Collective algorithms: who sends which blocks to whom.

Each chip's buffer is one block for each chip. A stage works inside rows of chips, `size` of them `stride` apart. One
stage over all chips is a flat algorithm, and a stage for each level of the network is a hierarchical one.
"""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Literal, NamedTuple

import numpy as np

from quarkstream.dataflow.network.description import Network

OPERATIONS = ("allgather", "reducescatter", "allreduce", "alltoall")
ALGORITHMS = ("direct", "ring", "hierarchical")
Action = Literal["gather", "scatter", "exchange", "sum"]


class Message(NamedTuple):
    destination: int
    read: np.ndarray  # the sender's blocks
    written: np.ndarray  # the receiver's


class Stage(NamedTuple):
    """`scatter` adds up each chip's share, `sum` adds up whole buffers, and `exchange` is an all-to-all."""

    action: Action
    stride: int
    size: int
    ring: bool

    @property
    def adds(self) -> bool:
        return self.action in ("scatter", "sum")

    @property
    def rounds(self) -> int:
        return self.size - 1 if self.ring else 1

    @property
    def share(self) -> float:
        """The part of the buffer in a message, on average over the rounds."""
        if self.action == "sum":
            return 1
        if self.action == "exchange":
            return 1 / 2 if self.ring else 1 / self.size
        return 1 / (self.stride * self.size)

    def peer(self, chip: np.ndarray | int, steps: int) -> np.ndarray:
        place = np.asarray(chip) // self.stride % self.size
        return chip + ((place + steps) % self.size - place) * self.stride

    def messages(self, chip: int, turn: int, chips: int) -> Iterator[Message]:
        """What `chip` sends in round `turn`."""
        period = self.stride * self.size
        blocks = np.arange(chips).reshape(-1, self.size, self.stride)

        def owned_by(steps: int) -> np.ndarray:
            return np.arange(self.peer(chip, steps) % period, chips, period)

        def slots(*steps: int) -> np.ndarray:
            return blocks[:, (chip // self.stride + np.array(steps)) % self.size].ravel()

        for steps in (1,) if self.ring else range(1, self.size):
            if self.action == "gather":
                read = written = owned_by(-turn)
            elif self.action == "scatter":
                read = written = owned_by(-turn - 1 if self.ring else steps)
            elif self.action == "sum":
                read = written = blocks.ravel()
            else:  # a ring passes on what is not yet home; what arrives takes the slot of the chip that it came from
                onward = range(2, self.size - turn) if self.ring else ()
                read, written = slots(steps, *onward), slots(-turn, *onward)
            yield Message(int(self.peer(chip, steps)), read, written)


class Schedule(NamedTuple):
    algorithm: str
    stages: tuple[Stage, ...]

    def __str__(self) -> str:
        if self.algorithm != "hierarchical":
            return self.algorithm
        rows = sorted({(stage.stride, stage.size, stage.ring) for stage in self.stages})
        return "hierarchical, " + " x ".join(f"ring of {size}" if ring else str(size) for _, size, ring in rows)


def level_sizes(network: Network, chips: int) -> list[int]:
    """Row sizes whose product is `chips`, each row as far as possible inside a tray or under one switch."""
    sizes: list[int] = []
    for reach in (network.tray, *(tier.chips for tier in network.tiers[:-1])):
        left = chips // prod(sizes)
        sizes.append(left if chips <= reach else gcd(left, reach // prod(sizes)))
    return [size for size in (*sizes, chips // prod(sizes)) if size > 1]


def _split(size: int, radix: int) -> list[int]:
    """Factors of `size`, none above `radix` unless it is prime."""
    factor = next((f for f in range(min(radix, size), 1, -1) if size % f == 0), size)
    return [size] if factor == size else [factor, *_split(size // factor, radix)]


def _stages(operation: str, sizes: Sequence[int], rings: Sequence[bool]) -> Iterator[tuple[Stage, ...]]:
    def rising(action: Action) -> tuple[Stage, ...]:
        return tuple(Stage(action, prod(sizes[:level]), *row) for level, row in enumerate(zip(sizes, rings)))

    scatter, gather = rising("scatter"), rising("gather")[::-1]
    if operation != "allreduce":
        yield {"allgather": gather, "reducescatter": scatter, "alltoall": rising("exchange")}[operation]
        return
    yield scatter + gather
    if not any(rings):  # small buffers: more bytes, but half the trips
        yield rising("sum")


def schedules(network: Network, operation: str, chips: int) -> list[Schedule]:
    """The algorithms that can do `operation`. Hierarchical ones need a number of chips that has factors."""
    levels = level_sizes(network, chips)
    shapes = [("direct", [chips], [False]), ("ring", [chips], [True])]
    trees = [[factor for size in levels for factor in _split(size, radix)] for radix in (chips, 32)]
    for sizes in (*trees, [*levels[:1], chips // prod(levels[:1])], _split(chips, 96), _split(chips, chips // 2)):
        if len(sizes) > 1 and min(sizes) > 1:
            shapes.append(("hierarchical", sizes, [False] * len(sizes)))
    if len(levels) > 1:
        shapes.append(("hierarchical", [levels[0], chips // levels[0]], [False, True]))
    if network.rings and operation != "alltoall":
        shapes = [(name, sizes, [True, *rings[1:]]) for name, sizes, rings in shapes[1:] if sizes[0] == levels[0]]
        shapes.append(("ring", [chips], [True]))
    found = (Schedule(name, stages) for name, sizes, rings in shapes for stages in _stages(operation, sizes, rings))
    return list(dict.fromkeys(found))
