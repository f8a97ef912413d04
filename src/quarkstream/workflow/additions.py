"""Carries what the user added to a results file over to the file that replaces it."""

import os
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.errors import InputError
from quarkstream.io.hdf5 import reading_hdf5
from quarkstream.workflow.job import Job
from quarkstream.workflow.measurement import layout
from quarkstream.workflow.record import blank
from quarkstream.workflow.results import NAMING, open_parameters


def _ours(file: Any) -> set[str]:
    return {*layout(Job.from_parameters(open_parameters(file))), *NAMING}


def _parents(keys: set[str]) -> set[str]:
    return {key.rsplit("/", depth)[0] for key in keys for depth in range(1, key.count("/") + 1)}


def _added(group: Any, ours: set[str], groups: set[str], prefix: str = "") -> Iterator[str]:
    for name in group:
        if (key := prefix + name) in groups:
            yield from _added(group[name], ours, groups, f"{key}/")
        elif key not in ours:
            yield key


def check_room(path: Path, job: Job) -> None:
    """Refuse a job that would write where the user has put something."""
    with reading_hdf5(path) as file:
        ours, wanted = _ours(file), set(layout(job))
        for key in _added(file, ours, _parents(ours | wanted)):
            if key in wanted:
                raise InputError(f"the job now writes {key}, which was added to the file by others: rename that")


def refuse_additions(path: Path, ours: set[str]) -> None:
    """Before a file is replaced by other results, to which its additions would not belong."""
    with reading_hdf5(path) as file:
        if added := next(_added(file, ours, _parents(ours)), None):
            raise InputError(f"{added} was added to this file, and would be lost: delete the file, or choose another")


def with_additions(content: bytes, path: Path, renamed: Mapping[str, str] = {}) -> bytes:
    """`content`, with the attributes, datasets, groups and links that were added to the results in `path`.

    A dataset in one of our groups that has a row for each configuration keeps its rows with their configurations.
    """
    import h5py

    memory = BytesIO(content)
    with reading_hdf5(path) as old, h5py.File(memory, "r+") as new:
        ours, places = _ours(old), {os.fsdecode(name): row for row, name in enumerate(new["configurations/file"][()])}
        rows = [places[renamed.get(name, name)] for name in map(os.fsdecode, old["configurations/file"][()])]
        groups = _parents(ours | _ours(new))
        for key in _added(old, ours, groups):
            link, is_moved = old.get(key, getlink=True), rows != list(range(len(places)))
            if key in new:
                _merge_rows(old[key], new, key, rows)
            elif not isinstance(link, h5py.HardLink):
                new[key] = link
            elif is_moved and "/" in key and (getattr(old[key], "shape", None) or ())[:1] == (len(rows),):
                values = old[key][()]
                moved = _blank(old[key], (len(places), *values.shape[1:]))
                moved[rows] = values
                _copy_attributes(old[key], new.create_dataset(key, data=moved, dtype=old[key].dtype))
            else:
                old.copy(key, new, key)
        for key in ("/", *groups, *ours):
            if key in old and key in new:
                _copy_attributes(old[key], new[key])
    return memory.getvalue()


def _merge_rows(dataset: Any, new: Any, key: str, rows: list[int]) -> None:
    """Where several files are merged, and an earlier one has added the same name."""
    shape = getattr(dataset, "shape", None) or ()
    if "/" in key and shape[:1] == (len(rows),) and getattr(new[key], "shape", ()) == (len(new[NAMING[0]]), *shape[1:]):
        values = new[key][()]
        if values.dtype == object:
            is_hole = np.frompyfunc(len, 1, 1)(values[rows]) == 0
        else:
            is_hole = (values[rows] != values[rows]) | (values[rows] == _blank(new[key], values[rows].shape))
        values[rows] = np.where(is_hole, dataset[()], values[rows])
        new[key][...] = values


def _blank(dataset: Any, shape: tuple[int, ...]) -> np.ndarray:
    import h5py

    if (entry := h5py.check_vlen_dtype(dataset.dtype)) not in (None, str, bytes):
        rows = np.empty(shape, dataset.dtype)
        rows.fill(np.empty(0, entry))
        return rows
    is_text = h5py.check_string_dtype(dataset.dtype)
    return np.full(shape, b"", dataset.dtype) if is_text else np.asarray(blank(np.empty(0, dataset.dtype.base), shape))


def _copy_attributes(source: Any, target: Any) -> None:
    for name in source.attrs.keys() - target.attrs.keys():
        target.attrs.create(name, source.attrs[name], dtype=source.attrs.get_id(name).dtype.base)
