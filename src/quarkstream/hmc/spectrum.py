"""The ends of a positive map's spectrum, to a few per cent."""

import numpy as np

from quarkstream.errors import ConvergenceError
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.solvers.krylov.lanczos import Lanczos
from quarkstream.solvers.maps import LinearMap

_BLOCK, _MOST_STEPS = 8, 100_000
_SETTLED = 0.9  # the lowest Ritz value has fallen by less than this factor in the last quarter of the steps
_SINGLE_PRECISION_REACH = 1e5  # a condition number


def spectral_ends(K: LinearMap, precision: Type = F32) -> tuple[float, float]:
    """The extreme Ritz values of a Lanczos process. They lie just inside the spectrum."""
    from scipy.linalg import eigvalsh_tridiagonal

    process, start = Lanczos(K.bind(precision, K.space.group), _BLOCK), K.space.vector(F64, K.space.group)
    K.space.randomise(start, seed=1)
    process.start(start, np.sqrt(K.space.grouped(start.norm2())))
    alpha: list[float] = []
    beta: list[float] = []
    lowest: list[float] = []

    def ritz_value(index: int) -> float:
        return float(eigvalsh_tridiagonal(alpha, beta[:-1], select="i", select_range=(index, index))[0])

    while len(alpha) < _MOST_STEPS:
        block = process.advance()
        alpha += block.alpha[:, 0].tolist()
        beta += block.beta[:, 0].tolist()
        if not np.isfinite([block.alpha, block.beta]).all():
            break
        lowest.append(ritz_value(0))
        if precision is F32 and lowest[-1] * _SINGLE_PRECISION_REACH < alpha[0]:
            return spectral_ends(K, F64)
        if len(lowest) >= 4 and lowest[-1] > _SETTLED * lowest[3 * len(lowest) // 4 - 1] > 0:
            return lowest[-1], ritz_value(len(alpha) - 1)
        process.follow(process)
    raise ConvergenceError("the lowest eigenvalue of the quarks' operator was not found: the operator may be singular")
