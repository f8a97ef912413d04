"""The means and autocorrelation times of an HMC run, and the plot of its histories."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path
from quarkstream.workflow.analysis import gamma_method
from quarkstream.workflow.hmc_folder import HISTORY, Row, read_history
from quarkstream.workflow.statistics import Uncertainty, independent, show_value


@dataclass(frozen=True)
class History:
    """After thermalisation. `tau_int` is in trajectories."""

    count: int
    mean: float
    error: float
    tau_int: float


def history_file(path: Path) -> Path | None:
    """That of a run's folder, or `path` if it is one."""
    return path / HISTORY if (path / HISTORY).is_file() else path if path.suffix == Path(HISTORY).suffix else None


def _series(rows: list[Row]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Numbers and values. Thermalisation counts up to 0."""
    before = sum(row["thermalising"] for row in rows)
    found: dict[str, list[tuple[int, float]]] = {}
    for number, row in enumerate(rows, 1 - before):
        delta_h = np.inf if row["delta_h"] is None else row["delta_h"]
        values = {"plaquette": row["plaquette"], "exp(-dH)": np.exp(-max(delta_h, -700)), "accepted": row["accepted"]}
        if "energy" in row:
            values |= {"t² E": row["flow_time"] ** 2 * row["energy"], "Q": row["charge"], "Q²": row["charge"] ** 2}
        for name, value in values.items():
            found.setdefault(name, []).append((number, float(value)))
    return {name: (np.array([n for n, _ in pairs]), np.array([v for _, v in pairs])) for name, pairs in found.items()}


def _summary(numbers: np.ndarray, values: np.ndarray) -> History:
    spacing = float(np.median(np.diff(numbers))) if len(numbers) > 1 else 1.0
    if len(values) and np.ptp(values) > 0:
        error, tau_int = gamma_method([str(n) for n in range(len(values))])(values)
    else:
        error, tau_int = independent(values) if len(values) else Uncertainty(np.nan)
    return History(len(values), float(values.mean()) if len(values) else np.nan, error, tau_int * spacing)


def analyse_hmc(path: str | os.PathLike[str], plot: str | os.PathLike[str] | None = None) -> dict[str, History]:
    """The plaquette, exp(-dH), acceptance, and flowed E and Q of a run's folder. `plot` is a file for a picture."""
    file = history_file(Path(path)) or Path(path)
    rows = read_history(file)
    with naming(file):
        try:
            series = _series(rows)
        except (KeyError, TypeError):
            raise InputError("this is not the history of an HMC run, or it is damaged") from None
        if not rows:
            raise InputError("the run has made no trajectory yet")
    found = {name: _summary(numbers[numbers > 0], values[numbers > 0]) for name, (numbers, values) in series.items()}
    if plot is not None:
        _plot(Path(plot), {name: pair for name, pair in series.items() if name not in ("accepted", "Q²")}, found)
    return found


def _plot(path: Path, series: dict[str, tuple[np.ndarray, np.ndarray]], found: dict[str, History]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 1.9 * len(series) + 0.4), 130, layout="constrained")
    for axes, (name, (numbers, values)) in zip(figure.subplots(len(series), sharex=True), series.items()):
        summary = found[name]
        axes.plot(numbers, values, ".-", ms=3, lw=0.7)
        axes.axvspan(min(numbers[0], 0), 0, color="0.9", zorder=0)
        if np.ptp(later := values[numbers > 0]) > 0 if summary.count else False:  # a cold start must not set the scale
            axes.set_ylim(later.min() - np.ptp(later) / 2, later.max() + np.ptp(later) / 2)
            axes.axhline(summary.mean, color="C1", lw=1)
        tau = f", τ_int = {summary.tau_int:.1f} trajectories" * bool(summary.tau_int > 0)
        axes.set_title(f"{name} = {show_value(summary.mean, summary.error)}{tau}", fontsize=9, loc="left")
    figure.axes[-1].set_xlabel("trajectory (thermalisation in grey)")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:].lower() or "png")
