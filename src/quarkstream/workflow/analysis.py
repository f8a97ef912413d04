"""From a file of correlators to masses, with errors that allow for autocorrelation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from quarkstream import progress
from quarkstream.errors import InputError, QuarkstreamError, naming
from quarkstream.workflow import ensemble, results
from quarkstream.workflow.schema import unknown
from quarkstream.workflow.fitting import MassFit, fit_mass
from quarkstream.workflow.statistics import Estimator, Uncertainty, independent


@dataclass(frozen=True)
class Analysis:
    configurations: int
    plaquette: tuple[float, float]  # with its error
    fits: dict[str, MassFit]  # by tag
    notes: list[str]  # reasons to doubt the errors


def gamma_method(names: Sequence[str]) -> Estimator:
    """Wolff's estimate by pyerrors, for series over the files `names`. Each chain is a replica."""
    try:
        import pyerrors
    except ImportError:
        raise QuarkstreamError("the analysis needs pyerrors: install it, or quarkstream's [analysis] extra") from None
    chains, numbers = map(np.array, ensemble.chains(names))
    members = [np.flatnonzero(chains == chain) for chain in np.unique(chains)]
    replicas = [f"ensemble|r{index}" for index in range(len(members))]

    def estimate(series: np.ndarray) -> Uncertainty:
        samples, places = [series[rows] for rows in members], [numbers[rows].tolist() for rows in members]
        observable = pyerrors.Obs(samples, replicas, idl=places)
        observable.gamma_method()
        return Uncertainty(float(observable.dvalue), float(observable.e_tauint["ensemble"]))

    return estimate


def _image(tag: str, samples: np.ndarray) -> int:
    """What comes back round the lattice. For a nucleon it is another state, and so is left out."""
    hadron, mean = tag.partition(".")[0], samples.mean(axis=0)
    if hadron.startswith("nucleon"):
        return 0
    return -1 if ":" in hadron and mean[1] * mean[-1] < 0 else 1


def _select(tags: Sequence[str], patterns: Sequence[str]) -> list[str]:
    def fits(tag: str, pattern: str) -> bool:
        return fnmatchcase(tag, pattern) or fnmatchcase(tag, f"{pattern}.*")

    for pattern in patterns:
        if not any(fits(tag, pattern) for tag in tags):
            unknown(f"correlator {pattern!r}", pattern, [*dict.fromkeys(tag.split(".")[0] for tag in tags), *tags[:20]])
    return [tag for tag in tags if not patterns or any(fits(tag, pattern) for pattern in patterns)]


def analyse(path: str | os.PathLike[str], tags: Sequence[str] = (), window: tuple[int, int] | None = None) -> Analysis:
    """Effective and fitted masses from the output of `run` or `spectrum`.

    `tags` picks correlators by pattern or by their start, such as "pion". `window` is the first and last slice to fit.
    """
    path = Path(path)
    formats = (results.FORMAT, results.SPECTRUM_FORMAT)
    _, columns = results.read_columns(path, formats, ("configurations", "correlators"))
    files = columns["configurations/file"]
    order = sorted(range(len(files)), key=lambda row: ensemble.natural_order(files[row]))
    correlators = {key.split("/")[1]: value[order] for key, value in columns.items() if key.startswith("correlators/")}
    estimator = independent if len(files) < ensemble.MIN_CHAIN else gamma_method([files[row] for row in order])
    notes = []
    if estimator is independent:
        notes.append(f"autocorrelation cannot be estimated from fewer than {ensemble.MIN_CHAIN} configurations")
    if copies := len(files) - len(set(columns["configurations/checksum"])):
        notes.append(f"{copies} configurations are copies of others, so the errors are too small")
    fits = {}
    with naming(path):
        if not correlators:
            raise InputError("the file has no correlators")
        chosen = _select(list(correlators), [tags] if isinstance(tags, str) else tags)
        for done, tag in enumerate(chosen, 1):
            samples = correlators[tag]
            fits[tag] = fit_mass(samples, _image(tag, samples), window, estimator)
            progress.report("fitting", done / len(chosen))
    if any(len(files) < 20 * fit.tau_int for fit in fits.values()):
        notes.append("the chain is shorter than 20 autocorrelation times, so the errors are rough")
    plaquettes = columns["configurations/plaquette"][order]
    return Analysis(len(files), (float(plaquettes.mean()), estimator(plaquettes).error), fits, notes)
