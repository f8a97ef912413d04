"""The HDF5 file of a job's results. Every dataset has the configurations along its first axis."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from quarkstream.errors import InputError
from quarkstream.io.hdf5 import hdf5_bytes, reading_hdf5
from quarkstream.workflow.ensemble import chains, natural_order

FORMAT, SPECTRUM_FORMAT, VERSION = "quarkstream results", "quarkstream spectrum", 1
_CONTENTS = {FORMAT: "the results of `quarkstream run`", SPECTRUM_FORMAT: "the output of `quarkstream spectrum`"}
Record = dict[str, Any]  # one configuration's row of each dataset, by the dataset's path


@dataclass
class Results:
    parameters: dict[str, Any]
    records: dict[str, Record] = field(default_factory=dict)  # by the configuration's file name

    def encode(self) -> bytes:
        """The file's content."""
        names = sorted(self.records, key=natural_order)
        chain, number = chains(names)
        columns = {key: [self.records[name][key] for name in names] for key in self.records[names[0]]}
        columns |= {"configurations/file": names, "configurations/chain": chain, "configurations/number": number}
        return hdf5_bytes({"format": FORMAT, "version": VERSION, "parameters": json.dumps(self.parameters)}, columns)


def read_columns(path: Path, formats: tuple[str, ...], groups: tuple[str, ...] = ("",)) -> tuple[Any, dict[str, Any]]:
    """The parameters of a file in one of `formats`, and its datasets in `groups`."""
    columns = {}

    def visit(key: str, item: Any) -> None:
        if hasattr(item, "shape") and key.startswith(groups):
            columns[key] = list(map(os.fsdecode, item[()])) if item.dtype.kind in "OS" else item[()]

    with reading_hdf5(path) as file:
        if str(file.attrs.get("format")) not in formats:
            raise InputError(f"the file does not hold {' or '.join(map(_CONTENTS.__getitem__, formats))}")
        if file.attrs["version"] != VERSION:
            raise InputError(f"the file has version {file.attrs['version']}, but this quarkstream reads {VERSION}")
        file.visititems(visit)
        if {len(column) for column in columns.values()} != {len(columns["configurations/file"])}:
            raise InputError("the file is corrupt: its datasets differ in their number of configurations")
        return json.loads(file.attrs.get("parameters", "{}")), columns


def read_results(path: Path) -> Results:
    parameters, columns = read_columns(path, (FORMAT,))
    names = columns.pop("configurations/file")
    del columns["configurations/chain"], columns["configurations/number"]  # they follow from all the names
    return Results(parameters, {name: dict(zip(columns, row)) for name, *row in zip(names, *columns.values())})


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Where two sets of parameters differ, in words."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [line for name in old | new for line in differences(old.get(name), new.get(name), f"{key}.{name}")]
    was, now = ("unset" if side is None else "set" if isinstance(side, dict) else side for side in (old, new))
    return [f"{key[1:]} was {was} and is now {now}"] * (old != new)
