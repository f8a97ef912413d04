"""Numbers that remember each configuration's part in them, and what an analysis reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from quarkstream.workflow.fitting import MassFit
from quarkstream.workflow.statistics import Estimator


class Estimate(NamedTuple):
    value: float
    error: float
    tau_int: float = np.nan


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    error: np.ndarray


@dataclass(frozen=True)
class Finding:
    """The result of one analysis, in lattice units, with the data that it rests on."""

    values: dict[str, Estimate]
    curves: dict[str, Curve] = field(default_factory=dict)
    axes: tuple[str, str] = ("t", "")  # what x and y are
    levels: tuple[str, ...] = ()  # the values that are heights in the plot
    marks: tuple[str, ...] = ()  # those that are places along x
    lines: dict[str, Curve] = field(default_factory=dict)  # fits to the curves


class Value(NamedTuple):
    mean: float
    deviations: np.ndarray  # for each configuration
    systematic: float = 0.0  # the error that the deviations do not carry

    def estimate(self, estimator: Estimator) -> Estimate:
        error, tau_int = estimator(self.deviations)
        return Estimate(float(self.mean), float(np.hypot(error, self.systematic)), tau_int)


def mass_and_amplitude(fit: MassFit, estimator: Estimator) -> tuple[Value, Value]:
    assert fit.deviations is not None
    rest = np.sqrt(max(fit.amplitude_error**2 - estimator(fit.deviations[1]).error ** 2, 0))
    return Value(fit.mass, fit.deviations[0], fit.systematic), Value(fit.amplitude, fit.deviations[1], rest)


def combine(function: Callable[..., float], values: Sequence[Value]) -> Value:
    """To first order. Systematic errors count as independent."""
    means = np.array([value.mean for value in values])
    steps = np.diag(1e-6 * abs(means) + 1e-300)
    gradient = np.array([(function(*means + step) - function(*means - step)) / (2 * step.sum()) for step in steps])
    systematic = np.linalg.norm(gradient * [value.systematic for value in values])
    return Value(function(*means), gradient @ [value.deviations for value in values], float(systematic))


def jackknife(function: Callable[..., np.ndarray], *samples: np.ndarray) -> np.ndarray:
    """Samples of a function of means: their mean is its value, and their scatter gives its error."""
    means, count = [each.mean(axis=0) for each in samples], len(samples[0])
    with np.errstate(all="ignore"):
        value = function(*means)
        if count == 1:
            return np.array([value])
        without = np.array(
            [function(*(mean + (mean - x) / (count - 1) for mean, x in zip(means, row))) for row in zip(*samples)]
        )
        return np.asarray(value + (count - 1) * (without.mean(axis=0) - without))


def curve(x: np.ndarray, samples: np.ndarray, estimator: Estimator) -> Curve:
    return Curve(np.asarray(x), samples.mean(axis=0), np.array([estimator(series).error for series in samples.T]))
