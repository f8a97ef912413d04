"""The record of a control program: a packed row for each instruction and region, read back as NumPy columns."""

from collections.abc import Callable
from enum import IntEnum
from struct import Struct
from types import CodeType
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.faults import SourceLine
from quarkstream.dataflow.memory import REGION, AddressSpace, Region

MAX_INSTRUCTIONS = 10_000_000
NONE = -1


class Kind(IntEnum):
    GET = 0
    PUT = 1
    COPY = 2  # from core to core
    VECTOR = 3
    TENSOR = 4
    LOAD = 5
    STORE = 6
    SYNC = 7
    WRITE = 8  # to another chip
    SEND = 9  # these two only announce a write, which starts once both have
    RECEIVE = 10
    COMPUTE = 11  # by a host
    LAUNCH = 12


# The queue of each kind, on a machine whose engines have their own.
QUEUES = ("get", "put", "copy", "vector", "tensor", "send", "receive")
QUEUE_OF_KIND = np.array([0, 1, 2, 3, 4, 3, 3, 3, 5, 5, 6, 3, 3], np.int32)

_NAMES = ("core", "offset", "target", "source", "wait", "count", "wait2", "count2", "signal", "signal2")
INSTRUCTION = np.dtype(
    [("kind", np.int16), ("blocking", np.int16)]
    + [(name, np.int32) for name in ("node", *_NAMES)]
    + [("cycles", np.float64), ("flops", np.float64)]
)
pack_instruction = Struct("=2h11i2d").pack


class Operation(NamedTuple):
    """The operands of an instruction that computes, and what it does to them."""

    reads: tuple[Region, ...]
    writes: tuple[Region, ...]
    execute: Callable[[], object] | None
    dtype: str


class Message(NamedTuple):
    """What a write carries to the chip `destination`. If it joins a send and a receive, `channel` numbers the pair
    of processors, and `receive` is the instruction that gave its targets."""

    destination: int
    size: int
    priority: int = 0
    detour: float = 0
    channel: int = NONE
    receive: int = NONE


class Table(AddressSpace):
    """Processors are numbered within their chip: its cores, and then its hosts."""

    def __init__(self, chip: Chip, chips: int = 1) -> None:
        super().__init__()
        self.chip, self.chips, self.rows = chip, chips, bytearray()
        self.codes: list[CodeType] = []  # with a row's `offset`, the place in the source that queued it
        self.operations: dict[int, Operation] = {}
        self.messages: dict[int, Message] = {}
        self.names: dict[int, str] = {}  # of launches
        self.receivers: list[int] = []  # pairs: a multicast, and one of its targets after the first
        self.arrivals: list[int] = []  # pairs: a transfer, and a semaphore that it signals on delivery
        self.cache_misses: dict[int, int] = {}
        self.semaphores: list[str] = []

    def row(self, instruction: int) -> np.void:
        size = INSTRUCTION.itemsize
        return np.frombuffer(self.rows[instruction * size : (instruction + 1) * size], INSTRUCTION)[0]  # type: ignore[no-any-return]

    def of_chip(self, node: int) -> str:
        """What follows the name of a chip's part."""
        return f" of chip {node}" if self.chips > 1 else ""

    def processor(self, node: int, number: int) -> str:
        cores = self.chip.core_count
        return (f"core {number}" if number < cores else f"host {number - cores}") + self.of_chip(node)

    def line(self, instruction: int) -> SourceLine:
        return SourceLine.at(self.codes[instruction], int(self.row(instruction)["offset"]))

    def name(self, instruction: int, kind: Kind) -> str:
        """That of the method that queued it."""
        message = self.messages.get(instruction)
        if message and (message.channel != NONE or not message.size):
            return "send" if message.size else "increment"
        return f"launch of {self.names[instruction]}" if kind == Kind.LAUNCH else kind.name.lower()

    def describe(self, instruction: int) -> str:
        row = self.row(instruction)
        return f"{self.name(instruction, Kind(row['kind']))} on {self.processor(row['node'], row['core'])}"


class Columns:
    """A table as arrays."""

    def __init__(self, table: Table) -> None:
        self.table, self.count, self.line, self.describe = table, len(table.codes), table.line, table.describe
        self.rows = rows = np.frombuffer(bytes(table.rows), INSTRUCTION)
        self.regions = np.frombuffer(bytes(table.region_rows), REGION)
        self.kind, self.node, self.core = (rows[name].copy() for name in ("kind", "node", "core"))
        self.receivers = np.array(table.receivers, np.int32).reshape(-1, 2)
        # Transfers that were only started may finish in any order. Everything else finishes in its queue's order.
        self.detached = ((self.kind <= Kind.COPY) | (self.kind == Kind.WRITE)) & (rows["blocking"] == 0)
        self.queue = self._queues()
        self.queue_start = np.concatenate([[0], np.cumsum(np.bincount(self.queue))])
        keys = self.queue.astype(np.min_scalar_type(len(self.queue_start)))  # short ones sort faster
        self.by_queue = np.argsort(keys, kind="stable").astype(np.int32)
        self.waits = np.stack([rows[name] for name in ("wait", "count", "wait2", "count2")], axis=1)

        arrivals = np.array(table.arrivals, np.int32).reshape(-1, 2)
        first, second = np.flatnonzero(rows["signal"] != NONE), np.flatnonzero(rows["signal2"] != NONE)
        self.signal_start, order = grouped(np.concatenate([first, second, arrivals[:, 0]]), self.count)
        self.signals = np.concatenate([rows["signal"][first], rows["signal2"][second], arrivals[:, 1]])[order]
        self.on_arrival = order >= len(first) + len(second)

    @property
    def signaller(self) -> np.ndarray:
        """The instruction of each entry of `signals`."""
        return np.repeat(np.arange(self.count, dtype=np.int32), np.diff(self.signal_start))

    def _queues(self) -> np.ndarray:
        """Each instruction's queue, of those in use. Writes that wait for a send and a receive hold up neither's."""
        chip, table = self.table.chip, self.table
        processors = chip.core_count + chip.host_count
        queue = (self.node * processors + self.core) * len(QUEUES)
        if not chip.cores.one_queue:
            queue += QUEUE_OF_KIND[self.kind] * (self.core < chip.core_count)
        for index, message in table.messages.items():
            if message.channel != NONE:
                queue[index] = table.chips * processors * len(QUEUES) + message.channel
        return (np.cumsum(np.bincount(queue) > 0, dtype=np.int32) - 1)[queue]


def grouped(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each key's entries start once they are sorted, and the order that sorts them."""
    return np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=count))]), np.argsort(keys, kind="stable")
