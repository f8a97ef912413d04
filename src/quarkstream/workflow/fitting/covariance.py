"""A covariance of time slices that can be inverted, however few the samples."""

import numpy as np

_FOLDS = 10
_SHRINKAGES = np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1])
_LEAST_TO_VALIDATE = 6
_SMOOTHING = 1.5  # slices


def _candidates(samples: np.ndarray) -> np.ndarray:
    """The samples' covariance, mixed in each proportion with one that knows only how neighbours are correlated."""
    measured = np.atleast_2d(np.cov(samples.T)) + 1e-12 * np.eye(samples.shape[1])
    scatter = np.sqrt(np.diag(measured))
    neighbours = np.clip(np.diag(measured, 1) / (scatter[1:] * scatter[:-1]), 1e-3, 1 - 1e-6)
    # Each correlation is a noisy estimate, and the true ones change slowly with time.
    near = np.exp(-0.5 * (np.subtract.outer(*[np.arange(len(neighbours))] * 2) / _SMOOTHING) ** 2)
    unexplained = near @ np.sqrt(1 - neighbours**2) / near.sum(axis=1)
    distance = np.append(0, np.cumsum(-0.5 * np.log1p(-(unexplained**2))))
    markov = np.exp(-abs(distance[:, None] - distance)) * np.outer(scatter, scatter)
    return np.asarray(measured + _SHRINKAGES[:, None, None] * (markov - measured))


def stable_covariance(samples: np.ndarray) -> np.ndarray:
    """Of one of the samples [configuration, time]. Its shrinkage and scale best predict blocks that were left out."""
    count, slices = samples.shape
    scatter = samples.std(axis=0, ddof=1)
    if count < _LEAST_TO_VALIDATE:
        from scipy.special import ndtr, stdtrit

        return np.diag((scatter * stdtrit(count - 1, ndtr(2)) / 2) ** 2)  # by Student's t, two errors still hold 95%
    samples = samples / np.where(scatter > 0, scatter, 1)
    squares, volumes = np.zeros((2, len(_SHRINKAGES)))
    for block in np.array_split(np.arange(count), min(_FOLDS, count)):
        rest = np.delete(samples, block, axis=0)
        roots = np.linalg.cholesky(_candidates(rest))
        surprises = np.linalg.solve(roots, (samples[block] - rest.mean(axis=0)).T[None])
        squares += (surprises**2).sum(axis=(1, 2)) / (1 + 1 / len(rest))
        volumes += 2 * len(block) * np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=1)
    scales = np.maximum(squares / (count * slices), 1)
    best = np.argmin(count * slices * np.log(scales) + squares / scales + volumes)
    return np.asarray(scales[best] * _candidates(samples)[best] * np.outer(scatter, scatter))
