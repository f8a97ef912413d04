"""The number formats of the simulated chips: their rounding, and their bytes in memory."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import InputError

MX_BLOCK = 32  # numbers that share one E8M0 scale


class DataType(NamedTuple):
    name: str
    bits: int
    numpy_name: str

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_type(self.numpy_name)

    @property
    def largest(self) -> float:
        from ml_dtypes import finfo

        return float(finfo(self.numpy).max)

    @property
    def family(self) -> str:
        """The name under which machine files give this type's rates."""
        return self.name.split("_")[0]

    def round(self, values: Any) -> np.ndarray:
        """To the nearest number of this type, ties to even. Floats of 8 bits or fewer saturate."""
        if self.bits <= 8 and self.name.startswith("fp"):
            values = np.clip(np.asarray(values, np.float64), -self.largest, self.largest)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(self.numpy, order="C")

    def encode(self, values: Any) -> np.ndarray:
        """The bytes of `values`. Types narrower than a byte are packed, lowest bits first."""
        raw = self.round(values).reshape(-1).view(np.uint8)
        if self.bits >= 8:
            return raw
        return np.packbits(np.unpackbits(raw[:, None], axis=1, count=self.bits, bitorder="little"), bitorder="little")

    def decode(self, raw: np.ndarray) -> np.ndarray:
        if self.bits < 8:
            raw = np.packbits(np.unpackbits(raw, bitorder="little").reshape(-1, self.bits), axis=1, bitorder="little")
        return raw.reshape(-1).view(self.numpy)


@cache
def _numpy_type(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # slow to load, and timing alone never needs it

    return np.dtype(getattr(ml_dtypes, name))


_TYPES = {
    name: DataType(name, bits, kind)
    for name, bits, kind in (
        ("fp64", 64, "float64"),
        ("fp32", 32, "float32"),
        ("fp16", 16, "float16"),
        ("bf16", 16, "bfloat16"),
        ("fp8", 8, "float8_e4m3fn"),
        ("fp8_e4m3", 8, "float8_e4m3fn"),
        ("fp8_e5m2", 8, "float8_e5m2"),
        ("fp6", 6, "float6_e2m3fn"),
        ("fp6_e3m2", 6, "float6_e3m2fn"),
        ("fp4", 4, "float4_e2m1fn"),
        ("e8m0", 8, "float8_e8m0fnu"),
        ("int64", 64, "int64"),
        ("int32", 32, "int32"),
        ("uint32", 32, "uint32"),
        ("int8", 8, "int8"),
        ("uint8", 8, "uint8"),
    )
}


def data_type(name: Any) -> DataType:
    """The type with this name, or with this NumPy dtype."""
    if isinstance(name, DataType):
        return name
    if isinstance(name, str) and name in _TYPES:
        return _TYPES[name]
    numpy_name = name.name if isinstance(name, np.dtype) else getattr(name, "__name__", name)
    for kind in _TYPES.values():
        if kind.numpy_name == numpy_name:
            return kind
    raise InputError(f"unknown data type {name!r}: choose from {', '.join(_TYPES)}")


def mx_quantise(values: Any, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Elements of `dtype`, and the E8M0 scale of each block of 32 along the last axis."""
    kind, values = data_type(dtype), np.asarray(values, np.float64)
    if values.shape[-1] % MX_BLOCK:
        raise InputError(f"MX blocks need a last axis that is a multiple of {MX_BLOCK}, not {values.shape[-1]}")
    blocks = values.reshape(*values.shape[:-1], -1, MX_BLOCK)
    exponents = np.frexp(np.abs(blocks).max(-1))[1] - np.frexp(kind.largest)[1]
    scales = np.exp2(np.clip(exponents, -127, 127).astype(np.float64))
    return kind.round(blocks / scales[..., None]).reshape(values.shape), _TYPES["e8m0"].round(scales)
