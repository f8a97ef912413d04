"""The PCAC quark mass and the pseudoscalar decay constant, both bare."""

from functools import partial
from math import prod

import numpy as np

from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.linear import Design, average_coefficient, likely_gaps
from quarkstream.workflow.analysis.two_point import fit_tag, job_tags, key, samples_of
from quarkstream.workflow.analysis.values import Finding, Value, combine, curve, jackknife, mass_and_amplitude
from quarkstream.workflow.correlators import Tag
from quarkstream.workflow.fitting.masses import folded

_AXIAL_NAMES, _PION_NAMES = ("axial", "gtg5:g5"), ("pion", "g5", "g5:g5")


def pcac_masses(axial: np.ndarray, pion: np.ndarray, ca: float) -> np.ndarray:
    """(∂A + ca ∂*∂P) / 2P on all slices but the first and last."""
    slope, curvature = (axial[2:] - axial[:-2]) / 2, pion[2:] - 2 * pion[1:-1] + pion[:-2]
    return np.asarray((slope + ca * curvature) / (2 * pion[1:-1]))


def plateau_designs(t: np.ndarray, period: int, is_open: bool, window: tuple[int, int] | None) -> list[Design]:
    """A constant and the cutoff effect of an excited state, ever farther from the source and an open edge."""
    if window:
        return [((window[0] <= t) & (t <= window[1]), np.ones((len(t), 1)))]
    designs = []
    for cut in range(max((len(t) - 3) // (2 + is_open), 0) + 1):
        inside = (t >= t[0] + cut) & (t <= t[-1] - cut * is_open)
        for gap in likely_gaps(period):
            far = [np.exp(-gap * (t[-1] - t))] * is_open
            designs.append((inside, np.stack([np.ones(len(t)), np.exp(-gap * (t - t[0])), *far], axis=1)))
    return designs if len(t) > 2 + is_open else [(t == t[len(t) // 2], np.ones((len(t), 1)))]


def _decay_constant(quark_mass: float, mass: float, to_point: float, to_same: float) -> float:
    """f = 2 m <0|P|pion> / (M sinh M), from the amplitudes of the source with a point sink and with its own."""
    return float(2 * quark_mass * abs(to_point) * np.sqrt(2 / (mass * abs(to_same))) / np.sinh(mass))


def _finding(data: Data, axial: Tag, pion: Tag, choices: Choices) -> Finding | None:
    source = data.parameters.get("sources", {}).get(pion.source, {"kind": "point", "smearing": "point"})
    same = pion._replace(sink=source["smearing"])
    has_constant = source["kind"] != "wall" and key(same) in data.columns
    data = data.having(map(key, [axial, pion, *[same] * has_constant]))
    if not data.names:
        return None
    (A, odd), (P, even) = samples_of(data, axial), samples_of(data, pion)
    last = even["edge"] - 2 if data.is_open else P.shape[1] // 2
    if not len(t := np.arange(2, last + 1)):  # the derivative on slice 1 touches the source
        return None
    masses = jackknife(partial(pcac_masses, ca=choices.ca), folded(A, odd["image"]), folded(P, even["image"]))[:, t - 1]
    designs = plateau_designs(t, data.dims[3], data.is_open, choices.window)
    values: dict[str, Value] = {"m_pcac": average_coefficient(masses, designs, data.estimator)}
    fits = [fit_tag(data, tag, choices.window, choices.states) for tag in dict.fromkeys([pion, *[same] * has_constant])]
    if all(np.isfinite(fit.mass) for fit in fits):
        parts = [mass_and_amplitude(fit, data.estimator) for fit in fits]
        values["mass"], amplitudes = parts[0][0], [amplitude for _, amplitude in parts]
        sites = prod(data.dims[:3]) if source["kind"] == "noise" else 1  # noise sums over the sources of a slice
        if has_constant:
            values["f"] = combine(
                lambda m, M, *A: _decay_constant(m, M, A[0] / sites, A[-1] / sites),
                [values["m_pcac"], values["mass"], *amplitudes],
            )
    estimates = {name: value.estimate(data.estimator) for name, value in values.items()}
    return Finding(estimates, {"m_pcac": curve(t, masses, data.estimator)}, ("t", "PCAC mass"), ("m_pcac",))


def axial_findings(data: Data, choices: Choices) -> Offers:
    found = {}
    for tag in job_tags(data):
        if tag.hadron in _AXIAL_NAMES and tag.sink == "point" and not any(tag.momentum):
            for pion in (tag._replace(hadron=name) for name in _PION_NAMES):
                if key(pion) in data.columns:
                    found[str(tag)] = partial(_finding, data, tag, pion, choices)
    yield from found.items()
