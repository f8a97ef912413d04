"""The contents of a results file, as samples of one ensemble."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.io.hdf5 import reading_hdf5
from quarkstream.workflow import ensemble, results
from quarkstream.workflow.analysis.autocorrelation import gamma_method
from quarkstream.workflow.statistics import Estimator

T = TypeVar("T")
_SINGLE_PRECISION = 2e-7  # what its rounding does to the plaquette of one site


@dataclass(frozen=True)
class Data:
    parameters: dict[str, Any]
    columns: dict[str, np.ndarray]  # by the dataset's path, with a row for each configuration
    weights: np.ndarray  # reweighting factors
    notes: list[str] = field(default_factory=list)
    known: dict[Hashable, Any] = field(default_factory=dict)  # fits and estimators, shared by all views of one file

    @property
    def names(self) -> list[str]:
        return list(map(str, self.columns["configurations/file"]))

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(map(int, self.columns["configurations/dims"][0]))

    @property
    def is_open(self) -> bool:
        return bool(self.columns["configurations/boundary"][0] == "open")

    @cached_property
    def estimator(self) -> Estimator:
        return self.once(tuple(self.names), lambda: gamma_method(self.names))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.known:
            self.known[key] = make()
        found: T = self.known[key]
        return found

    def group(self, name: str) -> list[str]:
        """The datasets in a group."""
        return [key.removeprefix(f"{name}/") for key in self.columns if key.startswith(f"{name}/")]

    def with_column(self, key: str, rows: np.ndarray) -> Data:
        return replace(self, columns=self.columns | {key: rows})

    def rows(self, kept: np.ndarray) -> Data:
        if kept.all():
            return self
        return replace(
            self, columns={key: rows[kept] for key, rows in self.columns.items()}, weights=self.weights[kept]
        )

    def having(self, keys: Iterable[str]) -> Data:
        """The configurations on which all these were measured."""
        known = [np.isfinite(self.columns[key]).reshape(len(self.weights), -1).all(axis=1) for key in keys]
        return self.rows(np.logical_and.reduce(known))

    def samples(self, values: str | np.ndarray) -> np.ndarray:
        """Of a dataset, or of an array like one. Their plain mean is the reweighted one, and so is their scatter."""
        values = self.columns[values] if isinstance(values, str) else values
        if not np.ptp(self.weights):
            return values
        weights = (self.weights / self.weights.mean()).reshape(-1, *[1] * (values.ndim - 1))
        mean = (weights * values).mean(axis=0)
        return np.asarray(mean + weights * (values - mean))


def read_data(path: Path, also: str | None = None) -> Data:
    """Without the single positions, which are most of a file. `also` is one more dataset to read."""

    def is_wanted(key: str) -> bool:
        return key == also or not key.removeprefix("exact/").startswith(
            ("positions/", "distilled/", "residuals/", "iterations/")
        )

    with reading_hdf5(path) as file:
        parameters = results.open_parameters(file, (results.FORMAT, results.SPECTRUM_FORMAT))
        columns = {key: np.asarray(rows) for key, rows in results.read_columns(file, is_wanted).items()}
        parameters.setdefault("action_name", str(file.attrs.get("action", "wilson")))
        if lacking := {"configurations/plaquette", "configurations/dims"} - columns.keys():
            raise InputError(f"the file is corrupt: {min(lacking)} does not have a row for each configuration")
        _check_one_lattice(columns)
    notes = [f"{cause}, so these results are wrong"] if (cause := results.misread_field(path, path.parent)) else []
    for key in [key for key, rows in columns.items() if key != also and _is_stray(key, rows)]:
        notes.append(f"{key} holds no correlators by time slice, and is left out")
        del columns[key]
    return Data(parameters, columns, np.ones(len(columns["configurations/file"])), notes)


def _is_stray(key: str, rows: np.ndarray) -> bool:
    """Users may keep notes and fits of their own beside the correlators."""
    return key.startswith("correlators/") and (rows.ndim != 2 or rows.dtype.kind not in "iufc")


def _check_one_lattice(columns: dict[str, np.ndarray]) -> None:
    files = columns["configurations/file"]
    lattices = [
        f"{show_dims(dims)}{' with open time' * (str(boundary) == 'open')}"
        for dims, boundary in zip(columns.get("configurations/dims", ()), columns["configurations/boundary"])
    ]
    for file, lattice in zip(files, lattices):
        if lattice != lattices[0]:
            raise InputError(f"these are two ensembles: {files[0]} is on {lattices[0]}, but {file} on {lattice}")


def without_copies(data: Data) -> Data:
    """A field counts once, whatever its names and formats. A chain that stays put, as HMC does, repeats it rightly."""
    names, columns = data.names, data.columns
    plaquettes, formats = (
        columns["configurations/plaquette"],
        columns.get("configurations/format", np.zeros(len(names))),
    )
    tolerance = _SINGLE_PRECISION / np.sqrt(np.prod(columns.get("configurations/dims", [1])[0], dtype=float))
    measured = [
        columns[key] for key in columns if key.startswith(("correlators/", "flow/energy", "matrices/", "loops/"))
    ][:3]
    chains, numbers = ensemble.chains(names)
    order = sorted(range(len(names)), key=lambda row: (ensemble.natural_order(chains[row]), numbers[row]))

    def is_same(a: int, b: int) -> bool:
        sizes = ((abs(rows[a] - rows[b]).max(), abs(rows[a]).max()) for rows in measured)
        return bool(formats[a] != formats[b] or not any(difference > 1e-5 * size for difference, size in sizes))

    kept, repeats = np.zeros(len(names), bool), 0
    for before, row in zip([-1, *order], order):
        copied = [
            other
            for other in np.flatnonzero(kept & (abs(plaquettes - plaquettes[row]) <= tolerance))
            if is_same(row, int(other))
        ]
        stays = before in copied and chains[before] == chains[row] != "all"
        kept[row], repeats = stays or not copied, repeats + stays
    notes = [f"{repeats} configurations repeat the one before, and count as rejected updates"] * bool(repeats)
    if copies := np.flatnonzero(~kept).tolist():
        notes.append(f"{len(copies)} configurations are copies of others, such as {names[copies[0]]}, and are left out")
    return replace(data.rows(kept), notes=data.notes + notes)
