"""Joins the results of several jobs."""

import os
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.arguments import check_target, show_dims
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path
from quarkstream.lattice.ranks import world
from quarkstream.workflow.additions import with_additions
from quarkstream.workflow.growth import conflicts, union
from quarkstream.workflow.job import Job
from quarkstream.workflow.measurement import layout, summarise
from quarkstream.workflow.record import Record, Sheet
from quarkstream.workflow.results import FORMAT, Results, read_results

_SOLVER_SPREAD = 1e-3  # by which two measurements of one correlator may differ


def merge_results(paths: Sequence[str | os.PathLike[str]], output: str | os.PathLike[str]) -> dict[str, int]:
    """Write one file with the configurations and measurements of all. `output` is new, or one of `paths`.

    It gives the number of `configurations`, and of `incomplete` ones: those that lack something that others have.
    """
    if isinstance(paths, str | os.PathLike) or len(paths) < 2:
        raise InputError("merging takes two or more results files")
    ranks = world()
    return ranks.broadcast(_merge(list(map(Path, paths)), Path(output)) if ranks.is_root else {})


def _merge(files: list[Path], output: Path) -> dict[str, int]:
    parts = [read_results(file, file.parent) for file in files]
    with naming(output):
        check_target(output, FORMAT)
        if output.exists() and not any(map(output.samefile, files)):
            raise InputError("the file exists: list it among those to merge, or choose another name")
    for later, (file, part) in enumerate(zip(files, parts)):
        for other, earlier in zip(files[:later], parts):
            if changes := conflicts(earlier.parameters, part.parameters, may_lack=True) + _other_lattice(earlier, part):
                raise InputError(f"{other} and {file} do not belong together: {'; '.join(changes[:3])}")
    job = Job.from_parameters(reduce(union, (part.parameters for part in parts)))
    merged, renamings = Results(job.parameters), []
    for file, part in zip(files, parts):
        records = part.grown(job).records
        renamings.append(names := _names(records, merged.records, file))
        for name, record in records.items():
            known = merged.records.get(names[name], {})
            merged.records[names[name]] = record | {key: _filled(key, known[key], record.get(key)) for key in known}
    for record in merged.records.values():
        summarise(job, record)
    content = merged.encode()
    # Where additions clash, the first stays. That must be the output's own, since it is replaced.
    for file, names in sorted(
        zip(files, renamings), key=lambda pair: not (output.exists() and output.samefile(pair[0]))
    ):
        content = with_additions(content, file, names)
    with naming(output), atomic_path(output) as temporary:
        temporary.write_bytes(content)
    datasets = layout(job)
    incomplete = sum(not Sheet(datasets, record).is_complete() for record in merged.records.values())
    return {"configurations": len(merged.records), "incomplete": incomplete}


def _other_lattice(*parts: Results) -> list[str]:
    records = (next(iter(part.records.values())) for part in parts)
    first, second = (f"{show_dims(row['configurations/dims'])} ({row['configurations/boundary']})" for row in records)
    return [f"their lattices are {first} and {second}"] * (first != second)


def _is_same(first: Record, second: Record) -> bool:
    """A field shares its NERSC checksum, a plain sum, with its shifted copies. Their correlators tell them apart."""
    if first["configurations/checksum"] != second["configurations/checksum"]:
        return False
    shared = [key for key in first.keys() & second.keys() if key.startswith("positions/")]
    if first["configurations/format"] != "nersc" or not shared:
        return True
    one, other = (np.concatenate([np.ravel(record[key]) for key in shared]) for record in (first, second))
    size, gap = abs(one), abs(one - other)
    return bool(np.sum(gap > _SOLVER_SPREAD * size) <= np.sum(gap < _SOLVER_SPREAD * size))  # holes count for neither


def _names(records: Mapping[str, Record], known: Mapping[str, Record], file: Path) -> dict[str, str]:
    """A field keeps the name under which it is known. New fields under known names are another stream."""
    names = {name: name for name, record in records.items() if name in known and _is_same(record, known[name])}
    by_checksum = {record["configurations/checksum"]: name for name, record in known.items() if name not in names}
    for name, record in records.items():
        other = by_checksum.get(checksum := record["configurations/checksum"])
        if name not in names and other and _is_same(record, known[other]):
            names[name] = by_checksum.pop(checksum)
    new, prefix = [name for name in records if name not in names], ""
    while any(prefix + name in known for name in new):
        prefix += f"{file.with_suffix('').as_posix()}/"
    return names | {name: prefix + name for name in new}


def _filled(key: str, first: Any, second: Any) -> Any:
    """The first one's values, but for its holes."""
    if second is None or key.startswith("configurations/"):
        return first
    return np.where(np.isfinite(first), first, second) if first.dtype.kind in "fc" else np.maximum(first, second)
