"""The HDF5 file of a job's results. Every dataset has the configurations along its first axis."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from quarkstream.errors import InputError, QuarkstreamError, naming
from quarkstream.io.hdf5 import hdf5_bytes, items_by_name, reading_hdf5
from quarkstream.io.load import GaugeReader
from quarkstream.lattice.ranks import alone
from quarkstream.workflow.ensemble import chains, natural_order
from quarkstream.workflow.growth import describe_change
from quarkstream.workflow.job import Job
from quarkstream.workflow.measurement import layout, summarise
from quarkstream.workflow.record import Record, blank, laid_out

FORMAT, SPECTRUM_FORMAT, VERSION = "quarkstream results", "quarkstream spectrum", 2
NAMING = ("configurations/file", "configurations/chain", "configurations/number")  # these follow from all the names
_CONTENTS = {FORMAT: "the results of `quarkstream run`", SPECTRUM_FORMAT: "the output of `quarkstream spectrum`"}


@dataclass
class Results:
    parameters: dict[str, Any]
    records: dict[str, Record] = field(default_factory=dict)  # by the configuration's file name

    @property
    def names(self) -> list[str]:
        """In the order of the rows."""
        return sorted(self.records, key=natural_order)

    def encode(self) -> bytes:
        """The file's content."""
        names = self.names
        rows = [self.records[name] for name in names]
        examples = {key: value for row in rows for key, value in row.items()}
        columns: dict[str, Any] = {
            key: [row[key] if key in row else blank(like) for row in rows] for key, like in examples.items()
        }
        columns |= dict(zip(NAMING, (names, *chains(names))))
        return hdf5_bytes({"format": FORMAT, "version": VERSION, "parameters": json.dumps(self.parameters)}, columns)

    def grown(self, job: Job) -> "Results":
        """As part of the results of a job that has everything that these have."""
        if job.parameters == self.parameters:
            return self
        old, new = layout(Job.from_parameters(self.parameters)), layout(job)
        records = {name: laid_out(record, old, new) for name, record in self.records.items()}
        for record in records.values():
            summarise(job, record)
        return Results(job.parameters, records)


def open_parameters(file: Any, formats: tuple[str, ...] = (FORMAT,)) -> dict[str, Any]:
    """As they are stored in an open file, which must be in one of `formats`."""
    if str(file.attrs.get("format")) not in formats:
        raise InputError(f"the file does not hold {' or '.join(map(_CONTENTS.__getitem__, formats))}")
    if file.attrs["version"] not in range(1, VERSION + 1):
        raise InputError(f"the file has version {file.attrs['version']}, but this quarkstream reads 1 to {VERSION}")
    return dict(json.loads(file.attrs.get("parameters", "{}")))


def read_columns(file: Any, is_wanted: Callable[[str], bool]) -> dict[str, Any]:
    """The datasets of an open file that have a row for each configuration."""
    columns, count = {}, len(file["configurations/file"])
    for key, item in items_by_name(file):
        if is_wanted(key) and (getattr(item, "shape", None) or ())[:1] == (count,):
            is_text = item.ndim == 1 and isinstance(item[0], bytes)
            columns[key] = list(map(os.fsdecode, item[()])) if is_text else item[()]
    columns.setdefault("configurations/boundary", ["periodic"] * count)  # as version 1 took every field to be
    return columns


def read_results(path: Path, folder: Path) -> Results:
    """To go on with, and without what the user added to the file. Its configurations are looked for in `folder`."""
    with reading_hdf5(path) as file:
        job, version = Job.from_parameters(open_parameters(file)), file.attrs["version"]
        ours = {*layout(job), "configurations/file"}
        columns = read_columns(file, ours.__contains__)
        needed = {key for key in ours if key in file} | {"configurations/dims", "configurations/checksum"}
        if damaged := needed - columns.keys():
            raise InputError(f"the file is corrupt: {min(damaged)} does not have a row for each configuration")
    names = columns.pop("configurations/file")
    results = Results(job.parameters, {name: dict(zip(columns, row)) for name, *row in zip(names, *columns.values())})
    if version == 1:
        with naming(path):
            if cause := misread_field(path, folder):
                raise InputError(f"{cause}: measure again, with another output")
            _upgrade(job, results)
    return results


def misread_field(path: Path, folder: Path) -> str | None:
    """Version 1 took every field for periodic. This looks at its first file in `folder`, and names it if it is open."""
    with reading_hdf5(path) as file:
        if file.attrs["version"] != 1 or "configurations/boundary" in file:
            return None
        columns = read_columns(file, ("configurations/file", "configurations/dims").__contains__)
    for name, dims in zip(columns["configurations/file"], columns.get("configurations/dims", ())):
        with suppress(QuarkstreamError, OSError), alone():
            is_open = GaugeReader(folder / name, "cpu", tuple(map(int, dims))).load().U.boundary.is_open
            return f"{name} is open in time, but version 1 measured it as periodic" if is_open else None
    return None


def _upgrade(job: Job, results: Results) -> None:
    if job.quarks and job.smearing and -1 in job.action.boundary[:3]:
        raise InputError("these results were smeared without their spatial boundary phase: choose another output")
    for record in results.records.values():
        summarise(job, record)


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Where two sets of parameters differ, in words."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [line for name in old | new for line in differences(old.get(name), new.get(name), f"{key}.{name}")]
    return [describe_change(key[1:], old, new)] * (old != new)
