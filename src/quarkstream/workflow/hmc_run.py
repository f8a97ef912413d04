"""Makes the ensemble of a run file, or goes on with it."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from quarkstream import progress
from quarkstream.errors import InputError, QuarkstreamError, naming
from quarkstream.gauge import gradient_flow, unit_gauge
from quarkstream.hmc import HMC, Plan, Trajectory
from quarkstream.io import load_gauge, save_gauge
from quarkstream.io.formats import FORMATS, format_name
from quarkstream.lattice import GaugeField, Lattice, alone
from quarkstream.workflow.hmc_file import VERSION, Run, plan_as_toml
from quarkstream.workflow.hmc_folder import Folder, Row
from quarkstream.workflow.job_file import read_document
from quarkstream.workflow.results import differences

T = TypeVar("T")
_CHECKPOINT_SECONDS = 120.0  # slow trajectories are kept even between saves


@dataclass(frozen=True)
class HMCReport:
    """Lists have an entry for each trajectory after thermalisation, with those of earlier calls.

    `delta_h` is None where the integrator blew up. `seconds` is what this call took.
    """

    output: Path
    plaquette: list[float]
    delta_h: list[float | None]
    accepted: list[bool]
    seconds: float
    files: list[Path]
    thermalisation: int
    integrator: dict[str, Any] | None


def run_hmc(
    path: str | os.PathLike[str], device: str | None = None, show: Callable[[Row], None] = lambda row: None
) -> HMCReport:
    """Do what is left of a run file. `show` gets each trajectory's row of the history. Paths start from the file."""
    started, path = time.perf_counter(), Path(path)
    run: Run = read_document(path, Run, VERSION, "run file")
    folder = Folder(path.parent / Path(run.output or path.stem).expanduser())
    lattice = Lattice(run.dims, device or run.device)
    with ExitStack() as stack:
        running = _Running(run, path, folder, lattice, stack)
        while not running.chain.is_thermalised or running.chain.trajectories < run.trajectories:
            show(running.advance())
    rows, state = [row for row in running.rows if not row["thermalising"]], running.chain.state
    return HMCReport(
        folder.path,
        [row["plaquette"] for row in rows],
        [row["delta_h"] for row in rows],
        [row["accepted"] for row in rows],
        time.perf_counter() - started,
        [folder.path / name for name in running.files],
        state.done - len(rows),
        asdict(state.plan) if state.plan else None,
    )


def first_field(run: Run, lattice: Lattice, folder: Path) -> GaugeField:
    """The unit field, or that of `start`, repeated to fill the lattice."""
    if run.start is None:
        return unit_gauge(lattice, boundary=run.gauge.boundary)
    path = folder / Path(run.start).expanduser()
    with alone():
        U = load_gauge(path, "cpu")
        dims, was_open, links = U.lattice.dims, U.boundary.is_open, U.to_numpy()
    with naming(path):
        if any(extent % part for extent, part in zip(run.dims, dims)):
            raise InputError(f"a field of {U.lattice} cannot be repeated to fill {lattice}")
        if was_open and (run.gauge.boundary != "open" or dims[3] != run.dims[3]):
            raise InputError(
                'this field is open in time, so the run needs its time extent and [gauge] boundary = "open"'
            )
    return repeated(links, lattice, run.gauge.boundary == "open")


def repeated(links: np.ndarray, lattice: Lattice, is_open: bool = False) -> GaugeField:
    """The field that repeats an array of links."""
    places = [np.arange(box.start, box.stop) for box in lattice.box]
    links = links[np.ix_(np.arange(4), *(place % extent for place, extent in zip(places, links.shape[1:])))]
    if is_open:
        links[3, places[0] == lattice.dims[3] - 1] = 0
    return GaugeField.from_numpy(links, lattice=lattice)


class _Running:
    def __init__(self, run: Run, path: Path, folder: Folder, lattice: Lattice, stack: ExitStack) -> None:
        self.run, self.folder, self.ranks = run, folder, lattice.ranks
        self._on_root(lambda: stack.enter_context(folder.held()))
        stored = self._on_root(folder.read_state)
        done = stored["state"].done if stored else 0
        if stored and done and (changes := differences(stored["parameters"], run.parameters)):
            changed = "; ".join(changes[:3])
            raise InputError(f"{folder.path} holds a chain with other parameters ({changed}): choose another output")
        U = (
            load_gauge(folder.checkpoint_field(done), lattice.device)
            if done
            else first_field(run, lattice, path.parent)
        )
        with naming(path):
            self.chain = HMC(
                U,
                run.gauge_action,
                {name: sea.quark for name, sea in run.quarks.items()},
                seed=run.seed,
                length=run.length,
                thermalisation=run.thermalisation,
                acceptance=run.acceptance,
                plan=run.integrator,
            )
        self.files: list[str] = list(stored["files"]) if stored else []
        if stored and done:
            is_new = run.integrator not in (None, stored["given"])
            self.chain.state = replace(stored["state"], plan=run.integrator, tuner=None) if is_new else stored["state"]
        else:
            self._on_root(self._write_state)
        self.rows = list(self._on_root(lambda: folder.rewind(done)))
        self._plan_shown: Plan | None = None
        self._kept_at = time.monotonic()

    def advance(self) -> Row:
        run, chain = self.run, self.chain
        due = (
            run.reversibility_every and chain.is_thermalised and (chain.trajectories + 1) % run.reversibility_every == 0
        )
        checked = {"reversibility": _finite(chain.reversibility()._asdict())} if due else {}
        made = chain.step()
        is_last = chain.is_thermalised and chain.trajectories == run.trajectories
        on_grid = made.number % run.save_every == 0
        row = _finite(asdict(made)) | checked | self._flowed(made, on_grid or is_last)
        if chain.is_thermalised and (plan := chain.plan) and plan != self._plan_shown:
            self._plan_shown, row["integrator"] = chain.plan, str(chain.plan)
            self._on_root(lambda: self.folder.write_text(self.folder.path / "integrator.toml", plan_as_toml(plan)))
        if not made.thermalising and (on_grid or is_last):
            name = f"conf_{made.number:06}{FORMATS[format_name(run.format)][1][0]}"
            save_gauge(self.folder.path / name, chain.U, run.format)
            self.files.append(name)
        keep = self.ranks.broadcast(on_grid or is_last or time.monotonic() - self._kept_at > _CHECKPOINT_SECONDS)
        self._on_root(lambda: self.folder.append(row, durable=keep))
        self.rows.append(row)
        if keep:
            save_gauge(self.folder.checkpoint_field(chain.state.done), chain.U, "ildg", 64)
            self._on_root(self._write_state)
            self._kept_at = time.monotonic()
        if made.thermalising:
            progress.report(
                "Thermalisation", chain.is_thermalised or made.number / (run.thermalisation or made.number + 40)
            )
        else:
            progress.report("Trajectories", made.number / run.trajectories)
        return row

    def _flowed(self, made: Trajectory, is_saved: bool) -> Row:
        flow, until = self.run.flow, self.run.flow_time
        if not (is_saved if flow.every is None else flow.every and made.number % flow.every == 0):
            return {}
        flowed = gradient_flow(self.chain.U, flow.step, until, measure_every=10**6)
        return {"flow_time": until, "energy": float(flowed.energy[-1]), "charge": float(flowed.charge[-1])}

    def _write_state(self) -> None:
        self.folder.write_state(self.chain.state, self.run.parameters, self.run.integrator, self.files)

    def _on_root(self, work: Callable[[], T]) -> T:
        """Every rank gets its result, or raises its error."""
        result: Any = None
        failure = None
        try:
            result = work() if self.ranks.is_root else None
        except (QuarkstreamError, OSError) as error:
            failure = error
        result, failure = self.ranks.broadcast((result, failure))
        if failure:
            raise failure
        return result  # type: ignore[no-any-return]


def _finite(row: Row) -> Row:
    """JSON has no infinity or NaN."""
    return {
        key: _finite(value)
        if isinstance(value, dict)
        else None
        if isinstance(value, float) and not isfinite(value)
        else value
        for key, value in row.items()
    }
