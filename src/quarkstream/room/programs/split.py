"""Lattice work that is split over simulated chips. It runs as it would under MPI, and writes one program as it goes.

Each chip's kernels are programs of their own, and appear here as launches of their time. Halos and sums are this
program's messages, which carry the values that the solver goes on with.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from quarkstream.dataflow import Conditions, Machine, Program, Region, Run, Tally
from quarkstream.dataflow.network.collectives import collective
from quarkstream.dataflow.processor import Condition
from quarkstream.devices.simulated.device import Launched, SimulatedDevice, launches_seen
from quarkstream.errors import InputError
from quarkstream.lattice.ranks import Messages, Ranks, divided
from quarkstream.room.programs.collectives import Party, queue_collective
from quarkstream.room.programs.crew import crews
from quarkstream.room.programs.turns import Turns

MOST_CHIPS = 256
T = TypeVar("T")


class SplitRun(NamedTuple, Generic[T]):
    results: list[T]  # of each chip
    marks: dict[str, float]  # the seconds at which the last chip passed each `world().mark(name)`
    run: Run


class ChipRanks(Ranks):
    """A rank that is a simulated chip."""

    def __init__(self, program: Program, rank: int, turns: Turns) -> None:
        self.rank, self.size, self._program, self._turns = rank, len(program.chips), program, turns
        self._node = node = program.chips[rank]
        (self._crew,) = crews(node, 1)
        self._control, self._passed = self._crew.messenger, Tally(node.semaphore("kernels"))
        self._placed: dict[int, tuple[int, Region]] = {}  # arrays that messages use, by their first address
        self.launches: list[Launched] = []  # that are not yet in the program
        self.marks: dict[str, Condition] = {}
        self._is_open = True

    def close(self) -> None:
        """Lattices outlive the work, and must not keep its program alive."""
        self._is_open = False
        del self._program, self._node, self._crew, self._control, self._passed, self._placed, self._turns, self.marks

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError("a lattice that is split over simulated chips can be used only inside `run_split`")

    def mark(self, name: str) -> None:
        """Note when the work so far is done."""
        self.marks[name] = self._reached()

    def post(self, outgoing: Messages, incoming: Messages) -> Callable[[], None]:
        self._require_open()
        sources, targets = ({peer: self._place(a) for peer, a in end if a.size} for end in (outgoing, incoming))
        ready, moved = self._reached(starts_messages=True), Tally(self._node.semaphore("halos"))
        if self.rank in sources:
            self._crew.host.vector(
                targets.pop(self.rank), np.copy, sources.pop(self.rank), wait=ready, signal=moved.signal()
            )
        for peer, target in targets.items():
            self._control.receive(target, self._program.chips[peer].messengers[0], ready, moved.signal())
        for peer, source in sources.items():
            self._control.send(source, self._program.chips[peer].messengers[0], ready, moved.signal())

        def wait() -> None:
            self._flush()
            self._turns.meet(self.rank, "an exchange", None, lambda _: self._program.catch_up())
            self._control.sync(moved.all_so_far())

        return wait

    def sum(self, array: Any) -> Any:
        own = np.array(array, order="C")
        own = own.astype(np.int64) if own.dtype.kind in "biu" else own
        reals = own.reshape(-1).view(own.real.dtype)
        if self.size > 1 and own.size:
            blocks = np.pad(reals, (0, -len(reals) % self.size)).reshape(self.size, -1)
            reals[:] = self._collective("allreduce", blocks).ravel()[: len(reals)]
        return own[()]

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        self._require_open()
        own = np.frombuffer(pickle.dumps(value), np.uint8)
        length = self._turns.meet(self.rank, "a gather", len(own), max)
        blocks = np.tile(np.pad(own, (0, length - len(own))), (self.size, 1))
        return [pickle.loads(block.tobytes()) for block in self._collective("allgather", blocks)]

    def broadcast(self, value: T) -> T:
        return self.gather(value if self.is_root else None)[0]  # type: ignore[return-value]

    def barrier(self) -> None:
        self.sum(0)

    def finish(self) -> None:
        self._flush()
        self._turns.meet(self.rank, "its end", None, lambda _: None)

    def _collective(self, operation: str, blocks: np.ndarray) -> np.ndarray:
        self._require_open()
        party = Party.of(self._node, self._crew, operation, blocks, self._reached(starts_messages=True))

        def run(parties: list[Party]) -> list[Condition]:
            plan = collective(self._program.network, operation, self.size, blocks.nbytes)
            done = queue_collective(self._program, plan, parties)
            self._program.catch_up()
            return done

        self._control.sync(
            self._turns.meet(self.rank, f"an {operation} of {blocks.nbytes} bytes", party, run)[self.rank]
        )
        return party.result.read()

    def _reached(self, starts_messages: bool = False) -> Condition:
        self._flush()
        if starts_messages:
            self._control.launch("start of messages", self._program.network.transport.launch_seconds)
        self._control.sync(signal=self._passed.signal())
        return self._passed.all_so_far()

    def _flush(self) -> None:
        for each in self.launches:
            self._control.launch(each.kernel, each.seconds, [*self._touched(each.reads)], [*self._touched(each.writes)])
        self.launches.clear()

    def _place(self, array: np.ndarray) -> Region:
        """The bytes of `array` in the chip's memory, which holds all of the array that it is a view of."""
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if not list(self._touched([array])):
            low, high = byte_bounds(whole)
            region = self._node.memory.alloc(high - low, name="halo space", skew=low - array.ctypes.data)
            region.assume_written().allocation.data = whole.reshape(-1, order="A").view(np.uint8)
            self._placed[low] = high, region
        return next(self._touched([array]))

    def _touched(self, arrays: Sequence[np.ndarray]) -> Iterator[Region]:
        """No message reaches any other array, and a chip's kernels run one after another, so only these can race."""
        for first, last in map(byte_bounds, arrays):
            for low, (high, region) in self._placed.items():
                if low <= first < last <= high:
                    yield region.span(first - low, last - first)


def run_split(
    machine: str | os.PathLike[str] | Machine,
    chips: int | Sequence[int],
    work: Callable[[SimulatedDevice], T],
    network: str | None = None,
    conditions: Conditions | None = None,
) -> SplitRun[T]:
    """Run `work(device)` on each of `chips` chips, or on a grid of them. Lattices that it makes are split."""
    grid = tuple(chips) if isinstance(chips, Sequence) else None
    count = prod(grid) if grid else chips
    if isinstance(count, int) and count > MOST_CHIPS:
        raise InputError(f"split lattice work runs on at most {MOST_CHIPS} simulated chips, not {count:,}")
    program = Program(machine, chips=count, network=network, conditions=conditions)  # type: ignore[arg-type]
    device, turns = SimulatedDevice(program.machine), Turns(len(program.chips))
    ranks = [ChipRanks(program, node.id, turns) for node in program.chips]

    def on_chip(rank: int) -> T:
        token = launches_seen.set(ranks[rank].launches)
        try:
            with divided(grid, ranks=ranks[rank]):
                result = work(device)
        finally:
            launches_seen.reset(token)
        ranks[rank].finish()
        return result

    try:
        results, run = turns.run(on_chip), program.run()
        marks = {name: run.seconds_until(*(r.marks[name] for r in ranks if name in r.marks)) for name in ranks[0].marks}
    finally:
        device.forget_programs()
        for each in ranks:
            each.close()
    return SplitRun(results, marks, run)
