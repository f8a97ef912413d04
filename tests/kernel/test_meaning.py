"""A kernel computes what its Python says, or is refused."""

import numpy as np
import oracle
from oracle import error

import quarkstream as qs

SHAPE = (4, 2, 2, 6)


def test_constant_arrays_and_complex_exponentials(device):
    @qs.Kernel
    def rotate(x, out, a, matrix):
        out[x] = matrix @ np.exp(a[x]) * np.exp(1j * a[x][0].real)

    array, matrix = oracle.normal((*SHAPE, 3)), oracle.normal((3, 3))
    a = qs.Field.from_numpy(array, device)
    out = a.like()
    for _ in range(2):
        matrix[0, 1] += 1
        rotate(out, a, matrix.T)
        assert error(out.to_numpy(), np.exp(array) @ matrix * np.exp(1j * array[..., :1].real)) < 1e-14
