"""Finds what is left of a job, and refuses what cannot be done, before any solve."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.io import checksums
from quarkstream.io.formats import read_headers
from quarkstream.io.load import GaugeReader
from quarkstream.lattice.ranks import alone
from quarkstream.workflow import ensemble
from quarkstream.workflow.job import Job
from quarkstream.workflow.measurement import check, layout, missing_files
from quarkstream.workflow.record import Record, Sheet
from quarkstream.workflow.store import Store
from quarkstream.workflow.worker import Outcome, Task, describe

Tell = Callable[[Outcome], None]


def plan(job: Job, path: Path, store: Store, tell: Tell) -> tuple[list[Task], str | None]:
    """The configurations that need loading, and the ensemble's boundary if it is known. The rest are told at once."""
    own = (path, store.output, store.parts, Path(job.propagators or store.parts))
    names = ensemble.find(job.configurations, path.parent, own, list(store.results.records))
    store.rename(_follow_files(job, path.parent, store, names))
    done, boundary = store.results.records, None
    if first := next(iter(done.values()), None):
        dims, boundary = tuple(first["configurations/dims"]), first["configurations/boundary"]
        if job.dims not in (None, dims):
            raise InputError(f"{store.output} has results on a lattice of {show_dims(dims)}: choose another output")
        job = job.placed(dims, boundary)
    waiting = _unfinished(job, path.parent, names, done, tell)
    if not waiting:
        return [], boundary
    # The ensemble's lattice is that of the results so far, or else of most files. A header may have two readings.
    usual = [dims] if done else Counter(tuple(readings) for _, readings in waiting).most_common(1)[0][0]
    largest = tuple(map(max, zip(*usual)))
    check(job, largest, boundary == "open")
    tasks = []
    for task, readings in waiting:
        if set(readings) & set(usual):
            tasks.append(task)
        else:
            cause = f"its lattice is {show_dims(readings[0])}, but the ensemble's is {show_dims(usual[0])}"
            tell(Outcome(task.name, "failed", cause))
    job = job.placed(largest, boundary or "periodic")
    fresh = {
        "configurations/dims": usual[0],
        "configurations/boundary": "periodic",
        "configurations/checksum": "unread",
    }
    if kept_bytes := sum(missing_files(job, fresh).values()):
        _check_disk(job, kept_bytes, tasks)
        _check_checksums_differ(job, path.parent, names)
    return tasks, boundary


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _unfinished(
    job: Job, folder: Path, names: Sequence[str], done: Mapping[str, Record], tell: Tell
) -> list[tuple[Task, list[tuple[int, ...]]]]:
    """Each with the extents that its header may mean."""
    datasets, waiting, listed = layout(job), [], set(names)
    for name in [*names, *(name for name in done if name not in listed)]:
        file, record = folder / name, done.get(name, {})
        is_complete = bool(record) and Sheet(datasets, record).is_complete()
        try:
            if record and not (name in listed and file.exists()):
                if not is_complete:
                    tell(Outcome(name, "incomplete", "its file is gone, so it lacks what was added to the job"))
                elif name in listed:
                    tell(Outcome(name, "skipped"))
                continue
            task = Task(name, _stamp(file), record, is_complete and not missing_files(job, record))
            if task.is_done and tuple(record.get("configurations/stamp", ())) == task.stamp:
                tell(Outcome(name, "skipped"))
            else:
                waiting.append((task, [tuple(header.dims) for header in read_headers(file, job.dims)]))
        except (InputError, OSError) as error:
            tell(Outcome(name, "failed", describe(error, file)))
    return waiting


def _follow_files(job: Job, folder: Path, store: Store, names: Sequence[str]) -> dict[str, str]:
    """The new names of measured files that have moved. Results of deleted ones stay, if this is their ensemble."""
    done = store.results.records
    unlisted = set(ensemble.unmatched(done, job.configurations))
    lost = {name: record for name, record in done.items() if name in unlisted or not (folder / name).exists()}
    moved = {}
    for name in names:
        if lost and name not in done and (old := _former_name(folder / name, job, lost)):
            moved[old] = name
            del lost[old]
    strays = [name for name in lost if name in unlisted]
    if left_out := strays if len(strays) == len(done) else [name for name in strays if (folder / name).exists()]:
        raise InputError(
            f"{store.output} has results for {left_out[0]}, which this job lacks: list it, or choose another output"
        )
    return moved


def _former_name(file: Path, job: Job, lost: Mapping[str, Record]) -> str | None:
    """A file that states no checksum is read for one only if it has the name or the time stamp of a lost one."""
    with suppress(InputError, OSError):
        stamp, stated = _stamp(file), read_headers(file, job.dims)[0].checksum
        likely = [
            name
            for name, record in lost.items()
            if PurePath(name).name == file.name or tuple(record.get("configurations/stamp", ())) == stamp
        ]
        if stated or likely:
            with alone():
                checksum = checksums.show(stated) if stated else GaugeReader(file, "cpu", job.dims).load().checksum
            return next((name for name in [*likely, *lost] if lost[name]["configurations/checksum"] == checksum), None)
    return None


def _check_checksums_differ(job: Job, folder: Path, names: Sequence[str]) -> None:
    """Kept files go by the checksum. NERSC's is a plain sum, which a field shares with its shifted copies."""
    seen: dict[object, tuple[str, bytes]] = {}
    for name in names:
        try:
            header = read_headers(folder / name, job.dims, "nersc")[0]
            with (folder / name).open("rb") as file:
                first_link = os.pread(file.fileno(), 48, header.offset)
        except (InputError, OSError):
            continue
        other, its_link = seen.setdefault(header.checksum or name, (name, first_link))
        if its_link != first_link:
            raise InputError(
                f"{other} and {name} are different fields with one NERSC checksum, by which kept files are found: "
                "convert one of them to ILDG"
            )


def _check_disk(job: Job, each: int, tasks: Sequence[Task]) -> None:
    needed = sum(sum(missing_files(job, task.known).values()) if task.known else each for task in tasks)
    if needed:
        target = Path(job.propagators or "").absolute()
        nearest = next(folder for folder in (target, *target.parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"propagators: {nearest} is a file, not a folder")
        if needed > (free := shutil.disk_usage(nearest).free):
            raise InputError(
                f"what the job keeps needs {needed / 1e9:.3g} GB, but {nearest} has {free / 1e9:.3g} GB free"
            )
