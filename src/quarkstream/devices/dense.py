"""Inner products of many vectors with many others, by BLAS or cuBLAS in double precision."""

from math import gcd
from typing import Any

import numpy as np

from quarkstream.devices.device import Device
from quarkstream.devices.work import count

_BUSY = 2**20  # entries of a result, with which all of a GPU has work


def overlaps(device: Device, bras: Any, kets: Any) -> Any:
    """bras† kets for each of a stack: [stack, m, n] from contiguous complex128 [stack, row, m] and [stack, row, n]."""
    (stack, rows, m), n = bras.shape, kets.shape[2]
    count(8 * stack * rows * m * n, bras.nbytes + kets.nbytes, 0)
    if device.xp is np:
        return bras.conj().swapaxes(1, 2) @ kets
    # CuPy's matmul would first copy the bras twice, which takes as long as the product.
    cuda, out = device.xp.cuda, device.xp.empty((stack, m, n), complex)
    one, zero = np.array(1, complex), np.array(0, complex)
    cuda.cublas.zgemmStridedBatched(
        *(cuda.device.get_cublas_handle(), cuda.cublas.CUBLAS_OP_N, cuda.cublas.CUBLAS_OP_C, n, m, rows),
        *(one.ctypes.data, kets.data.ptr, n, rows * n, bras.data.ptr, m, rows * m),
        *(zero.ctypes.data, out.data.ptr, n, m * n, stack),
    )
    return out


def long_overlaps(device: Device, bras: Any, kets: Any) -> Any:
    """The same for so many rows that a GPU has to share them out."""
    (stack, rows, m), n = bras.shape, kets.shape[2]
    parts = gcd(rows, 1 << (_BUSY // (stack * m * n)).bit_length()) if device.is_gpu else 1
    products = overlaps(device, bras.reshape(stack * parts, -1, m), kets.reshape(stack * parts, -1, n))
    return products.reshape(stack, parts, m, n).sum(axis=1)
