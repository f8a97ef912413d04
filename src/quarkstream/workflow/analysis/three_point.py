"""Bare matrix elements from ratios of three- and two-point functions, by fits and by the summation method."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.linear import Design, average_coefficient, likely_gaps
from quarkstream.workflow.analysis.two_point import fit_tag, image, job_tags, key, source_time
from quarkstream.workflow.analysis.values import Finding, curve, jackknife
from quarkstream.workflow.correlators import EXACT, Tag, momentum_suffix, unbiased_mean
from quarkstream.workflow.hadrons import NUCLEONS, gamma_pairs, plain_name

# The signs with which a current on each line counts.
_MESON_LINES = {"quark": {"quark": 1}}
_NUCLEON_LINES = {"up": {"up": 1}, "down": {"down": 1}, "isovector": {"up": 1, "down": -1}}


def ratios(three: np.ndarray, initial: np.ndarray, final: np.ndarray, T: np.ndarray, t: np.ndarray) -> np.ndarray:
    """For currents at times t and sinks at T, in which the ground states' overlaps and exponentials cancel."""
    roots = initial[T - t] * final[t] * final[T] / (final[T - t] * initial[t] * initial[T])
    return np.asarray(three / final[T] * np.sqrt(roots))


def _two_point(data: Data, table: dict[str, Any], momentum: Sequence[int]) -> Tag | None:
    """That of the table's hadron, at this momentum or else at one of the same length."""

    def is_hadron(name: str) -> bool:
        if name in NUCLEONS or table["hadron"] in NUCLEONS:
            return name == ("nucleon_minus" if table.get("projector") == "negative" else table["hadron"])
        return bool(image(name)) and gamma_pairs(name) == gamma_pairs(plain_name(table["hadron"]))

    def length(p: Sequence[int]) -> float:
        return round(float(np.linalg.norm(np.divide(p, data.dims[:3]))), 12)

    found = [
        tag
        for tag in job_tags(data)
        if (tag.source, tag.sink, set(tag.quarks)) == (table["source"], table["sink"], {table["quark"]})
        and length(tag.momentum) == length(momentum)
        and (tag.hadron == plain_name(table["hadron"]) or is_hadron(tag.hadron))
    ]
    return min(found, key=lambda tag: tag.momentum != tuple(momentum), default=None)


def _forward(data: Data, tag: Tag) -> np.ndarray:
    """Samples of a two-point function since its source, without the wave that comes round the lattice."""
    samples = data.samples(key(tag))[:, source_time(data, tag.source) :]
    if data.is_open or not (sign := image(tag.hadron)) or not np.isfinite(mass := fit_tag(data, tag).mass):
        return samples
    with np.errstate(all="ignore"):
        return np.asarray(samples / (1 + sign * np.exp(-mass * (data.dims[3] - 2 * np.arange(data.dims[3])))))


def _ratio_designs(T: np.ndarray, t: np.ndarray, period: int) -> list[Design]:
    """The matrix element, and one excited state from the source, from the sink, and from both."""
    designs, distance = [], np.minimum(t, T - t)
    for skipped, gap in product(range(1, max(distance.max() - 1, 1) + 1), likely_gaps(period)):
        both = [np.exp(-gap * T)] * (len(set(T[distance >= skipped])) > 2)
        basis = np.stack([np.ones(len(t)), np.exp(-gap * t), np.exp(-gap * (T - t)), *both], axis=1)
        if (distance >= skipped).sum() >= basis.shape[1]:
            designs.append((distance >= skipped, basis))
    return designs or [((max(T) == T) & (distance == distance.max()), np.ones((len(t), 1)))]


def _finding(data: Data, name: str, lines: dict[str, int], index: tuple[int, int]) -> Finding | None:
    """`index` picks the current and its momentum."""
    table = data.parameters["three_point"][name]
    momenta = (np.add(table["sink_momentum"], table["momenta"][index[1]]).tolist(), table["sink_momentum"])
    initial, final = (_two_point(data, table, momentum) for momentum in momenta)
    if not (initial and final):
        data.notes.append(
            f"ratios of [three_point.{name}] need {table['hadron']} with the sink {table['sink']}, "
            f"at the momentum {momenta[bool(initial)]}: add it to the job"
        )
        return None

    def mean(line: str) -> np.ndarray:
        values, exact = (data.columns.get(f"{prefix}three_point/{name}.{line}") for prefix in ("", EXACT))
        chosen = np.s_[:, :, :, index[0], index[1]]
        return unbiased_mean(np.asarray(values)[chosen], None if exact is None else exact[chosen], axis=1)

    three = sum(sign * mean(line) for line, sign in lines.items())
    data = data.with_column("three", np.asarray(three)).having(["three", key(initial), key(final)])
    separations, start = np.array(table["separations"]), source_time(data, table["source"])
    points = [(row, t) for row in np.argsort(separations) for t in range(1, separations[row])]
    if not (points and data.names):
        return None
    (rows, t), estimator = np.transpose(points), data.estimator
    T, three = separations[rows], data.samples("three")[:, rows, start + t]
    samples = jackknife(partial(ratios, T=T, t=t), three, _forward(data, initial), _forward(data, final))
    # A matrix element is real or imaginary, by the current's conventions, and the other part is noise.
    is_imaginary = abs(np.nansum(samples.imag)) > abs(np.nansum(samples.real))
    samples, unit = (samples.imag, " / i") if is_imaginary else (samples.real, "")
    values = {"ratio": average_coefficient(samples, _ratio_designs(T, t, data.dims[3]), estimator)}
    sinks = np.unique(T)
    if len(sinks) > 1:
        sums, line = np.stack([samples[:, sink == T].sum(axis=1) for sink in sinks], axis=1), np.vander(sinks, 2)
        values["summation"] = average_coefficient(sums, [(sinks >= first, line) for first in sinks[:-1]], estimator)
    estimates = {method + unit: value.estimate(estimator) for method, value in values.items()}
    curves = {f"T = {sink}": curve(t[sink == T] - sink / 2, samples[:, sink == T], estimator) for sink in sinks}
    return Finding(estimates, curves, ("t - T/2", f"ratio{unit}"), tuple(estimates))


def three_point_findings(data: Data, choices: Choices) -> Offers:
    for name, table in (data.parameters.get("three_point") or {}).items():
        kinds = _NUCLEON_LINES if table["hadron"] in NUCLEONS else _MESON_LINES
        for (flavour, lines), (row, current), (column, q) in product(
            kinds.items(), enumerate(table["currents"]), enumerate(table["momenta"])
        ):
            if all(f"three_point/{name}.{line}" in data.columns for line in lines):
                yield (
                    f"{name}.{flavour}.{plain_name(current)}{momentum_suffix(q, 'q')}",
                    partial(_finding, data, name, lines, (row, column)),
                )
