"""Algebra on stacks of small complex64 matrices, in NumPy or CuPy.

CuPy compiles a kernel for each new mix of operation, types and strides, so the set-up keeps to these few.
"""

from functools import reduce
from math import prod
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Device, Kernel, Sites, factorisations
from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.kernel.algebra import where
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.tracer import Site


def gathered(values: Any, index: Any) -> Any:
    """values[index]."""
    return values.reshape(len(values), -1).take(index.ravel(), axis=0).reshape(*index.shape, *values.shape[1:])


def product(device: Device, left: Any, right: Any) -> Any:
    """left @ right, in memory that the device has spare. A CPU would otherwise have to clear new pages."""
    shape = (*right.shape[:-2], left.shape[-2], right.shape[-1])
    device.dense_work("matmul", 8 * prod(shape) * left.shape[-1], left.nbytes + right.nbytes + 8 * prod(shape))
    return device.xp.matmul(left, right, out=device.empty(prod(shape), np.complex64).reshape(shape))


def daggered(matrices: Any) -> Any:
    return matrices.conj().swapaxes(-1, -2).copy()


def adjoint_blocks(device: Device, matrices: Any, rough: bool = False) -> BlockMatrices:
    """The product with the adjoint of each matrix of an array [block, row, column]."""
    return BlockMatrices(device, matrices.transpose(0, 2, 1)[:, None], conjugate=True, rough=rough)


@Kernel
def _shifted_conjugate(x: Site, out: Any, overlaps: Any, transposed: Any, diagonal: Any, share: Any) -> None:
    # The shift keeps nearly dependent vectors, as a smooth field gives, from breaking the factorisation, and its floor
    # keeps the factor within 16 bits.
    shift = share * sum(diagonal[x]).real + 1e-8
    hermitian = (np.conj(overlaps[x]) + transposed[x]) * 0.5  # in spite of the rounding
    out[x] = hermitian + [where(x.column == row, shift, 0) for row in range(len(hermitian))]


def _triangular_factors(device: Device, overlaps: Any, share: float) -> Any:
    """For an array [block, row, column]: R, where R† R is the overlaps plus a share of their trace."""
    (blocks, size, _), xp = overlaps.shape, device.xp
    sites, column, conjugates = Sites(device, blocks), Element((size,)), xp.empty_like(overlaps)

    def view(matrices: Any, stride: int, column_stride: int) -> Buffer:
        layout = Layout.strided(column, (stride,), size * size, column_stride)
        return Buffer.wrap(sites, column, matrices, size if column_stride else 1, layout)

    views = view(overlaps, size, 1), view(overlaps, 1, size), view(overlaps, size + 1, 0)
    _shifted_conjugate(view(conjugates, size, 1), *views, share)
    return factorisations.cholesky(device, conjugates).swapaxes(1, 2)


def orthonormalise(vectors: Rows, blocks: int, passes: int) -> list[Any]:
    """Orthonormalise the columns within each of so many blocks of rows, in place, without waiting for the device.

    The products of a Cholesky QR round their operands to 16 bits. That hardly changes the span, and makes even
    parallel vectors independent. Later passes remove what it does to their angles: one is enough for vectors that
    differ by a percent. It returns the triangular factor of each pass.
    """
    device, columns = vectors.device, vectors.columns
    matrices, overlaps = vectors.matrix(blocks, -1), Rows.zeros(device, blocks * columns, columns)
    factors = []
    for share in [1e-5] + [1e-6] * (passes - 1):
        adjoint_blocks(device, matrices).multiply(overlaps, vectors)
        factors.append(_triangular_factors(device, overlaps.matrix(blocks, columns), share))
        normalising = factorisations.inverse(device, factors[-1])
        BlockMatrices(device, matrices[:, None]).multiply(vectors, Rows.of(device, normalising))
    return factors


def original_vectors(factors: list[Any]) -> Any:
    """What `orthonormalise` was given, in the basis that it made: an array [block, row, column]."""
    return reduce(lambda total, factor: factor @ total, factors)
