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
from quarkstream.workflow.measurement import measure_configuration, require_memory
from quarkstream.workflow.store import Store


class Task(NamedTuple):
    name: str
    stamp: tuple[int, int]  # the file's size and time of change
    checksum: str | None  # if it has results already, and only needs to be recognised


class Outcome(NamedTuple):
    name: str
    status: str  # "measured", "skipped" or "failed"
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
        if task.checksum == loaded.checksum:
            return Outcome(task.name, "skipped")
        if task.checksum:
            changed = f"its checksum was {task.checksum} when it was measured, and is now {loaded.checksum}"
            return Outcome(task.name, "failed", f"{changed}: the output keeps the old results, so choose another")
        try:
            with naming(self.folder / task.name):
                require_memory(self.job, loaded.U.lattice)
                record = measure_configuration(self.job, loaded)
        except ConvergenceError as error:
            return Outcome(task.name, "failed", describe(error, self.folder / task.name))
        seconds = time.perf_counter() - started
        if world().is_root:
            self.store.add(task.name, record | {"configurations/stamp": task.stamp, "configurations/seconds": seconds})
        solves = f", {record.get('configurations/iterations')} iterations" * bool(self.job.quarks)
        return Outcome(task.name, "measured", f"plaquette {loaded.plaquette:.6f}{solves}, {seconds:.1f} s")
