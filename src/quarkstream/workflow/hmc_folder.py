"""The folder of an HMC run. Whenever the process dies, restart/state.json names a whole field and a whole history."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path, locked
from quarkstream.hmc import Plan
from quarkstream.hmc.chain import State
from quarkstream.hmc.probing import Probe
from quarkstream.hmc.tuner import Tuner
from quarkstream.workflow.schema import parse

FORMAT, VERSION = "quarkstream hmc", 1
HISTORY = "history.jsonl"
Row = dict[str, Any]


def read_history(path: Path, count: int | None = None) -> list[Row]:
    """The first `count` rows, or all that are whole."""
    with naming(path):
        lines = path.read_bytes().split(b"\n")[:-1] if count != 0 else []
        if count is not None and len(lines) < count:
            raise InputError(f"the history has {len(lines)} trajectories, but the run has made {count}")
        try:
            return [dict(json.loads(line)) for line in lines[:count]]
        except (ValueError, TypeError):
            raise InputError("this is not the history of an HMC run, or it is damaged") from None


def plan_from(plain: dict[str, Any] | None) -> Plan | None:
    return plain and parse(Plan, _without_none(plain), "integrator")  # type: ignore[no-any-return,return-value]


def _without_none(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _without_none(value) for key, value in plain.items() if value is not None}
    return plain


def state_from(plain: dict[str, Any]) -> State:
    if tuner := plain["tuner"]:
        tuner = Tuner(**_with_tuples(tuner | {"probes": [Probe(**one) for one in tuner["probes"]]}))
    return State(**_with_tuples(plain | {"plan": plan_from(plain["plan"]), "tuner": tuner}))


def _with_tuples(plain: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in plain.items()}


class Folder:
    """Only one rank may use it, but for the names of its files."""

    def __init__(self, path: Path) -> None:
        self.path, self.restart = path, path / "restart"
        self.history, self.state_file = path / HISTORY, self.restart / "state.json"

    def checkpoint_field(self, done: int) -> Path:
        return self.restart / f"field_{done}.lime"

    @contextmanager
    def held(self) -> Iterator[None]:
        with naming(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise InputError("output is a file, not a folder")
            if not self.state_file.exists() and (self.history.exists() or any(self.path.glob("conf_*"))):
                raise InputError(
                    "this folder holds an ensemble, but no restart/state.json to go on from: choose another output"
                )
            self.restart.mkdir(parents=True, exist_ok=True)
        with locked(self.restart / "lock", f"{self.path}: another run is writing to this folder"):
            for leftover in (*self.path.glob(".*.partial"), *self.restart.glob(".*.partial")):
                leftover.unlink()
            yield

    def read_state(self) -> dict[str, Any] | None:
        if not self.state_file.exists():
            return None
        with naming(self.state_file):
            try:
                stored = dict(json.loads(self.state_file.read_bytes()))
                if (stored["format"], stored["version"]) != (FORMAT, VERSION):
                    raise InputError(
                        f"this quarkstream reads version {VERSION} of HMC runs, not {stored['version']!r:.20}"
                    )
                return stored | {"state": state_from(stored["state"]), "given": plan_from(stored["given"])}
            except (ValueError, TypeError, KeyError) as error:
                if isinstance(error, InputError):
                    raise
                raise InputError("this is not the state of an HMC run, or it is damaged") from None

    def write_state(self, state: State, parameters: dict[str, Any], given: Plan | None, files: list[str]) -> None:
        """Its field must have been written. Earlier ones are removed."""
        stored = {"format": FORMAT, "version": VERSION, "parameters": parameters, "state": asdict(state)}
        self.write_text(self.state_file, json.dumps(stored | {"given": given and asdict(given), "files": files}))
        for field in set(self.restart.glob("field_*.lime")) - {self.checkpoint_field(state.done)}:
            field.unlink()

    def write_text(self, path: Path, text: str) -> None:
        with naming(path), atomic_path(path) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def rewind(self, count: int) -> list[Row]:
        """Drop what the history has after the checkpoint, as those trajectories are made again."""
        rows = read_history(self.history, count)
        with naming(self.history), self.history.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(len(file.readline()) for _ in rows))
        return rows

    def append(self, row: Row, durable: bool) -> None:
        with naming(self.history), self.history.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")
            if durable:
                file.flush()
                os.fsync(file.fileno())
