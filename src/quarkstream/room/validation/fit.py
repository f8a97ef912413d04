"""Fits the H200's file to half of its timings, and measures the errors on all that the fit did not see."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quarkstream import progress
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.room.design.changes import changed
from quarkstream.room.validation.timings import CARDS, KINDS, Kind, Row, is_for_fitting, rows_of

FITTED_CARD = "h200"
_SAMPLE = 1000  # rows of each kind in a fit
_ENDS = 0.1, 0.9  # the quantiles that a range spans


class Score(NamedTuple):
    card: str
    kind: str
    rows: int
    median_error: float
    median_ratio: float  # of predicted to measured time


def _ratios(machine: Machine, kind: Kind, rows: list[Row]) -> np.ndarray:
    return np.array([1e3 * kind.predict(machine, row) / row["latency"] for row in rows])


def _fit_section(machine: Machine, section: str, samples: list[tuple[Kind, list[Row]]]) -> dict[str, Any]:
    from scipy.optimize import least_squares

    start = {name: x for name, x, mark in machine.parameters() if mark == "fitted" and name.startswith(section)}

    start.pop("sustained.steady_share", None)  # these timings are too short to show it

    def values(logarithms: np.ndarray) -> dict[str, Any]:
        """Of a list, the first entry is fitted."""
        numbers = {name: min(1, x) if "share" in name else x for name, x in zip(start, np.exp(logarithms).tolist())}
        numbers |= {name: round(x) for name, x in numbers.items() if name.endswith("_bytes")}
        return {name: [x, *start[name][1:]] if isinstance(start[name], list) else x for name, x in numbers.items()}

    def misfit(step: np.ndarray) -> np.ndarray:
        trial = changed(machine, values(first + step - 1))
        return np.concatenate([np.log(_ratios(trial, *sample)) for sample in samples])

    first = np.log([np.ravel(value)[0] for value in start.values()])
    # The unknowns are one plus the logarithm of each change, so that the solver's relative steps have a scale.
    found = least_squares(misfit, np.ones(len(start)), bounds=(0, 2), loss="cauchy", f_scale=0.1, diff_step=0.01)
    return values(first + found.x - 1)


def fit(folder: Path) -> dict[str, Any]:
    """New values for the parameters that the H200's file marks as fitted."""
    machine, samples = load_machine(FITTED_CARD), []
    for kind in KINDS:
        rows = list(filter(is_for_fitting, rows_of(folder, FITTED_CARD, kind)))
        samples.append((kind, [rows[place] for place in np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]]))
    kernels = [sample for sample in samples if sample[0].errors != "collectives"]
    collectives = [sample for sample in samples if sample[0].errors == "collectives"]
    return _fit_section(machine, "sustained", kernels) | _fit_section(machine, "network", collectives)


def held_out(folder: Path) -> tuple[list[Score], dict[str, dict[str, list[float]]]]:
    """The scores, and each card's [errors]: the widest range of measured over predicted time among an entry's kinds."""
    scores, errors = [], {}
    for card in CARDS:
        machine, ends = load_machine(card), defaultdict(list)
        for done, kind in enumerate(KINDS, 1):
            rows = [row for row in rows_of(folder, card, kind) if card != FITTED_CARD or not is_for_fitting(row)]
            if rows:
                ratios = _ratios(machine, kind, rows)
                scores.append(Score(card, kind.name, len(rows), *np.median([abs(ratios - 1), ratios], 1).tolist()))
                ends[kind.errors].append(np.quantile(1 / ratios, _ENDS))
            progress.report(card, done / len(KINDS))
        errors[card] = {name: np.round([np.min(both), np.max(both)], 2).tolist() for name, both in ends.items()}
    return scores, errors
