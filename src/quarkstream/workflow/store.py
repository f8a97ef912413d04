"""Keeps results safe from `kill -9` and a full disk.

Each configuration is first written, atomically, to a file of its own in OUTPUT.parts. From time to time the parts are
merged into a new OUTPUT, and only then deleted. So at every moment a finished configuration is in one or the other.
"""

import math
import os
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from quarkstream.arguments import check_target
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path, locked
from quarkstream.workflow.additions import check_room, with_additions
from quarkstream.workflow.growth import conflicts
from quarkstream.workflow.job import Job
from quarkstream.workflow.record import Record
from quarkstream.workflow.results import FORMAT, Results, read_results

_MERGING_SHARE = 0.02  # of the time. A merge rewrites everything, so merges get rarer as the file grows.


class Store:
    """Any process may `add`. One of them is the owner, and uses the rest."""

    def __init__(self, output: Path, job: Job, folder: Path) -> None:
        self.output = Path(os.path.realpath(output)) if output.is_symlink() else output
        self.parts = self.output.with_name(self.output.name + ".parts")
        self.job, self.results, self._folder = job, Results({}), folder
        self._merging = threading.Lock()
        self._next_merge = float("inf")  # finite only in the owner
        self._added: dict[Path, Results] = {}  # the owner's parts, which it need not read back
        self._untouched: tuple[int, int] | None = None  # the output's size and time, if it holds nothing of the user's

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Keep other runs out, and take in what earlier ones left."""
        with naming(self.output):
            self.output.parent.mkdir(parents=True, exist_ok=True)
            check_target(self.output, FORMAT)
            self.parts.mkdir(exist_ok=True)
        with locked(self.parts / "lock", f"{self.output}: another run is writing this file"):
            try:
                for leftover in (*self.parts.glob(".*.partial"), *self.parts.glob("merged")):
                    leftover.unlink()
                if self.output.exists():
                    self._take(self._read(self.output))
                    check_room(self.output, Job.from_parameters(self.results.parameters))
                self.merge()
                try:
                    yield
                finally:
                    self.merge()
            finally:
                with suppress(OSError):  # the folder stays if it still has parts
                    (self.parts / "lock").unlink()
                    self.parts.rmdir()

    def _placed(self, record: Record) -> Job:
        return self.job.placed(record["configurations/dims"], record["configurations/boundary"])

    def _read(self, path: Path) -> Results:
        found = read_results(path, self._folder)
        job = self._placed(next(iter(found.records.values())))
        if changes := conflicts(found.parameters, job.parameters):
            holder, changed = self.output if path == self.output else self.parts, "; ".join(changes[:3])
            raise InputError(
                f"{holder} holds results for other parameters ({changed}): "
                "a job can only be added to, so undo that or choose another output"
            )
        return found.grown(job)

    def _take(self, found: Results) -> None:
        self.results = Results(found.parameters, self.results.records | found.records)

    def add(self, name: str, record: Record) -> None:
        """All results of a configuration, which replace any that it had."""
        part, results = self.parts / f"{uuid.uuid4().hex}.h5", Results(self._placed(record).parameters, {name: record})
        if math.isfinite(self._next_merge):
            self._added[part] = results
        self._write(part, results.encode())
        if time.monotonic() >= self._next_merge:
            self.merge()

    def rename(self, names: Mapping[str, str]) -> None:
        """Of configurations whose files have moved."""
        if names:
            self.results.records = {names.get(name, name): record for name, record in self.results.records.items()}
            self._replace_output(None, names)

    def merge(self) -> None:
        with self._merging:
            start, parts = time.monotonic(), list(self.parts.glob("*.h5"))
            for part in parts:
                self._take(self._added.pop(part) if part in self._added else self._read(part))
            if len(parts) == len(self.results.records) == 1 and not self.output.exists():
                self._replace_output(parts.pop())  # it already holds everything
            elif parts:
                self._replace_output(None)
            for part in parts:
                part.unlink()
            self._next_merge = start + (time.monotonic() - start) / _MERGING_SHARE

    def _replace_output(self, merged: Path | None, renamed: Mapping[str, str] = {}) -> None:
        """By way of the parts' folder, so that a killed run leaves nothing beside the output."""
        is_ours = not self.output.exists() or self._untouched == self._identity()
        if merged is None:
            content = self.results.encode()
            merged = self.parts / "merged"
            self._write(merged, content if is_ours else with_additions(content, self.output, renamed))
        merged.replace(self.output)
        _flush_folder(self.output.parent)
        self._untouched = self._identity() if is_ours else None

    def _identity(self) -> tuple[int, int]:
        status = self.output.stat()
        return status.st_size, status.st_mtime_ns

    def _write(self, path: Path, content: bytes) -> None:
        with naming(self.output), atomic_path(path) as temporary:
            temporary.write_bytes(content)


def _flush_folder(folder: Path) -> None:
    """Make a rename last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # not every file system can
        os.fsync(descriptor)
    os.close(descriptor)
