"""Errors of quantities that are functions of an ensemble's means.

A function's gradient turns the samples into one series, and the error of that series' mean is the function's error.
Whoever calls chooses how that error is estimated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Uncertainty(NamedTuple):
    error: float
    tau_int: float = np.nan  # in configurations; 0.5 for independent ones


Estimator = Callable[[np.ndarray], Uncertainty]


def independent(series: np.ndarray) -> Uncertainty:
    """For samples with no autocorrelation. This equals the jackknife."""
    return Uncertainty(float(series.std(ddof=1) / len(series) ** 0.5) if len(series) > 1 else np.nan)


def variance_ratio(series: np.ndarray, estimator: Estimator) -> float:
    """By how much autocorrelation raises the variance of the mean, on average over the rows of `series`."""
    ratios = [(estimator(row).error / naive) ** 2 for row in series if (naive := independent(row).error) > 0]
    return max(float(np.mean(ratios)), 1) if ratios else 1


def show_value(value: float, error: float) -> str:
    """0.4213(57)"""
    if not np.isfinite(value):
        return "-"
    if not 1e-12 < error < np.inf:
        return f"{value:.6f}"
    digits = max(1 - int(np.floor(np.log10(float(f"{error:.1e}")))), 0)
    return f"{value:.{digits}f}({error * 10**digits:.0f})" if error < 1 else f"{value:.{digits}f}({error:.{digits}f})"
