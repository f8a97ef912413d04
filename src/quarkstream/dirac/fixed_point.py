"""Inside kernels: numbers between -1 and 1 in 24 bits. That is as exact as single precision, in a quarter less room."""

from typing import Any

import numpy as np

from quarkstream.kernel.algebra import real_parts, where
from quarkstream.kernel.ir import F32, U32
from quarkstream.kernel.numbers import Complex

_ONE, _MASK = 2**23, 2**24 - 1


def overshoot2(entries: Any) -> Any:
    """The squared error of cutting the parts of complex `entries` off at ±1."""
    return sum(where(abs(part) > 1, abs(part) - 1, 0) ** 2 for part in real_parts(entries))


def pack(entries: Any) -> list[Any]:
    """Three words for two complex entries. The last of their four numbers is spread over the words' top bytes."""
    scaled = [part * _ONE + (_ONE + 0.5) for part in real_parts(entries)]
    numbers = [where(value < 0, 0, where(value < _MASK, value, _MASK)).to(U32) for value in scaled]
    fours = zip(*[iter(numbers)] * 4)
    return [number | (last >> 8 * byte) << 24 for *three, last in fours for byte, number in enumerate(three)]


def unpack(words: Any) -> np.ndarray:
    numbers = []
    for a, b, c in zip(*[iter(words)] * 3):
        numbers += [a & _MASK, b & _MASK, c & _MASK, a >> 24 | (b >> 24) << 8 | (c >> 24) << 16]
    parts = [number.to(F32) * (1 / _ONE) - 1 for number in numbers]
    return np.array(list(map(Complex, parts[::2], parts[1::2])))
