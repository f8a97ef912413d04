"""The SU(3) matrix V that maximises Re Tr V M†, for use inside kernels.

At the maximum, M V† is a Hermitian matrix of trace p, plus i s times the unit matrix. With A = |M|², B = |adj M|² and
det M = R + i I, the invariants of M V† give three equations for p, s and one more number k:

    s k = I,    p² + s² = A + 2 k,    k² = B + 2 p R + 2 s I.

They have one root with positive p and k. V is the gradient of the maximum p with respect to M:

    V = [(k + A) M - M M† M + (p + i s) adj(M)†] / (p k - R).
"""

from typing import Any

import numpy as np

from quarkstream.gauge.su3 import orthonormal, polished
from quarkstream.kernel.algebra import cast, dagger, norm2, third_row, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.numbers import Complex

_NEWTON_STEPS, _BISECTIONS = 5, 26


def project(M: Any, careful: bool) -> Any:
    """Two rows of V for an M of about unit size. They are not finite where V was not found: rough M needs care."""
    M = cast(M, F64) if careful else M
    cofactors = np.array([third_row(M[(i + 1) % 3], M[(i + 2) % 3]) for i in range(3)])  # adj(M)†
    determinant = M[0] @ np.conj(cofactors[0])
    square = M[:2] @ dagger(M)
    A, B = (square[0, 0] + square[1, 1]).real + norm2(M[2]), norm2(cofactors)
    real, imag = determinant.real, determinant.imag

    def equations(k: Any) -> tuple[Any, Any, Any]:
        """s, p², and the part of the last equation that has no p."""
        s = imag / k
        return s, A + 2 * k - s * s, k * k - B - 2 * s * imag

    k = (3 * B).sqrt()  # an upper bound, which a multiple of an SU(3) matrix reaches
    if careful:
        imag = where(abs(imag) < 1e-20 * A * A, 1e-20 * A * A, imag)  # picks one of two equal maxima
        low = abs(imag) / A.sqrt()
        for _ in range(_BISECTIONS):
            middle = (low * k).sqrt()
            _, p2, rest = equations(middle)
            above = (p2 > 0) & (rest > 2 * real * abs(p2).sqrt())
            low, k = where(above, low, middle), where(above, middle, k)
    for _ in range(_NEWTON_STEPS):
        s, p2, rest = equations(k)
        p = p2.sqrt()
        change = p * (p * real - rest * 0.5) / ((k + s * s) * (p * k - real))
        k = k + k * change
    s, p2, _ = equations(k)
    p = p2.sqrt()
    rows = (M[:2] * (k + A) - square @ M + cofactors[:2] * Complex(p, s)) / (p * k - real)
    if careful:
        return orthonormal(rows) * where(abs(norm2(rows) - 2) < 1e-3, 1, np.inf)
    tolerance = 0.3 * float(np.finfo(k.type.dtype).eps) ** 0.5  # each of the last steps squares its error
    return polished(rows) * where((k > 0) & (abs(change) + abs(norm2(rows) - 2) < tolerance), 1, np.inf)
