"""Colour and spin algebra for kernels.

A matrix or spinor in a kernel is a NumPy object array of symbolic numbers, so `@`, `.T`, `np.trace` and slicing work
as usual, and constant matrices are ordinary complex arrays. These functions work on plain numbers too.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.integers import Integer, choose
from quarkstream.kernel.ir import BOOL, F16, F32, U32, Type
from quarkstream.kernel.numbers import Complex, Real

# DeGrand-Rossi basis, in the order x, y, z, t.
GAMMA = np.array(
    [
        [[0, 0, 0, 1j], [0, 0, 1j, 0], [0, -1j, 0, 0], [-1j, 0, 0, 0]],
        [[0, 0, 0, -1], [0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0]],
        [[0, 0, 1j, 0], [0, 0, 0, -1j], [-1j, 0, 0, 0], [0, 1j, 0, 0]],
        [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]],
    ]
)


def gamma(n: int) -> np.ndarray:
    """Chroma's Gamma(n): the product of the gamma matrices whose bits are set in n."""
    return reduce(np.matmul, (GAMMA[mu] for mu in range(4) if n >> mu & 1), np.eye(4, dtype=complex))


GAMMA5 = gamma(15)


def each(function: Callable[..., Any], *tensors: Any) -> Any:
    """Apply `function` entry by entry, with broadcasting."""
    return np.frompyfunc(function, len(tensors), 1)(*tensors)


def real(tensor: Any) -> Any:
    """The real part. Only in users' kernels does `.real` look at the entries of what `np.array` has made."""
    return each(lambda z: z.real, tensor)


def imag(tensor: Any) -> Any:
    return each(lambda z: z.imag, tensor)


def real_parts(tensor: Any) -> list[Any]:
    """The real and the imaginary part of each entry in turn."""
    return [part for entry in np.ravel(tensor) for part in (entry.real, entry.imag)]


def _each_part(function: Callable[[Real], Real], tensor: Any) -> Any:
    def convert(z: Any) -> Any:
        if isinstance(z, Complex):
            return Complex(convert(z.real), convert(z.imag))
        return function(z) if isinstance(z, Real) else z

    return each(convert, tensor)


def cast(tensor: Any, kind: Type) -> Any:
    """Convert every entry. Arithmetic on mixed types runs in the wider one."""
    return _each_part(lambda part: part.to(kind), tensor)


def widen(tensor: Any) -> Any:
    """At least single precision, as sums need."""
    return _each_part(lambda part: part.to(F32) if part.type is F16 else part, tensor)


def where(condition: Any, a: Any, b: Any) -> Any:
    """Entries of `a` where `condition` holds, else of `b`. Both are always computed."""

    def select(test: Any, x: Any, y: Any) -> Any:
        if isinstance(test, Complex) or (isinstance(test, Real) and test.type is not BOOL):
            test = test != 0
        if not isinstance(test, Real):
            return x if test else y
        if any(isinstance(z, Complex | complex | np.complexfloating) for z in (x, y)):
            return Complex(select(test, x.real, y.real), select(test, x.imag, y.imag))
        if any(isinstance(z, Real) and not z.type.is_float for z in (x, y)):
            return choose(test, x, y)
        if isinstance(x, Real):
            x, y = x.promote(y)
        elif isinstance(y, Real):
            y, x = y.promote(x)
        elif x == y:
            return x
        else:
            kind = BOOL if all(isinstance(z, bool | np.bool_) for z in (x, y)) else test.graph.precision
            x, y = test.constant(x, kind), test.constant(y, kind)
        return test.select(x, y)

    return each(select, condition, a, b)


def index_below(value: Real, stop: int) -> Real:
    """`value` as an index, which the caller promises to be from 0 to `stop` - 1. Nothing checks that."""
    return Integer(value.to(U32), 0, stop - 1)


def across(tensor: Any, size: int) -> np.ndarray:
    """What each column of this one's group has computed at the site, along a new last axis.

    A group is `size` adjacent columns. The values stay in the caches or in shared memory, so it costs no launch.
    """

    def member(part: Real, index: int) -> Real:
        if size % 2 or part.graph.columns % size or not part.type.is_float:
            raise KernelError(f"across needs real or complex values, and an even size that divides the columns: {size}")
        if not part.node.by_column:
            return part
        return Real(part.graph, part.graph.node("across", part.type, (part.node,), (size, index)), part.sign)

    entries = np.asarray(tensor, object)
    members = [[_each_part(partial(member, index=index), entry) for index in range(size)] for entry in entries.flat]
    return np.array(members, object).reshape(*entries.shape, size)


def dagger(matrix: Any) -> Any:
    return np.conj(matrix).T


def inner(a: Any, b: Any) -> Any:
    """The sum of conj(a) b over all entries."""
    return np.sum(np.conj(widen(a)) * widen(b))


def norm2(a: Any) -> Any:
    """The sum of |a|² over all entries."""
    return sum(z.real * z.real + z.imag * z.imag for z in np.ravel(widen(a)))


def third_row(first: Any, second: Any) -> Any:
    """The row that completes two orthonormal rows to an SU(3) matrix."""
    return np.conj(first[[1, 2, 0]] * second[[2, 0, 1]] - first[[2, 0, 1]] * second[[1, 2, 0]])


def inverse(matrix: Any) -> Any:
    """Gauss-Jordan without pivoting, for matrices that their diagonal dominates."""
    size = len(matrix)
    rows = np.concatenate([matrix, np.eye(size)], axis=1)
    for pivot in range(size):
        rows[pivot] = rows[pivot] * (1 / rows[pivot, pivot])
        for row in range(size):
            if row != pivot:
                rows[row] = rows[row] - rows[pivot] * rows[row, pivot]
    return rows[:, size:]
