"""Algebra on stacks of small complex64 matrices, in NumPy or CuPy.

CuPy compiles a kernel for each new mix of operation, types and strides, so the set-up keeps to these few.
"""

from typing import Any

import numpy as np

from quarkstream.devices import Device
from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.errors import ConvergenceError
from quarkstream.solvers.rehearsal import is_rehearsing


def gathered(values: Any, index: Any) -> Any:
    """values[index], for a flat index."""
    return values.reshape(len(values), -1).take(index, axis=0).reshape(len(index), *values.shape[1:])


def daggered(matrices: Any) -> Any:
    return matrices.conj().swapaxes(1, 2).copy()


def mask(device: Device, kept: np.ndarray) -> Any:
    """A factor that zeroes the matrices that are not kept."""
    return device.asarray(kept.astype(np.complex64)[:, None, None])


def adjoint_blocks(device: Device, matrices: Any, rough: bool = False) -> BlockMatrices:
    """The product with the adjoint of each matrix of an array [block, row, column]."""
    return BlockMatrices(device, matrices.transpose(0, 2, 1)[:, None], conjugate=True, rough=rough)


def orthonormalise(vectors: Rows, blocks: int) -> None:
    """Orthonormalise the columns within each of so many blocks of rows, in place, by repeated Cholesky QR.

    The products round their operands to 16 bits, which hardly changes the span. A last pass, on vectors that are
    nearly orthonormal already, removes what that does to their angles.
    """
    device, columns = vectors.device, vectors.columns
    matrices, products = vectors.matrix(blocks, -1), Rows.zeros(device, blocks * columns, columns)
    for _ in range(6):
        adjoint_blocks(device, matrices).multiply(products, vectors)
        overlaps = products.matrix(blocks, columns)
        overlaps = overlaps + daggered(overlaps)  # twice the overlaps, and Hermitian in spite of the rounding
        diagonal = overlaps.reshape(blocks, -1)[:, :: columns + 1]
        lengths2 = device.to_host(diagonal.copy()) + 2 * is_rehearsing()
        trace = lengths2.real.sum(1, keepdims=True)
        if not (np.isfinite(trace) & (trace > 0)).all():
            raise ConvergenceError("the near-null vectors vanish or overflow on a block")
        # The shift keeps nearly dependent vectors, as a smooth field gives, from breaking the factorisation, and its
        # floor keeps the factor within 16 bits.
        diagonal[...] = device.asarray(lengths2 + 1e-5 * trace + 2e-8)
        factor = device.xp.linalg.inv(daggered(device.xp.linalg.cholesky(overlaps))) * np.complex64(2**0.5)
        BlockMatrices(device, matrices[:, None]).multiply(vectors, Rows.of(device, factor))
        if abs(lengths2.real - 2).max() < 1:
            return
    raise ConvergenceError("the near-null vectors are linearly dependent on a block")
