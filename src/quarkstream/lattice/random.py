"""Counter-based random numbers: a function of seed, site and stream alone, whatever the device or thread count."""

from functools import reduce
from math import factorial
from typing import Any

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices import Kernel
from quarkstream.kernel.ir import F32, F64, U32
from quarkstream.kernel.numbers import Complex, Real
from quarkstream.kernel.tracer import Site
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.field import Field

Key = tuple[Any, Any, Any]
_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))
_ROOT_HALF = 0x3F3504F3  # the bits of sqrt(1/2)


def random_key(seed: int, stream: int = 0) -> Key:
    """Run-time arguments for a kernel. Launches that differ in `stream`, such as sweeps, are independent."""
    high, low = divmod(whole_number("seed", seed, 0, 2**64 - 1), 2**32)
    return np.uint32(low), np.uint32(high), np.uint32(stream)


def threefry(counter: list[Any], key: list[Any], rounds: int = 12) -> list[Any]:
    """Threefry-4x32 (Salmon et al., SC11). Twelve rounds pass BigCrush, and use only what vector units have."""
    keys = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ 0x1BD11BDA]
    words = [word + keys[i] for i, word in enumerate(counter)]
    for step in range(rounds):
        for (a, b), turn in zip(((0, 3), (2, 1)) if step % 2 else ((0, 1), (2, 3)), _ROTATIONS[step % 8]):
            words[a] = words[a] + words[b]
            words[b] = (words[b] << turn | words[b] >> 32 - turn) ^ words[a]
        if step % 4 == 3:
            injection = step // 4 + 1
            words = [word + keys[(injection + i) % 5] for i, word in enumerate(words)]
            words[3] = words[3] + injection
    return words


class RandomNumbers:
    """The numbers of one site inside a kernel. `site` is its global index; each draw is a new number."""

    def __init__(self, x: Site, key: Key, site: Real, column: Any = 0) -> None:
        self._key, self._counter, self._precision = [*key, 0], (site, column), x.precision
        self._blocks = 0
        self._unused: list[Real] = []

    def bits(self) -> Real:
        """32 random bits."""
        if not self._unused:
            self._unused = threefry([*self._counter, self._blocks, 0], self._key)
            self._blocks += 1
        return self._unused.pop()

    def _single(self) -> Any:
        one_to_two = (self.bits() >> 9 | 0x3F800000).bitcast(F32)
        return one_to_two - (1 - 2.0**-24)

    def uniform(self) -> Any:
        """In the open interval (0, 1), in steps of 2^-23."""
        return self._single().to(self._precision)

    def phase(self) -> Complex:
        """Uniform on the unit circle, to single precision."""
        half_angle = np.pi * (self._single() - 0.5)
        square = half_angle * half_angle
        cos = _polynomial(square, [(-1) ** n / factorial(2 * n) for n in range(7)])
        sin = _polynomial(square, [(-1) ** n / factorial(2 * n + 1) for n in range(7)]) * half_angle
        return Complex((cos * cos - sin * sin).to(self._precision), (2 * sin * cos).to(self._precision))

    def gaussian(self) -> Complex:
        """Real and imaginary parts are independent, each of variance 1. In single precision, so within 5.77."""
        return (-2 * single_log(self._single())).sqrt().to(self._precision) * self.phase()

    def _double(self) -> Real:
        """In (0, 1], from 64 bits."""
        return (self.bits().to(F64) + (self.bits().to(F64) + 0.5) * 2.0**-32) * 2.0**-32

    def double_gaussian(self) -> Complex:
        """`gaussian` in double precision. What it leaves out, beyond 9.49, has a probability of 3e-20."""
        radius, angle = (-2 * self._double().log()).sqrt(), 2 * np.pi * self._double()
        return Complex(radius * angle.cos(), radius * angle.sin())


def _polynomial(x: Any, coefficients: list[float]) -> Any:
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def single_log(x: Real) -> Any:
    """The logarithm of a positive number in single precision. A CPU would call libm lane by lane for `x.log()`."""
    bits = x.to(F32).bitcast(U32) + (0x3F800000 - _ROOT_HALF)
    exponent, mantissa = (bits >> 23).to(F32) - 127, ((bits & 0x7FFFFF) + _ROOT_HALF).bitcast(F32)
    s = (mantissa - 1) / (mantissa + 1)
    return exponent * np.log(2) + s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(5)])


@Kernel
def _noise(x: Site, field: Any, global_index: Any, key: Key) -> None:
    numbers = RandomNumbers(x, key, global_index[x], x.column)
    signs = [numbers.bits()]
    parts = []
    for k in range(field.element.components):
        if k and k % 32 == 0:
            signs.append(numbers.bits())
        parts.append((signs[-1] << k % 32 & 0x80000000 | 0x3F800000).bitcast(F32))
    field[x] = np.array(list(map(Complex, parts[::2], parts[1::2]))).reshape(field.element.shape)


def fill_with_signs(field: Field, seed: int, stream: int = 0) -> None:
    """Set every entry of a complex field to ±1 ± i at random."""
    _noise(field, field.lattice.global_index, random_key(seed, stream), precision=F32)


@Kernel
def _gaussians(x: Site, field: Any, global_index: Any, key: Key, first_column: Any, mask: SliceWeights) -> None:
    numbers = RandomNumbers(x, key, global_index[x], first_column + x.column)
    entries = [numbers.double_gaussian() for _ in range(field.element.components // 2)]
    field[x] = np.array(entries).reshape(field.element.shape) * (mask.at(x) * 0.5**0.5)


def fill_with_gaussians(field: Field, key: Key, first_column: int, mask: SliceWeights) -> None:
    """Draw a complex field with the weight exp(-|field|²), times `mask`. Other columns are independent."""
    _gaussians(field, field.lattice.global_index, key, np.uint32(first_column), mask, precision=F64)
