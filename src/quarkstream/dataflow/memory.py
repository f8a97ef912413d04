"""Memories of real capacity, and the regions of them that instructions read and write."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property
from math import prod
from operator import index as whole
from struct import Struct
from typing import Any

import numpy as np

from quarkstream.dataflow.dtypes import DataType, data_type
from quarkstream.dataflow.faults import Fault, Misalignment, Overflow
from quarkstream.errors import InputError

ADDRESS_BITS = 47  # an address is its memory's number, then this many bits
MAX_MEMORIES = 2 ** (63 - ADDRESS_BITS)
REGION = np.dtype([(name, np.int64) for name in ("address", "block", "count", "pitch")])
pack_region = Struct("=4q").pack
_BYTE = data_type("uint8")


class Level(IntEnum):
    SCRATCHPAD = 0
    SHARED = 1
    MAIN = 2


class AddressSpace:
    """The memories, arrays and regions of one program, with a packed row for each region."""

    def __init__(self) -> None:
        self.memories: list[Memory] = []
        self.allocations: list[Allocation] = []
        self.regions: list[Region] = []
        self.region_rows = bytearray()
        self.inputs: list[int] = []
        self.is_running = False


class Memory:
    """A scratchpad, a group's shared SRAM, or a main memory. `node` numbers its chip, and `owner` its core or group."""

    def __init__(
        self, table: AddressSpace, name: str, level: Level, node: int, owner: int, capacity: int, alignment: int
    ) -> None:
        self.table, self.name, self.level, self.node, self.owner = table, name, level, node, owner
        self.capacity, self.alignment, self.used = capacity, alignment, 0

    @cached_property
    def base(self) -> int:
        """Its first address. Only memories that are used take one."""
        if len(self.table.memories) == MAX_MEMORIES:
            raise InputError(f"a program uses at most {MAX_MEMORIES:,} scratchpads and other memories")
        self.table.memories.append(self)
        return len(self.table.memories) - 1 << ADDRESS_BITS

    def alloc(self, shape: int | tuple[int, ...], dtype: Any = "uint8", name: str = "", skew: int = 0) -> Region:
        """An array that holds nothing yet, `skew` bytes past an aligned address. Its bytes are made on first use."""
        shape = tuple(map(whole, shape if isinstance(shape, tuple | list) else (shape,)))
        kind = data_type(dtype)
        if min(shape, default=1) < 1:
            raise Fault(f"an array cannot have shape {shape}")
        start, size = self.used + -self.used % self.alignment + skew % self.alignment, -(-prod(shape) * kind.bits // 8)
        if start + size > self.capacity:
            raise Overflow(
                f"{name or 'an array'} needs {size:,} bytes, but {self.name} has "
                f"{max(self.capacity - start, 0):,} free of {self.capacity:,}"
            )
        self.used = start + size
        allocation = Allocation(self, start, size, name or f"array{len(self.table.allocations)}")
        self.table.allocations.append(allocation)
        return Region(allocation, 0, shape, _dense(shape), kind)

    def array(self, values: Any, dtype: Any = None, name: str = "") -> Region:
        """An array that holds `values`, rounded to `dtype`, when the program starts."""
        values = np.asarray(values)
        region = self.alloc(values.shape, dtype or values.dtype, name)
        region.write(values)
        return region


class Allocation:
    """The bytes of one array."""

    __slots__ = ("_data", "memory", "name", "size", "start")

    def __init__(self, memory: Memory, start: int, size: int, name: str) -> None:
        self.memory, self.start, self.size, self.name = memory, start, size, name
        self._data: np.ndarray | None = None

    @property
    def data(self) -> np.ndarray:
        if self._data is None:
            self._data = np.zeros(self.size, np.uint8)  # the host pays only for the pages that are used
        return self._data

    @data.setter
    def data(self, raw: np.ndarray | None) -> None:
        self._data = raw


def _dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Region:
    """An array in a memory, or a slice of one: `count` blocks of `block` bytes, `pitch` bytes apart."""

    __slots__ = (
        "allocation", "block", "count", "dtype", "id", "low_bits", "memory", "nbytes", "offset", "pitch", "shape",
        "strides",
    )  # fmt: skip

    def __init__(
        self, allocation: Allocation, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DataType
    ) -> None:
        if strides == (1,) and dtype.bits >= 8:  # most regions, so this skips the search for a stride
            block, count, pitch = shape[0] * dtype.bits >> 3, 1, 0
        else:
            block, count, pitch = _blocks(shape, strides, dtype.bits)
        self.allocation, self.offset, self.shape, self.strides, self.dtype = allocation, offset, shape, strides, dtype
        self.block, self.count, self.pitch, self.nbytes = block, count, pitch, block * count
        self.memory = memory = allocation.memory
        start = allocation.start + offset
        self.low_bits = start | block | pitch
        table = memory.table
        self.id = len(table.regions)
        table.regions.append(self)
        table.region_rows += pack_region(memory.base + start, block, count, pitch)

    def __getitem__(self, key: Any) -> Region:
        """Slices as in NumPy, but one that leaves the array is a fault."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(self.shape):
            raise Fault(f"{len(keys)} indices for {self}")
        first, shape, strides = 0, [], []
        for part, extent, stride in zip(keys, self.shape, self.strides):
            if isinstance(part, slice):
                start, stop, step = part.start or 0, extent if part.stop is None else part.stop, part.step or 1
                start, stop = whole(start) + extent * (start < 0), whole(stop) + extent * (stop < 0)
                if stop <= start or step < 0:
                    raise Fault(f"the slice {start}:{stop}:{step} of {self} is empty or runs backwards")
                shape.append(len(range(start, stop, step)))
                strides.append(stride * step)
            else:
                start = whole(part) + extent * (part < 0)
                stop = start + 1
            if start < 0 or stop > extent:
                raise Overflow(f"{start}:{stop} leaves an axis of length {extent} of {self}")
            first += start * stride
        offset, rest = self.offset + _whole_bytes(int(first) * self.dtype.bits), slice(len(keys), None)
        return Region(self.allocation, offset, (*shape, *self.shape[rest]), (*strides, *self.strides[rest]), self.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def view(self, shape: tuple[int, ...], dtype: Any = None) -> Region:
        """The first bytes of a contiguous region, as an array of another shape or type."""
        kind = data_type(dtype or self.dtype)
        if self.count > 1:
            raise Fault(f"{self} is strided, so it has no other view")
        if prod(shape) * kind.bits > 8 * self.nbytes:
            raise Overflow(f"{shape} numbers of {kind.name} do not fit in {self}")
        return Region(self.allocation, self.offset, shape, _dense(shape), kind)

    def span(self, start: int, size: int, count: int = 1, pitch: int = 0) -> Region:
        """`size` bytes from the byte `start` of a contiguous region, or `count` such blocks `pitch` bytes apart."""
        if self.count > 1 or size < 1 or count < 1 or (count > 1 and pitch < size):
            raise Fault(f"{self} has no span of {count} blocks of {size} bytes, {pitch} apart")
        if start < 0 or start + (count - 1) * pitch + size > self.nbytes:
            raise Overflow(f"bytes {start}:{start + (count - 1) * pitch + size} leave {self}")
        shape, strides = ((size,), (1,)) if count == 1 else ((count, size), (pitch, 1))
        return Region(self.allocation, self.offset + start, shape, strides, _BYTE)

    @property
    def raw(self) -> np.ndarray:
        """The bytes themselves, with axes [block, byte]."""
        return np.ndarray((self.count, self.block), np.uint8, self.allocation.data.data, self.offset, (self.pitch, 1))

    def read(self) -> np.ndarray:
        """A copy of the values."""
        return self.dtype.decode(self.raw.copy()).reshape(self.shape)

    def write(self, values: Any) -> None:
        """Store values, rounded to the region's type. Before a run, that makes them an input."""
        if not self.memory.table.is_running:
            self.assume_written()
        self.raw[...] = self.dtype.encode(np.broadcast_to(values, self.shape)).reshape(self.count, self.block)

    def assume_written(self) -> Region:
        """Say that this holds data when the program starts, so that reading it is no fault."""
        self.memory.table.inputs.append(self.id)
        return self

    def __repr__(self) -> str:
        end = self.offset + self.pitch * (self.count - 1) + self.block
        return f"{self.allocation.name} (bytes {self.offset}:{end}) in {self.memory.name}"


def _blocks(shape: tuple[int, ...], strides: tuple[int, ...], bits: int) -> tuple[int, int, int]:
    block, count, pitch = 1, 1, 0
    for extent, stride in zip(shape[::-1], strides[::-1]):
        if extent == 1:
            continue
        if count == 1 and stride == block:
            block *= extent
        elif count == 1 or stride == pitch * count:
            count, pitch = count * extent, pitch or stride
        else:
            raise Fault("a slice may have one stride, and this one has two")
    return _whole_bytes(block * bits), count, _whole_bytes(pitch * bits)


def _whole_bytes(bits: int) -> int:
    if bits % 8:
        raise Misalignment("a region starts or ends inside a byte")
    return bits // 8
