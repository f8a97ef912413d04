"""Spin matrices by number or by name."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from quarkstream.errors import InputError
from quarkstream.kernel import algebra

Gamma = Any  # whatever `gamma_matrix` takes
NUMBERED = np.array([algebra.gamma(number) for number in range(16)])
_NUMBERS = {"gx": 1, "gy": 2, "gz": 4, "gt": 8, "g1": 1, "g2": 2, "g3": 4, "g4": 8, "g5": 15, "cg5": 5, "1": 0}
_FACTOR = re.compile("|".join(_NUMBERS))


def gamma_matrix(gamma: Gamma) -> np.ndarray:
    """A 4×4 matrix from Chroma's number 0 to 15, from a product such as "g5", "gx" or "g5 gt", or from an array."""
    if isinstance(gamma, str):
        text = re.sub(r"[\s*_]", "", gamma.lower())
        factors = _FACTOR.findall(text)
        if factors and "".join(factors) == text and ("1" not in factors or text == "1"):
            return reduce(np.matmul, (NUMBERED[_NUMBERS[factor]] for factor in factors)).copy()
    elif isinstance(gamma, int | np.integer):
        if 0 <= gamma < 16:
            return np.array(NUMBERED[int(gamma)])
    else:
        try:
            matrix = np.array(gamma, complex)
            if matrix.shape == (4, 4) and np.isfinite(matrix).all():
                return matrix
        except (TypeError, ValueError):
            pass
    raise InputError(
        f"a gamma matrix is 0 to 15, '1', a product of gx, gy, gz, gt and g5, or a 4x4 array, not {gamma!r}"
    )


def gamma_list(gammas: Iterable[Gamma]) -> list[Gamma]:
    if isinstance(gammas, str) or not isinstance(gammas, Iterable) or not (gammas := list(gammas)):
        raise InputError(f"gammas must be a list of gamma matrices, not {gammas!r}")
    return gammas
