"""Takes configurations through a job on one device, reading the next while it measures one."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from quarkstream.devices import Device
from quarkstream.errors import ConvergenceError, InputError, naming
from quarkstream.io.load import Configuration, GaugeReader
from quarkstream.lattice.ranks import world
from quarkstream.workflow.job import Job
from quarkstream.workflow.measurement import check, describe_field, measure_configuration, require_memory
from quarkstream.workflow.record import Record
from quarkstream.workflow.store import Store


class Task(NamedTuple):
    name: str
    stamp: tuple[int, int]  # the file's size and time of change
    known: Record  # its results so far
    is_done: bool = False  # then the file has been touched, and only needs to be recognised


class Outcome(NamedTuple):
    name: str
    status: str  # "measured", "skipped", "incomplete" or "failed"
    detail: str = ""


def describe(error: Exception, path: Path) -> str:
    """The cause of an error about `path`, without the path."""
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error).removeprefix(f"{path}: ")


@dataclass
class Worker:
    job: Job
    folder: Path
    device: Device
    store: Store
    tell: Callable[[Outcome], None]
    boundary: str | None  # the ensemble's, once it is known

    def run(self, tasks: Iterator[Task]) -> None:
        with ThreadPoolExecutor(1, "quarkstream-fetch") as disk:
            upcoming = self._start(tasks, disk)
            while upcoming:
                task, reader, fetching = upcoming
                started = time.perf_counter()
                loaded = self._finish(task, reader, fetching)
                upcoming = self._start(tasks, disk)
                if loaded:
                    self.tell(self._measure(task, loaded, started))
                del loaded

    def _start(self, tasks: Iterator[Task], disk: ThreadPoolExecutor) -> tuple[Task, GaugeReader, Future[None]] | None:
        for task in tasks:
            try:
                reader = GaugeReader(self.folder / task.name, self.device, self.job.dims)
            except (InputError, OSError) as error:
                self._fail(task, error)
            else:
                return task, reader, disk.submit(reader.fetch)
        return None

    def _finish(self, task: Task, reader: GaugeReader, fetching: Future[None]) -> Configuration | None:
        try:
            # One rank's trouble with the disk must make all of them pass over the file.
            for error in filter(None, world().gather(fetching.exception())):
                raise error
            return reader.load()
        except (InputError, OSError) as error:
            self._fail(task, error)
            return None

    def _fail(self, task: Task, error: Exception) -> None:
        self.tell(Outcome(task.name, "failed", describe(error, self.folder / task.name)))

    def _measure(self, task: Task, loaded: Configuration, started: float) -> Outcome:
        if (checksum := task.known.get("configurations/checksum", loaded.checksum)) != loaded.checksum:
            changed = f"its checksum was {checksum} when it was measured, and is now {loaded.checksum}"
            return Outcome(task.name, "failed", f"{changed}: the output keeps the old results, so choose another")
        if task.is_done:
            return Outcome(task.name, "skipped")
        record = task.known | describe_field(loaded)
        boundary = record["configurations/boundary"]
        self.boundary = self.boundary or boundary
        if boundary != self.boundary:
            return Outcome(
                task.name, "failed", f"its time is {boundary}, but the results so far are for {self.boundary} time"
            )
        job = self.job.placed(loaded.header.dims, boundary)
        try:
            with naming(self.folder / task.name):
                check(job, loaded.header.dims, boundary == "open")
                require_memory(job, loaded.U.lattice)
                record = measure_configuration(job, loaded, record)
        except ConvergenceError as error:
            return Outcome(task.name, "failed", describe(error, self.folder / task.name))
        seconds = time.perf_counter() - started
        if world().is_root:
            spent = seconds + task.known.get("configurations/seconds", 0)
            self.store.add(task.name, record | {"configurations/stamp": task.stamp, "configurations/seconds": spent})
        solves = f", {record.get('configurations/iterations')} iterations" * ("configurations/iterations" in record)
        return Outcome(
            task.name, "measured", f"plaquette {record['configurations/plaquette']:.6f}{solves}, {seconds:.1f} s"
        )
