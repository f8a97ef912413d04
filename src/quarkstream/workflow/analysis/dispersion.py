"""Dispersion relations: E² = m² + c² p²."""

from collections import defaultdict
from functools import partial

import numpy as np

from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.analysis.two_point import fit_once, job_tags, key, samples_of
from quarkstream.workflow.analysis.values import Curve, Finding, Value, combine, mass_and_amplitude
from quarkstream.workflow.correlators import Tag


def _square(data: Data, tag: Tag) -> float:
    return round(float(((2 * np.pi * np.array(tag.momentum) / data.dims[:3]) ** 2).sum()), 12)


def _energies(data: Data, tags: list[Tag], choices: Choices) -> dict[float, Value]:
    """By p². Correlators with the same one are averaged."""
    energies = {}
    for square in sorted({_square(data, tag) for tag in tags}):
        samples, shapes = zip(*(samples_of(data, tag) for tag in tags if _square(data, tag) == square))
        fit = fit_once(data, np.mean(samples, axis=0), shapes[0], choices.window, choices.states)
        if np.isfinite(fit.mass):
            energies[square] = mass_and_amplitude(fit, data.estimator)[0]
    return energies


def _finding(data: Data, tags: list[Tag], choices: Choices) -> Finding | None:
    data = data.having(map(key, tags))
    if len(energies := _energies(data, tags, choices) if data.names else {}) < 2:
        return None
    x, squares = np.array(list(energies)), [combine(np.square, [energy]) for energy in energies.values()]
    y, errors, _ = np.transpose([square.estimate(data.estimator) for square in squares])
    weights = 1 / errors if (errors > 0).all() else np.ones(len(x))
    solution = np.linalg.pinv(np.stack([weights, weights * x], axis=1)) * weights

    def line(at_rest: float, slope: float) -> Value:
        return combine(lambda *values: (at_rest, slope) @ solution @ np.array(values), squares)

    with np.errstate(invalid="ignore"):
        values = {"m": combine(np.sqrt, [line(1, 0)]), "c": combine(np.sqrt, [line(0, 1)])}
    values |= {f"E(p2={square:.4f})": energy for square, energy in energies.items()}
    grid = np.linspace(0, x[-1], 20)
    return Finding(
        {name: value.estimate(data.estimator) for name, value in values.items()},
        {"E²": Curve(x, y, errors)},
        ("p²", "E²"),
        lines={"m² + c² p²": Curve(grid, *np.transpose([line(1, at).estimate(data.estimator)[:2] for at in grid]))},
    )


def dispersion_findings(data: Data, choices: Choices) -> Offers:
    moving = defaultdict(list)
    for tag in job_tags(data):
        # A wall is at rest, and noise on one averages every other momentum away.
        if data.parameters.get("sources", {}).get(tag.source, {}).get("kind", "point") == "point":
            moving[tag._replace(momentum=(0, 0, 0))].append(tag)
    for at_rest, tags in moving.items():
        if len(tags) > 1 and len({_square(data, tag) for tag in tags}) > 1:
            yield str(at_rest), partial(_finding, data, tags, choices)
