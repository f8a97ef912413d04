"""The survey: the cases that time every public function and command, and their times with no kernel compiled."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.bench.case import Bench, all_cases
from quarkstream.devices import get_device
from quarkstream.devices.cache import cache_directory
from quarkstream.lattice import GaugeField

# These take long to compile for each number of columns, so that each number gets a process.
_ITERATIONS = ("solves", "multigrid-solves", "multishift", "low-modes", "mobius-ward")
SURVEY = (
    *("start", "heatbath", "loops", "flow", "stout", "ape", "hyp", "gauge-fixing", "gauge-force"),
    *("fields", "arrays", "files", "propagator-files", "operators", "sources", "smearing", "hadrons", "three-point"),
    "algebra",
    "staggered",
    "distillation",
    *_ITERATIONS,
    *("file-commands", "gauge-commands", "spectrum", "job", "demo", "hmc-command"),
)


def cold_seconds(bench: Bench, names: Sequence[str], processes: int) -> dict[str, float]:
    """First calls, by name. Each case has a new process and an empty kernel cache, which then joins the usual one."""
    np.save(links := bench.folder / "links.npy", bench.U.to_numpy())
    plain: Any = replace(bench, device=bench.device.name, quick=True, once=True)  # type: ignore[arg-type]
    plain.make_gauge = partial(_read_gauge, links, bench.device.name)
    tasks = [
        (name, columns)
        for name in reversed(names)  # the longest first
        for columns in ([(count,) for count in bench.columns] if name in _ITERATIONS else [bench.columns])
    ]
    seconds: dict[str, float] = {}
    with ProcessPoolExecutor(processes, get_context("spawn"), max_tasks_per_child=1) as pool:
        running = []
        for number, (name, columns) in enumerate(tasks):
            (folder := bench.folder / str(number)).mkdir()
            (folder / bench.gauge_file.name).hardlink_to(bench.gauge_file)
            running.append(pool.submit(_first_calls, replace(plain, folder=folder, columns=columns), name))
        try:
            for done, future in enumerate(as_completed(running), 1):
                found, cache = future.result()
                seconds |= found
                shutil.copytree(cache, cache_directory(), dirs_exist_ok=True)
                progress.report("first calls", done / len(running))
        finally:
            pool.shutdown(cancel_futures=True)
    return seconds


def _read_gauge(path: Path, device: str) -> GaugeField:
    return GaugeField.from_numpy(np.load(path), device)


def _first_calls(bench: Bench, name: str) -> tuple[dict[str, float], Path]:
    os.environ["QUARKSTREAM_CACHE"] = str(bench.folder / "cache")
    cache_directory().mkdir(parents=True)
    bench.device = get_device(bench.device)
    results = all_cases()[name](bench)
    return {result.name: result.first_seconds for result in results if result.first_seconds}, cache_directory()
