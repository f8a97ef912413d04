"""The residual mass of domain-wall quarks: the plateau of J5q / PP."""

from functools import partial

import numpy as np

from quarkstream.workflow.analysis.axial import plateau_designs
from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.linear import average_coefficient
from quarkstream.workflow.analysis.two_point import since_source, source_time
from quarkstream.workflow.analysis.values import Finding, curve, jackknife
from quarkstream.workflow.correlators import WARD
from quarkstream.workflow.fitting.masses import folded


def _finding(data: Data, name: str, choices: Choices) -> Finding | None:
    data, period = data.having([WARD + name]), data.dims[3]
    if not data.names:
        return None
    samples, shape = since_source(data, data.columns[WARD + name], source_time(data, name.partition(".")[2]), 1)
    if not len(t := np.arange(1, shape["edge"] if data.is_open else period // 2 + 1)):
        return None
    pp, j5q = folded(samples[:, :2], shape["image"])[..., t].swapaxes(0, 1)
    ratios = jackknife(np.divide, j5q, pp)
    value = average_coefficient(ratios, plateau_designs(t, period, data.is_open, choices.window), data.estimator)
    curves = {"m_res": curve(t, ratios, data.estimator)}
    return Finding({"m_res": value.estimate(data.estimator)}, curves, ("t", "J5q / PP"), ("m_res",))


def residual_mass_findings(data: Data, choices: Choices) -> Offers:
    if {"correlators/j5q", "correlators/pion"} <= data.columns.keys():  # from `spectrum`
        both = np.stack([data.columns[f"correlators/{name}"] for name in ("pion", "j5q")], axis=1)
        data = data.with_column(f"{WARD}j5q", both)
    for name in data.group(WARD.rstrip("/")):
        yield name, partial(_finding, data, name, choices)
