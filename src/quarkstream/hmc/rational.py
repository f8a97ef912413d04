"""Rational approximations to powers, as partial fractions with positive shifts.

x^-p is an integral of 1/(x + t) over t > 0. Its Galerkin projection on the resolvents at Zolotarev's points has real
poles, and an error within a small factor of the best.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from quarkstream.errors import ConvergenceError

_MOST_POLES = 64
_SPACING = 0.45  # in log t. The trapezoidal rule then errs by exp(-2π²/0.45) = 1e-19.


class Fractions(NamedTuple):
    """constant + the sum of weight / (x + shift). The shifts ascend."""

    constant: float
    weights: tuple[float, ...]
    shifts: tuple[float, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.constant + (1 / np.add.outer(x, self.shifts)) @ self.weights


def _shifts(power: float, low: float, high: float, poles: int) -> np.ndarray:
    from scipy.special import ellipj, ellipkm1

    # Points for x/high in [low/high, 1]. Those of the upper half are accurate, and the others are their images.
    ratio = low / high
    places = (np.arange(poles) + 0.5) / poles
    upper = ellipj(np.minimum(places, 1 - places) * ellipkm1(ratio), 1 - ratio)[2] ** 2
    points = np.where(places <= 0.5, upper, ratio / upper)
    t = np.exp(np.arange(np.log(ratio) - 40 / (1 - power), 40 / power, _SPACING))
    vector, basis = t ** ((1 - power) / 2), np.zeros((0, len(t)))
    for point in points:
        vector = vector / (t + point)
        for _ in range(2):
            vector = vector - basis.T @ (basis @ vector)
        vector = vector / np.linalg.norm(vector)
        basis = np.vstack([basis, vector])
    return np.sort(np.linalg.svd(basis * np.sqrt(t), compute_uv=False) ** 2) * high


@lru_cache(maxsize=64)
def power_of(exponent: float, low: float, high: float, error: float) -> Fractions:
    """x^exponent, for 0 < |exponent| < 1, with the fewest poles that keep the relative error from `low` to `high`."""
    x = np.geomspace(low, high, 1000)
    for poles in range(1, _MOST_POLES + 1):
        shifts = _shifts(-exponent % 1, low, high, poles)
        # A positive power is x times a negative one, which spares the fit a cancellation.
        terms = np.column_stack([np.ones_like(x), 1 / np.add.outer(x, shifts)]) * x[:, None] ** (-exponent % 1)
        terms = terms[:, 1:] if exponent > 0 else terms
        scales = abs(terms).max(0)
        weights = np.linalg.lstsq(terms / scales, np.ones_like(x), rcond=0)[0] / scales
        if abs(terms @ weights - 1).max() <= error:
            constant, weights = (weights.sum(), -weights * shifts) if exponent > 0 else (weights[0], weights[1:])
            return Fractions(float(constant), tuple(weights.tolist()), tuple(shifts.tolist()))
    raise ConvergenceError(f"no rational function approximates x^{exponent:g} from {low:g} to {high:g} to {error:g}")
