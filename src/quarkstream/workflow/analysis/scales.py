"""The scales t0 and w0 of an ensemble, from its mean flow."""

from functools import partial

import numpy as np

from quarkstream.gauge.flow import flow_scales
from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.values import Finding, Value, curve

_MOST_POINTS = 60  # in the curves
_NUDGE = 1e-4  # of a configuration's deviation, for its linear effect on the scales


def _finding(data: Data, margin: int) -> Finding | None:
    from scipy.interpolate import CubicSpline

    data = data.having(["flow/energy"])
    if not data.names:
        return None
    if "flow/energy_by_slice" in data.columns:
        central = data.columns["flow/energy_by_slice"][..., margin : data.dims[3] - margin]
        data = data.with_column("flow/energy", central.mean(axis=-1))
    time, energies, charge = (
        data.columns["flow/time"][0],
        data.samples("flow/energy"),
        data.columns["flow/charge"][:, -1],
    )
    mean = energies.mean(axis=0)
    scales = np.array([flow_scales(time, mean + _NUDGE * (energy - mean)) for energy in (mean, *energies)], float)
    (t0, w0), deviations = scales[0], (scales[1:] - scales[0]).T / _NUDGE
    values = {
        "t0": Value(t0, deviations[0]),
        "w0": Value(w0, deviations[1]),
        "w0^2": Value(w0**2, 2 * w0 * deviations[1]),
    }
    for name, samples in (("Q", data.samples(charge)), ("Q^2", data.samples(charge**2))):
        values[name] = Value(samples.mean(), samples - samples.mean())
    if late := [name for name in ("t0", "w0") if np.isnan(values[name].mean)]:
        data.notes.append(f"the flow ends at {time[-1]:g}, before it reaches {' and '.join(late)}")
    shown, density = time[:: len(time) // _MOST_POINTS + 1], CubicSpline(time, time**2 * energies, axis=1)
    curves = {
        "t² E": curve(shown, density(shown), data.estimator),
        "t d(t² E)/dt": curve(shown, shown * density(shown, 1), data.estimator),
    }
    estimates = {name: value.estimate(data.estimator) for name, value in values.items()}
    return Finding(estimates, curves, ("flow time t", ""), marks=("t0", "w0^2"))


def scale_findings(data: Data, choices: Choices) -> Offers:
    if "flow/energy" in data.columns:
        yield "flow", partial(_finding, data, choices.margin)
