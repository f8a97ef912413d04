"""The group SU(3) and its algebra, for use inside kernels."""

from math import ceil, factorial, log2
from typing import Any

import numpy as np

from quarkstream.kernel.algebra import dagger, inner, norm2, real_parts, third_row, where
from quarkstream.kernel.numbers import Complex
from quarkstream.kernel.storage import Element

TWO_ROWS = Element((2, 3))  # an SU(3) matrix
ALGEBRA = Element((8,), False)  # a traceless anti-Hermitian matrix
SUBGROUPS = ((0, 1), (1, 2), (0, 2))  # the rows that each SU(2) subgroup mixes
_SERIES_TERMS, _SERIES_RADIUS = 19, 1.1  # the first term left out is below 1e-16

SU2 = tuple[Any, Any]  # (a, b) stands for [[a, b], [-b*, a*]]


def complete(rows: Any) -> Any:
    """The SU(3) matrix that starts with these two rows."""
    return np.array([rows[0], rows[1], third_row(rows[0], rows[1])])


def orthonormal(rows: Any) -> Any:
    """The first two rows, after Gram-Schmidt."""
    first = rows[0] / norm2(rows[0]).sqrt()
    second = rows[1] - first * inner(first, rows[1])
    return np.array([first, second / norm2(second).sqrt()])


def polished(rows: Any) -> Any:
    """`orthonormal` without roots or divisions, for rows that are off only by rounding."""
    first = rows[0] * (1.5 - 0.5 * norm2(rows[0]))
    return np.array([first, rows[1] * (1.5 - 0.5 * norm2(rows[1])) - first * inner(first, rows[1])])


def to_algebra(matrix: Any) -> Any:
    """The eight numbers of the traceless anti-Hermitian part."""
    above = [(matrix[i, j] - matrix[j, i].conjugate()) * 0.5 for i, j in SUBGROUPS]
    mean = sum(matrix[i, i].imag for i in range(3)) * (1 / 3)
    return np.array([*real_parts(above), matrix[0, 0].imag - mean, matrix[1, 1].imag - mean])


def from_algebra(numbers: Any) -> Any:
    """The traceless anti-Hermitian matrix of eight numbers."""
    matrix = np.empty((3, 3), object)
    for (i, j), real, imag in zip(SUBGROUPS, numbers[:6:2], numbers[1:6:2]):
        matrix[i, j], matrix[j, i] = Complex(real, imag), Complex(-real, imag)
    for i, imag in enumerate((numbers[6], numbers[7], -numbers[6] - numbers[7])):
        matrix[i, i] = Complex(0, imag)
    return matrix


def conjugated(numbers: Any, V: Any) -> Any:
    """The numbers of V X V†. Up to a multiple of the unit matrix, X is N - N† for an N with only five entries."""
    X = from_algebra(numbers)
    shift = X[2, 2]
    N = np.triu(X, 1)[:2] + np.eye(2, 3) * (np.diag(X) - shift) * 0.5
    half = V[:, :2] @ (N @ dagger(V))
    above = [half[i, j] - half[j, i].conjugate() for i, j in SUBGROUPS]
    return np.array([*real_parts(above), *(2 * half[i, i].imag + shift.imag for i in range(2))])


def squarings_for(bound: float) -> int:
    """What `exponential` needs to be exact to rounding, where no eigenvalue exceeds `bound` in size."""
    return ceil(log2(max(bound / _SERIES_RADIUS, 1)))


def exponential(numbers: Any, squarings: int) -> Any:
    """exp(X) for X in the algebra. By Cayley-Hamilton X³ = d - t X, so every series in X is a + b X + c X²."""
    X = from_algebra(numbers * 0.5**squarings)
    square = X @ X
    t = -0.5 * np.trace(square).real
    d = Complex(0, (square[0] @ X[:, 0] + t * X[0, 0]).imag)
    a: Any = 0
    b: Any = 0
    c: Any = 0
    for n in reversed(range(_SERIES_TERMS)):
        a, b, c = d * c + 1 / factorial(n), a - t * c, b
    for _ in range(squarings):
        cubic, quartic = 2 * b * c, c * c
        a, b, c = a * a + d * cubic, 2 * a * b - t * cubic + d * quartic, 2 * a * c + b * b - t * quartic
    return np.eye(3, dtype=object) * a + X * b + square * c


def best_rotation(W: Any, rows: tuple[int, int]) -> tuple[SU2, Any]:
    """The element r of a subgroup that maximises Re Tr r W, and what its two rows then add to that trace."""
    i, j = rows
    a, b = W[i, i].conjugate() + W[j, j], W[j, i].conjugate() - W[i, j]
    size = norm2([a, b]).sqrt()
    usable = size > 1e-15
    return (where(usable, a / size, 1), where(usable, b / size, 0)), size


def su2_product(left: SU2, right: SU2) -> SU2:
    (a, b), (c, d) = left, right
    return a * c - b * d.conjugate(), a * d + b * c.conjugate()


def rotated(rotation: SU2, matrix: Any, rows: tuple[int, int]) -> Any:
    """The product of a subgroup's element and `matrix`."""
    (a, b), (i, j) = rotation, rows
    result = matrix.copy()
    result[i], result[j] = matrix[i] * a + matrix[j] * b, matrix[j] * a.conjugate() - matrix[i] * b.conjugate()
    return result


def subgroup_sweep(V: Any, W: Any, choose: Any) -> tuple[Any, Any]:
    """Multiply V and W by `choose(*best_rotation(W))` in each subgroup in turn, after Cabibbo and Marinari."""
    for rows in SUBGROUPS:
        rotation = choose(*best_rotation(W, rows))
        V, W = rotated(rotation, V, rows), rotated(rotation, W, rows)
    return V, W
