"""The mass of one correlator. docs/analysis.md describes the method."""

from dataclasses import dataclass, field, replace

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.errors import InputError
from quarkstream.workflow.fitting.covariance import stable_covariance
from quarkstream.workflow.fitting.effective import effective_masses
from quarkstream.workflow.fitting.models import MOST_STATES, Guess, Shape, models
from quarkstream.workflow.fitting.posterior import Fits, fit_all
from quarkstream.workflow.statistics import Estimator, independent, variance_ratio

MIN_SIGNAL = 3  # standard errors: a fit ends before the first slice that has less
_LEAST_NOISE = 1e-9  # relative
_FAINTEST = 1e-100  # relative to the largest slice, so that squares do not underflow
_POOR_FIT = 0.002  # the chance of a chi-squared as large


@dataclass(frozen=True)
class MassFit:
    """In lattice units. What the data cannot give is NaN. `effective_mass[t]` comes from slices t and t + 1."""

    effective_mass: np.ndarray
    effective_error: np.ndarray
    mass: float = np.nan
    error: float = np.nan  # in all
    systematic: float = np.nan  # the part of the error that is not the samples' scatter: windows, models and priors
    tau_int: float = np.nan
    amplitude: float = np.nan  # of exp(-mass t)
    amplitude_error: float = np.nan
    plateau: bool = False  # whether the most probable fit describes the data
    window: tuple[int, int] | None = None  # that fit's first and last slice
    states: int = 0  # its decaying states
    chi2: float = np.nan
    dof: float = np.nan
    deviations: np.ndarray | None = field(default=None, repr=False)  # [mass or amplitude, configuration]


def fit_mass(
    samples: np.ndarray,
    image: int = 1,
    window: tuple[int, int] | None = None,
    estimator: Estimator = independent,
    *,
    states: int | None = None,
    oscillating: bool = False,
    edge: int | None = None,
    after: int = 0,
) -> MassFit:
    """The ground state in the real part of samples [configuration, time since the source].

    `image` is 1 for a cosh, -1 for a sinh, and 0 for an exponential. `oscillating` adds states with (-1)^t. On an open
    lattice, `edge` is the slice where the quarks vanish, and nothing is folded. Fits of one to four states on several
    windows are averaged. `states` fixes their number. A `window` fixes the slices, and by itself means one state.
    Otherwise the fits begin `after` that slice.
    """
    samples = np.asarray(samples)
    if samples.ndim != 2 or not samples.size or samples.dtype.kind not in "iufc":
        raise InputError(f"samples must be numbers with axes [configuration, time], not of shape {samples.shape}")
    if image not in (1, -1, 0):
        raise InputError(f"image must be 1, -1 or 0, not {image!r}")
    states = None if states is None else whole_number("states", states, 1, MOST_STATES)
    edge = None if edge is None else whole_number("edge", edge, 1, samples.shape[1])
    shape = Shape(2 * edge if edge else samples.shape[1], 0 if edge else image, oscillating, edge)
    samples = folded(samples.real.astype(float), shape.image)[:, : shape.period // 2 + (shape.image > 0)]
    if not np.isfinite(samples).all():
        raise InputError("the samples hold NaN or infinite numbers")
    if window and not 0 <= window[0] < window[1] < samples.shape[1]:
        most = samples.shape[1] - 1
        raise InputError(f"the window must run forwards, from 0 to {most} at most, not {window[0]},{window[1]}")
    masses, deviations = effective_masses(samples, shape)
    errors = [estimator(series).error if np.isfinite(series).all() else np.nan for series in deviations.T]
    blank = MassFit(masses, np.array(errors))
    first, last = window or (whole_number("after", after) + 1, after + _clear_slices(samples[:, after + 1 :]))
    known = np.flatnonzero(np.isfinite(masses[first : max(last - oscillating, 0)])) + first
    if not len(known):
        return blank
    if not (samples.std(axis=0) > _LEAST_NOISE * abs(samples[0]))[first : last + 1].any():
        return _without_noise(blank, samples, shape, known)
    later = known[len(known) // 3 :]
    guess = Guess(float(np.median(masses[later])), first, last, _sizes(samples, shape))
    return _average(blank, samples, shape, guess, window, states or (1 if window else None), estimator)


def folded(samples: np.ndarray, image: int) -> np.ndarray:
    """With time last: the mean of slice t and the image of slice T - t, if there is an image."""
    if not image:
        return samples
    return np.concatenate([samples[..., :1], (samples[..., 1:] + image * samples[..., :0:-1]) / 2], axis=-1)


def _noise(samples: np.ndarray) -> np.ndarray:
    return np.asarray(samples.std(axis=0) / max(len(samples) - 1, 1) ** 0.5)


def _sizes(samples: np.ndarray, shape: Shape) -> np.ndarray:
    """The correlator's magnitude, smoothed over the slices where oscillating states cancel the others."""
    sizes = abs(samples.mean(axis=0)) + _noise(samples)
    sizes = np.where(sizes > 0, sizes, sizes.max() * _LEAST_NOISE)
    return np.maximum(sizes, np.append(sizes[1:], 0)) if shape.oscillating else sizes


def _clear_slices(samples: np.ndarray) -> int:
    """How many stand out of the noise, from the first."""
    clear = abs(samples.mean(axis=0)) > np.maximum(
        MIN_SIGNAL * _noise(samples), _FAINTEST * abs(samples).max(initial=0)
    )
    bridged = clear | np.append(clear, False)[1:]  # states of opposite signs may cancel on one slice
    return int(np.cumprod(bridged).sum())


def _without_noise(blank: MassFit, samples: np.ndarray, shape: Shape, known: np.ndarray) -> MassFit:
    """One sample, or equal ones, cannot weigh fits. Of the `known` effective masses, this takes the steadiest."""
    drift = np.nan_to_num(abs(np.diff(blank.effective_mass, prepend=np.nan))[known], nan=np.inf)
    t = int(known[::-1][np.argmin(drift[::-1])])
    mass, error = float(blank.effective_mass[t]), float(blank.effective_error[t])
    amplitude = samples[0, t] / (np.exp(-mass * t) + shape.image * np.exp(-mass * (shape.period - t)))
    return replace(
        blank,
        mass=mass,
        error=error,
        systematic=0.0,
        amplitude=float(amplitude),
        amplitude_error=error,
        plateau=bool(drift.min() < 1e-6),
        window=(t, t + 1 + shape.oscillating),
        states=1,
        deviations=np.zeros((2, len(samples))),
    )


def _windows(first: int, last: int, shape: Shape) -> list[tuple[int, int]]:
    """Ever more slices are left out after the source, and before an open edge."""
    cuts = [0, 1, 2, 3, 5, 8, 12, 18, 27]
    ends = [last - cut for cut in cuts[::2] if cut <= (last - first) / 3] if shape.edge else [last]
    return [
        (first + cut, end)
        for end in ends
        for cut in cuts
        if not cut or cut <= min(0.7 * (end - first), end - first - 3)
    ]


def _average(
    blank: MassFit,
    samples: np.ndarray,
    shape: Shape,
    guess: Guess,
    window: tuple[int, int] | None,
    states: int | None,
    estimator: Estimator,
) -> MassFit:
    from scipy.special import chdtrc

    t = np.arange(guess.first, guess.last + 1)
    unit = np.copysign(guess.sizes[guess.first], samples[:, t[:2]].sum())
    guess = guess._replace(sizes=np.maximum(guess.sizes / abs(unit), _FAINTEST))
    samples, sizes = samples[:, t] / unit, guess.sizes[t]
    mean = samples.mean(axis=0)
    covariance = stable_covariance(samples) / len(samples) + np.diag((_LEAST_NOISE * sizes) ** 2)
    candidates = models(shape, guess, states, is_plain=window is not None)
    windows = [window] if window else _windows(guess.first, guess.last, shape)

    def fit(inflation: float) -> tuple[Fits, np.ndarray]:
        fits = fit_all(shape, t, mean, inflation * covariance, sizes, candidates, windows)
        return fits, np.tensordot(fits.weights, fits.gradients, 1) @ (samples - mean).T

    # Autocorrelation leaves fewer independent samples, which changes the weights as well as the errors.
    # The slices' own is the steadier estimate on a short chain. Neighbours are too alike to need one each.
    fits, deviations = fit(inflation := variance_ratio(samples.T[:: len(t) // 8 + 1], estimator))
    if (of_mass := variance_ratio(deviations[:1], estimator)) > 1.1 * inflation:
        fits, deviations = fit(of_mass)
    values = fits.weights @ fits.values
    statistical = [estimator(series) for series in deviations]
    totals = np.sqrt(fits.weights @ (fits.variances + (fits.values - values) ** 2))
    errors = np.maximum(totals, [each.error for each in statistical])
    best = np.argmax(fits.weights)
    chi2, dof = float(fits.chi2[best]), float(fits.dof[best])
    return replace(
        blank,
        mass=float(values[0]),
        error=float(errors[0]),
        systematic=float(np.sqrt(errors[0] ** 2 - statistical[0].error ** 2)),
        tau_int=statistical[0].tau_int,
        amplitude=float(unit * values[1]),
        amplitude_error=float(abs(unit) * errors[1]),
        plateau=bool(dof > 0.5 and chdtrc(dof, chi2) > _POOR_FIT),
        window=(int(fits.windows[best, 0]), int(fits.windows[best, 1])),
        states=int(fits.states[best]),
        chi2=chi2,
        dof=dof,
        deviations=deviations * [[1], [unit]],
    )
