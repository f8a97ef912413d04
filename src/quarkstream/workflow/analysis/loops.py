"""Vacuum expectation values and disconnected correlators, from a job's quark loops."""

from functools import partial
from itertools import product
from math import prod

import numpy as np

from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.values import Estimate, Finding, curve, jackknife
from quarkstream.workflow.correlators import momentum_suffix
from quarkstream.workflow.hadrons import plain_name


def _products(loops: np.ndarray, wraps: bool) -> np.ndarray:
    """Re L(s + t) L(s)* as [configuration, t], from [configuration, hit, time]. No hit meets its own noise."""
    hits, slices = loops.shape[1:]
    length, summed = slices if wraps else 2 * slices, loops.sum(axis=1)
    power = abs(np.fft.fft(summed, length)) ** 2 - (abs(np.fft.fft(loops, length)) ** 2).sum(axis=1)
    t = np.arange(slices // 2 + 1 if wraps else slices)
    return np.asarray(np.fft.ifft(power).real[:, t] / (hits * (hits - 1) * (slices - t * (not wraps))))


def _finding(data: Data, key: str, gamma: int, momentum: int, margin: int) -> Finding | None:
    loops = data.columns[key][:, :, gamma, momentum]
    loops = loops[:, np.isfinite(loops).any(axis=(0, 2))]
    data = data.with_column("loop", loops).having(["loop"])
    if not (loops.size and data.names):
        return None
    volume, slices, estimator = prod(data.dims[:3]), data.dims[3], data.estimator
    loops = data.columns["loop"]
    central = loops[..., margin : slices - margin]
    means = data.samples(central.mean(axis=(1, 2)))
    parts = {"real": means.real / volume, "imaginary": means.imag / volume}
    values = {name: Estimate(float(part.mean()), *estimator(part)) for name, part in parts.items()}
    if loops.shape[1] > 1:
        products = data.samples(_products(central, wraps=not data.is_open))
        samples = jackknife(lambda both, each: (both - abs(each) ** 2) / volume, products, means)
        return Finding(values, {"disconnected": curve(np.arange(samples.shape[1]), samples, estimator)}, ("t", "D(t)"))
    by_slice = data.samples(loops[:, 0]) / volume
    curves = {
        name: curve(np.arange(slices), part(by_slice), estimator) for name, part in zip(parts, (np.real, np.imag))
    }
    return Finding(values, curves, ("t", "loop"), tuple(values))


def loop_findings(data: Data, choices: Choices) -> Offers:
    for name, table in (data.parameters.get("loops") or {}).items():
        for (row, gamma), (column, p) in product(enumerate(table["gammas"]), enumerate(table["momenta"])):
            if (key := f"loops/{name}") in data.columns:
                yield (
                    f"{name}.{plain_name(gamma)}{momentum_suffix(p)}",
                    partial(_finding, data, key, row, column, choices.margin),
                )
