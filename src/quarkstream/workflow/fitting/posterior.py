"""Fits many models on many windows at once, and weighs each by the probability that it gives the data.

Amplitudes enter linearly, so they are solved for exactly at each step of the search for the energies (variable
projection). All parameters are in units of their priors' widths. The evidence is Laplace's approximation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quarkstream.workflow.fitting.models import Model, Shape, Term

_STEPS = 60
_HOPELESS = 60  # units of chi-squared behind the best fit
_UNEXPLAINED = 0.4  # a slice outside the window may differ from the model by this share of its value
# For one to four states: the mean and width of the logarithm of the ground state's share of the first slice.
_GROUND_SHARES = np.array([(-0.4, 0.8), (-0.4, 0.8), (-0.8, 1.0), (-1.8, 1.4)])
_ABSENT = Term(1.0, 1.0, 0.0, 0)


class Fits(NamedTuple):
    """Along the first axis are the fits that have any weight. Along the second are the mass and its amplitude."""

    weights: np.ndarray
    values: np.ndarray
    variances: np.ndarray
    gradients: np.ndarray  # by the mean correlator
    chi2: np.ndarray  # of the data, without the priors
    dof: np.ndarray  # slices, less the parameters that the data determine
    windows: np.ndarray
    states: np.ndarray


class _Problems:
    """Every model on every window, with the models padded to the same number of terms."""

    def __init__(self, shape: Shape, t: np.ndarray, models: Sequence[Model], whitening: np.ndarray, mean: np.ndarray):
        self.shape, self.t, self.count = shape, t[:, None], max(len(model.terms) for model in models)
        padded = [[*model.terms, *[_ABSENT] * (self.count - len(model.terms))] for model in models]
        self.window, self.model = np.indices((len(whitening), len(models))).reshape(2, -1)
        self.whitening, self.data = whitening, whitening @ mean

        numbers = np.array(padded, float)

        def table(name: str) -> np.ndarray:
            return numbers[self.model, :, Term._fields.index(name)]

        self.gap, self.spread, self.origin = table("gap"), table("spread"), table("origin")[:, None]
        self.centre = table("centre")
        self.factor = table("size")[:, None] * np.where(table("alternates")[:, None], (-1.0) ** self.t, 1)
        self.ladder = np.array([_ladder(terms) for terms in padded])[self.model]

    def evaluate(self, rows: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The whitened terms, their derivatives by their energies, and those energies' derivatives by `x`."""
        gaps = self.gap[rows] * np.exp(self.spread[rows] * x)
        energies = (self.ladder[rows] @ gaps[..., None]).mT
        terms = slopes = np.zeros(())
        for sign, time in ((1, self.t), (self.shape.image, self.shape.period - self.t))[: 1 + bool(self.shape.image)]:
            elapsed = time - self.origin[rows]
            part = sign * self.factor[rows] * np.exp(np.minimum(-energies * elapsed, 200))
            terms, slopes = terms + part, slopes - elapsed * part
        whitening = self.whitening[self.window[rows]]
        return whitening @ terms, whitening @ slopes, self.ladder[rows] * (gaps * self.spread[rows])[:, None]

    def project(self, rows: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """With the best amplitudes: chi-squared with priors, the amplitudes, and the curvature and descent in `x`."""
        terms, slopes, chain = self.evaluate(rows, x)
        n, data = self.count, self.data[self.window[rows], :, None] - terms @ self.centre[rows, :, None]
        system = np.zeros((len(rows), len(self.t) + 2 * n + 1, 2 * n + 1))
        system[:, : len(self.t)] = np.concatenate([terms, slopes, data], axis=2)
        system[:, len(self.t) + np.arange(n), np.arange(n)] = 1  # the amplitudes' priors
        R = np.asarray(np.linalg.qr(system[:, : max(len(self.t) + n, 2 * n + 1)], mode="r"))
        amplitudes = np.linalg.solve(R[:, :n, :n], R[:, :n, -1:]) + self.centre[rows, :, None]
        jacobian, residual = R[:, n:, n:-1] @ (amplitudes * chain), R[:, n:, -1:]
        cost = (residual**2).sum(axis=(1, 2)) + (x**2).sum(axis=1)
        return cost, amplitudes[..., 0], jacobian.mT @ jacobian + np.eye(n), (jacobian.mT @ residual)[..., 0] - x


def _ladder(terms: Sequence[Term]) -> np.ndarray:
    """The matrix that takes gaps to energies."""
    ladder = np.diag([float(term.direction) for term in terms])
    for place, term in enumerate(terms):
        if term.parent is not None:
            ladder[place] += ladder[term.parent]
    return ladder


def _minimise(problems: _Problems, handicap: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauss-Newton steps, shortened where they fail. It gives the cost, the gaps and the amplitudes."""
    rows, x = np.arange(len(handicap)), np.zeros((len(handicap), problems.count))
    cost, amplitudes, curvature, descent = state = problems.project(rows, x)
    reach = np.ones(len(rows))
    for _ in range(_STEPS):
        step = np.linalg.solve(curvature[rows] * (1 + 1e-12 * np.eye(problems.count)), descent[rows, :, None])[..., 0]
        gain = (step * descent[rows]).sum(axis=1)
        behind = cost[rows] + handicap[rows] - (cost + handicap).min()
        going = (gain * reach[rows] > 1e-3 + 1e-2 * behind) & (behind - 3 * gain < _HOPELESS)
        rows, step = rows[going], step[going]
        if not len(rows):
            break
        step *= (reach[rows] / np.maximum(abs(step).max(axis=1), 1))[:, None]
        trial = problems.project(rows, x[rows] + step)
        better = trial[0] < cost[rows]
        for kept, new in zip((x, *state), (x[rows] + step, *trial)):
            kept[rows[better]] = new[better]
        reach[rows] = np.where(better, np.minimum(2 * reach[rows], 1), reach[rows] / 3)
    return cost, x, amplitudes


def _whiten(
    t: np.ndarray, covariance: np.ndarray, sizes: np.ndarray, window: tuple[int, int]
) -> tuple[np.ndarray, float]:
    """The matrix that makes the window's noise white, and the part of -2 log(evidence) that no model changes."""
    inside = (window[0] <= t) & (t <= window[1])
    root, matrix = np.linalg.cholesky(covariance[np.ix_(inside, inside)]), np.zeros_like(covariance)
    matrix[np.ix_(inside, inside)] = np.linalg.inv(root)
    outside = ((_UNEXPLAINED * sizes) ** 2 + np.diag(covariance))[~inside]
    return matrix, 2 * np.log(np.diag(root)).sum() + (np.log(outside) + 1).sum()


def fit_all(
    shape: Shape,
    t: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    sizes: np.ndarray,
    models: Sequence[Model],
    windows: Sequence[tuple[int, int]],
) -> Fits:
    """`mean`, its `covariance` and its rough `sizes` are on the slices `t`."""
    whitening, volumes = map(np.array, zip(*(_whiten(t, covariance, sizes, window) for window in windows)))
    problems = _Problems(shape, t, models, whitening, mean)
    handicap = volumes[problems.window] - 2 * np.log([model.probability for model in models])[problems.model]
    cost, x, amplitudes = _minimise(problems, handicap)
    rows = np.flatnonzero(cost + handicap < (cost + handicap).min() + 2 * _HOPELESS)
    x, amplitudes, n, window = x[rows], amplitudes[rows], problems.count, problems.window[rows]

    terms, slopes, chain = problems.evaluate(rows, x)
    jacobian = np.concatenate([terms, slopes @ (amplitudes[..., None] * chain)], axis=2)
    Q, R = np.linalg.qr(np.concatenate([jacobian, np.broadcast_to(np.eye(2 * n), (len(rows), 2 * n, 2 * n))], axis=1))
    Q, root = Q[:, : len(t)], Q[:, len(t) :]  # the priors' rows hold the inverse of R

    mass = problems.gap[rows, 0] * np.exp(problems.spread[rows, 0] * x[:, 0])
    unit = problems.factor[rows, 0, 0] * np.exp(mass * t[0])  # takes the ground state's amplitude to time 0
    by_mass = root[:, n] * chain[:, 0, :1]
    wanted = np.stack([by_mass, unit[:, None] * (root[:, 0] + t[0] * amplitudes[:, :1] * by_mass)], axis=1)

    # Without this, a state that is lighter than any in the data could pass for the ground state, with no amplitude.
    share = np.maximum(abs(amplitudes[:, 0] * problems.factor[rows, 0, 0]) / sizes[0], 1e-300)
    states = np.array([model.states for model in models])[problems.model[rows]]
    centre, width = _GROUND_SHARES[states - 1].T
    doubt = ((np.log(share) - centre) / width) ** 2 + 2 * np.log(share * width)
    score = (cost + handicap)[rows] + 2 * np.log(abs(np.diagonal(R, 0, 1, 2))).sum(axis=1) + doubt
    weights = np.exp((score.min() - score) / 2)
    spans = np.array(windows)[window]
    return Fits(
        weights / weights.sum(),
        np.stack([mass, unit * amplitudes[:, 0]], axis=1),
        (wanted**2).sum(axis=2),
        wanted @ Q.mT @ whitening[window],
        np.maximum(cost[rows] - (x**2 + (amplitudes - problems.centre[rows]) ** 2).sum(axis=1), 0),
        spans[:, 1] - spans[:, 0] + 1 - (Q**2).sum(axis=(1, 2)),
        spans,
        states,
    )
