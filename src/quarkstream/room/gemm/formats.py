"""The number formats of a product's factors, and how a tile of them lies in memory."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.dataflow.dtypes import MX_BLOCK, DataType, data_type, mx_quantise
from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.memory import Region
from quarkstream.errors import InputError

_NARROW = ("fp8", "fp8_e4m3", "fp8_e5m2", "fp6", "fp6_e3m2", "fp4")
NAMES = ("fp64", "fp32", "fp16", "bf16", "int8", *_NARROW, *(f"mx{name}" for name in _NARROW))


class Format(NamedTuple):
    """A tile is its elements, row by row, and then its MX scales if it has any."""

    element: DataType
    scaled: bool

    @classmethod
    def named(cls, name: str) -> "Format":
        lower = name.lower()
        lower = {"e4m3": "fp8", "e5m2": "fp8_e5m2", "bfloat16": "bf16"}.get(lower, lower.replace("float", "fp"))
        if lower not in NAMES:
            raise InputError(f"unknown data type {name!r}: choose from {', '.join(NAMES)}")
        return cls(data_type(lower.removeprefix("mx")), lower.startswith("mx"))

    def __str__(self) -> str:
        return "mx" * self.scaled + self.element.name

    def peak(self, machine: Machine) -> float:
        return machine.peak(self.element.name)

    @property
    def bytes(self) -> float:
        """Of one number, with its share of a scale."""
        return self.element.bits / 8 + self.scaled / MX_BLOCK

    @property
    def accumulator(self) -> DataType:
        return data_type("fp64" if self.element.bits == 64 else "fp32")

    @property
    def result(self) -> DataType:
        return self.element if self.element.bits >= 16 else data_type("bf16")

    def pack(self, tile: np.ndarray, k_axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The bytes of a tile, and the values that they stand for."""
        if not self.scaled:
            return self.element.encode(tile), self.element.round(tile).astype(float)
        elements, scales = (
            part.swapaxes(k_axis, 1) for part in mx_quantise(tile.swapaxes(k_axis, 1), self.element.name)
        )
        raw = np.concatenate([self.element.encode(elements), data_type("e8m0").encode(scales)])
        return raw, elements.astype(float) * scales.astype(float).repeat(MX_BLOCK, k_axis)

    def views(self, raw: Region, shape: tuple[int, int], k_axis: int) -> tuple[Region, Any]:
        """The elements and the scales, or None, in the bytes of a tile."""
        elements = raw.view(shape, self.element)
        blocks = tuple(extent // MX_BLOCK if axis == k_axis else extent for axis, extent in enumerate(shape))
        return elements, raw[elements.nbytes :].view(blocks, "e8m0") if self.scaled else None


class Product(NamedTuple):
    """C [m, n] = A [m, k] B [k, n]. `weight_bytes` is the size of a number of B, if not that of the format."""

    m: int
    n: int
    k: int
    format: Format
    weight_bytes: float = 0

    @property
    def is_expanded(self) -> bool:
        return 0 < self.weight_bytes < self.format.bytes

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> float:
        """The least traffic: each matrix moves once."""
        factors = self.m * self.format.bytes + self.n * (self.weight_bytes or self.format.bytes)
        return factors * self.k + self.m * self.n * self.format.result.bits / 8
