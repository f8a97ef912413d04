"""Excited states, by the generalised eigenvalue problem C(t) v = lambda C(t0) v."""

from collections import defaultdict
from functools import partial
from itertools import product

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.errors import InputError
from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.distilled import prepared
from quarkstream.workflow.analysis.two_point import image, job_tags, key, since_source, source_time
from quarkstream.workflow.analysis.values import Curve, Estimate, Finding
from quarkstream.workflow.correlators import Tag
from quarkstream.workflow.fitting import MassFit, fit_mass
from quarkstream.workflow.fitting.masses import MIN_SIGNAL, folded
from quarkstream.workflow.hadrons import gamma_pairs, is_meson
from quarkstream.workflow.statistics import Estimator, independent

_DEPENDENT = 1e-10  # an eigenvalue of the normalised C(t0) below which operators are linearly dependent


def _basis(reference: np.ndarray) -> np.ndarray:
    """Operators that make the mean of samples [configuration, i, j] the unit matrix. Those lost in noise go."""
    norms = np.sqrt(abs(np.diagonal(reference.mean(axis=0))))
    norms[norms == 0] = np.inf
    values, vectors = np.linalg.eigh(reference.mean(axis=0) / np.outer(norms, norms))
    vectors = vectors / norms[:, None]
    noise = [
        independent(series).error for series in np.einsum("in,cij,jn->nc", vectors.conj(), reference, vectors).real
    ]
    clear = values > np.maximum(MIN_SIGNAL * np.nan_to_num(noise), _DEPENDENT)
    return np.asarray(vectors[:, clear] / np.sqrt(values[clear]))


def principal_correlators(matrices: np.ndarray, t0: int, last: int | None = None) -> np.ndarray:
    """Samples [level, configuration, time] of the eigenvalues, to first order, from [configuration, i, j, time].

    After the time `last`, the eigenvectors stay as they are there.
    """
    matrices = np.moveaxis(matrices + matrices.swapaxes(1, 2).conj(), 3, 1)
    matrices = matrices * np.sign(np.sign(np.diagonal(matrices[:, t0].mean(axis=0)).real).sum() + 0.5)
    basis = _basis(matrices[:, t0])
    matrices = basis.conj().T @ matrices @ basis
    values, vectors = np.linalg.eigh(matrices.mean(axis=0))
    values[t0:], vectors[t0:] = values[t0:, ::-1].copy(), vectors[t0:, :, ::-1].copy()  # the lightest falls slowest
    if last is not None:
        vectors[last:] = vectors[last]
        values = (vectors.conj() * (matrices.mean(axis=0) @ vectors)).sum(axis=-2).real
    now, reference = (
        (vectors.conj() * (each @ vectors)).sum(axis=-2).real for each in (matrices, matrices[:, t0, None])
    )
    return np.asarray(now - values * (reference - 1)).transpose(2, 0, 1)


def fit_levels(
    samples: np.ndarray,
    reference_time: int | None = None,
    image: int = 1,
    window: tuple[int, int] | None = None,
    estimator: Estimator = independent,
    *,
    states: int | None = None,
    edge: int | None = None,
) -> list[MassFit]:
    """The energies in Hermitian matrices of correlators [configuration, sink, source, time], from the lowest up.

    Each principal correlator is fitted as by `fit_mass`, after the reference time, which by default is T/16 or 1.
    """
    samples = np.asarray(samples)
    if samples.ndim != 4 or samples.shape[1] != samples.shape[2] or not samples.size or not np.isfinite(samples).all():
        raise InputError(f"samples must be finite, with axes [configuration, sink, source, time], not {samples.shape}")
    period = samples.shape[3]
    latest = (edge or period // 2) - 2
    t0 = max(period // 16, 1) if reference_time is None else reference_time
    t0 = whole_number("the reference time", min(t0, latest) if reference_time is None else t0, most=max(latest, 0))
    if window and window[0] <= t0:
        raise InputError(f"the window must start after the reference time, which is {t0}")
    # What runs backwards with other overlaps has eigenvalues of its own, which cross the levels' well before T/2.
    last = None if image or edge else max(period // 4, t0 + 1)
    levels = principal_correlators(samples if edge else folded(samples, image), t0, last)
    return [fit_mass(level, image, window, estimator, states=states, edge=edge, after=t0) for level in levels]


def _finding(data: Data, keys: list[str], start: int, sign: int, choices: Choices) -> Finding | None:
    """`keys` are one dataset of matrices, or the entries of a matrix by rows."""
    data = data.having(keys)
    if not data.names:
        return None
    size, values = round(len(keys) ** 0.5), np.stack([data.columns[each] for each in keys], axis=1)
    matrices = values[:, 0] if len(keys) == 1 else values.reshape(len(values), size, size, -1)
    samples, shape = since_source(data, matrices, start, sign)
    t0, window = choices.reference_time, choices.window
    if window and t0 is None:
        if not window[0]:
            return None
        t0 = window[0] // 2
    fits = fit_levels(samples, t0, window=window, estimator=data.estimator, states=choices.states, **shape)
    energies = {f"E{level}": Estimate(fit.mass, fit.error, fit.tau_int) for level, fit in enumerate(fits)}
    curves = {
        name: Curve(np.arange(len(fit.effective_mass)) + 0.5, fit.effective_mass, fit.effective_error)
        for name, fit in zip(energies, fits)
    }
    return Finding(energies, curves, ("t", "effective energy"), tuple(energies)) if fits else None


def _has_equal_ends(hadron: str) -> bool:
    return not is_meson(hadron) or all(sink == source for sink, source in gamma_pairs(hadron))


def level_findings(data: Data, choices: Choices) -> Offers:
    """From `matrices/NAME`, and from sources that differ only in their smearing and have each other's as sinks."""
    for name in data.group("matrices"):
        start = source_time(data, f"matrices.{name}")
        is_distilled = name in (data.parameters.get("matrices") or ())
        ready, sign = prepared(data, name, start) if is_distilled else (data, image(name.partition(".")[0]))
        yield name, partial(_finding, ready, [f"matrices/{name}"], start, sign, choices)
    sources, tags = data.parameters.get("sources", {}), list(job_tags(data))
    alike: defaultdict[Tag, dict[str, str]] = defaultdict(dict)
    for tag in tags:
        source = sources.get(tag.source, {})
        if source.get("smearing") == tag.sink and source["kind"] != "wall" and _has_equal_ends(tag.hadron):
            where = f"{source['kind']}{f'{source_time(data, tag.source)}' * data.is_open}"
            alike[tag._replace(source=where, sink="matrix")].setdefault(tag.sink, tag.source)
    for channel, by_smearing in alike.items():
        entries: dict[tuple[str, ...], str] = {
            (sink, smearing): key(channel._replace(source=source, sink=sink))
            for sink, (smearing, source) in product(by_smearing, by_smearing.items())
        }
        basis: list[str] = []
        for new in by_smearing:
            basis += [new] * all(entries[pair] in data.columns for pair in product([*basis, new], repeat=2))
        if len(basis) > 1:
            keys, start = [entries[pair] for pair in product(basis, repeat=2)], source_time(data, by_smearing[basis[0]])
            yield str(channel), partial(_finding, data, keys, start, image(channel.hadron), choices)
