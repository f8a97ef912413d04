"""Keeps results safe from `kill -9` and a full disk.

Each configuration is first written, atomically, to a file of its own in OUTPUT.parts. From time to time the parts are
merged into a new OUTPUT, and only then deleted. So at every moment a finished configuration is in one or the other.
"""

import math
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from quarkstream.arguments import check_target
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path, locked
from quarkstream.workflow.results import Record, Results, differences, read_results

_MERGING_SHARE = 0.02  # of the time. A merge rewrites everything, so merges get rarer as the file grows.


class Store:
    """Any process may `add`. One of them is the owner, and uses the rest."""

    def __init__(self, output: Path, parameters: dict[str, Any]) -> None:
        self.output = Path(os.path.realpath(output)) if output.is_symlink() else output
        self.parts = self.output.with_name(self.output.name + ".parts")
        self.results = Results(parameters)
        self._merging = threading.Lock()
        self._next_merge = float("inf")  # finite only in the owner
        self._added: dict[Path, dict[str, Record]] = {}  # the owner's parts, which it need not read back

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Keep other runs out, and take in what earlier ones left."""
        with naming(self.output):
            self.output.parent.mkdir(parents=True, exist_ok=True)
            check_target(self.output)
            self.parts.mkdir(exist_ok=True)
        with locked(self.parts / "lock", f"{self.output}: another run is writing this file"):
            try:
                for leftover in (*self.parts.glob(".*.partial"), *self.parts.glob("merged")):
                    leftover.unlink()
                if self.output.exists():
                    self._take(self.output)
                self.merge()
                try:
                    yield
                finally:
                    self.merge()
            finally:
                with suppress(OSError):  # the folder stays if it still has parts
                    (self.parts / "lock").unlink()
                    self.parts.rmdir()

    def _take(self, path: Path) -> None:
        found = read_results(path)
        if changes := differences(found.parameters, self.results.parameters):
            holder, changed = self.output if path == self.output else self.parts, "; ".join(changes[:3])
            raise InputError(f"{holder} holds results for other parameters ({changed}): choose another output")
        self.results.records |= found.records

    def add(self, name: str, record: Record) -> None:
        part = self.parts / f"{uuid.uuid4().hex}.h5"
        if math.isfinite(self._next_merge):
            self._added[part] = {name: record}
        self._write(part, Results(self.results.parameters, {name: record}))
        if time.monotonic() >= self._next_merge:
            self.merge()

    def merge(self) -> None:
        with self._merging:
            start, parts = time.monotonic(), list(self.parts.glob("*.h5"))
            for part in parts:
                if part in self._added:
                    self.results.records |= self._added.pop(part)
                else:
                    self._take(part)
            if parts:
                if len(parts) == len(self.results.records) == 1:
                    merged = parts.pop()  # it already holds everything
                else:  # by way of the parts' folder, so that a killed run leaves nothing beside the output
                    self._write(merged := self.parts / "merged", self.results)
                merged.replace(self.output)
                _flush_folder(self.output.parent)
            for part in parts:
                part.unlink()
            self._next_merge = start + (time.monotonic() - start) / _MERGING_SHARE

    def _write(self, path: Path, results: Results) -> None:
        with naming(self.output), atomic_path(path) as temporary:
            temporary.write_bytes(results.encode())


def _flush_folder(folder: Path) -> None:
    """Make a rename last through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # not every file system can
        os.fsync(descriptor)
    os.close(descriptor)
