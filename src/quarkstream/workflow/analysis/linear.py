"""Correlated linear fits, averaged by Akaike's criterion with a penalty for points left out (arXiv:2008.01069)."""

from collections.abc import Iterable

import numpy as np

from quarkstream.workflow.analysis.values import Value
from quarkstream.workflow.fitting.covariance import stable_covariance
from quarkstream.workflow.fitting.models import typical_gap
from quarkstream.workflow.statistics import Estimator, variance_ratio

Design = tuple[np.ndarray, np.ndarray]  # which points are fitted, and the basis functions on all, the wanted one first


def average_coefficient(samples: np.ndarray, designs: Iterable[Design], estimator: Estimator) -> Value:
    """Of the first basis function, in samples [configuration, point]. Without noise, the last design counts alone."""
    usable = np.isfinite(samples).all(axis=0)
    samples, count = samples[:, usable], len(samples)
    designs = [(inside[usable], basis[usable]) for inside, basis in designs]
    designs = [(inside, basis) for inside, basis in designs if inside.sum() >= basis.shape[1]]
    if not designs:
        return Value(np.nan, np.full(count, np.nan))
    mean = samples.mean(axis=0)
    if not (samples.std(axis=0) > 1e-9 * abs(mean)).any():
        inside, basis = designs[-1]
        return Value(np.linalg.lstsq(basis[inside], mean[inside])[0][0], np.zeros(count))
    covariance = stable_covariance(samples) * variance_ratio(samples.T, estimator) / count + (
        1e-9 * abs(mean).max()
    ) ** 2 * np.eye(len(mean))
    gradients, scores = np.zeros((len(designs), len(mean))), []
    for gradient, (inside, basis) in zip(gradients, designs):
        whitening = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(inside, inside)]))
        solution = np.linalg.pinv(whitening @ basis[inside]) @ whitening
        residual = whitening @ (mean[inside] - basis[inside] @ solution @ mean[inside])
        gradient[inside] = solution[0]
        scores.append(residual @ residual + 2 * basis.shape[1] + 2 * (~inside).sum())
    weights = np.exp((min(scores) - np.array(scores)) / 2)
    weights /= weights.sum()
    values, deviations = gradients @ mean, (samples - mean) @ (weights @ gradients)
    variance = weights @ (((gradients @ covariance) * gradients).sum(axis=1) + (values - weights @ values) ** 2)
    return Value(weights @ values, deviations, np.sqrt(max(variance - estimator(deviations).error ** 2, 0)))


def likely_gaps(period: int) -> np.ndarray:
    """Between the ground state and the next, as far as a fit with one of them can tell."""
    return typical_gap(period) * np.array([2.5, 1.6, 0.5, 0.7, 1.0])
