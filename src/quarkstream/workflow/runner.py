"""Runs a job file: finds what is left to do, and shares it out."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from quarkstream import progress
from quarkstream.devices import Device, get_device
from quarkstream.errors import DeviceError, InputError, naming
from quarkstream.lattice.ranks import alone, world
from quarkstream.lattice.transport import share_cards
from quarkstream.workflow import ensemble
from quarkstream.workflow.job import Job
from quarkstream.workflow.job_file import read_job
from quarkstream.workflow.plan import plan
from quarkstream.workflow.store import Store
from quarkstream.workflow.worker import Outcome, Task, Worker


@dataclass(frozen=True)
class JobReport:
    """The configurations that this run measured, that had results already, and that failed, with the cause."""

    output: Path
    measured: list[str]
    skipped: list[str]
    failed: dict[str, str]
    incomplete: list[str]  # those whose files are gone, and so lack what was added to the job since


def run_job(
    path: str | os.PathLike[str], device: str | None = None, listener: Callable[[Outcome], None] | None = None
) -> JobReport:
    """Do what is left of a job file. A bad configuration does not raise: it is in the report's `failed`.

    `device` overrides the file's. `listener` hears of each configuration as it ends, and on the first rank of the
    other ranks' at the end.
    """
    path, ranks = Path(path), world()
    job = read_job(path)
    with naming(path):
        devices = _devices(job, [device] if device else job.device)
    share_cards(ranks, devices[0])
    output = path.parent / ensemble.normal_path(job.output or f"{path.stem}.h5")
    kept = (
        path.parent / ensemble.normal_path(job.propagators)
        if job.propagators
        else f"{output.with_suffix('')}-propagators"
    )
    job = replace(job, propagators=str(kept))
    store = Store(output, job, path.parent)
    whole = job.parallel != "lattice"
    outcomes: list[Outcome] = []

    def tell(outcome: Outcome) -> None:
        if whole or ranks.is_root:
            outcomes.append(outcome)
            if listener:
                listener(outcome)

    with store.owned() if ranks.is_root else nullcontext():
        with naming(path):
            tasks, boundary = ranks.broadcast(plan(job, path, store, tell) if ranks.is_root else ([], None))
        tasks = tasks[ranks.rank :: ranks.size] if whole else tasks
        settled = len(outcomes)

        def show_progress() -> None:
            progress.report("configurations", (len(outcomes) - settled) / max(len(tasks), 1))

        def finished(outcome: Outcome) -> None:
            tell(outcome)
            show_progress()

        show_progress()
        workers = [Worker(job, path.parent, chosen, store, finished, boundary) for chosen in devices]
        if len(workers) > 1:
            _on_threads(workers, tasks, show_progress)
        else:
            with alone() if whole else nullcontext():
                workers[0].run(iter(tasks))
        everyones = [outcome for part in ranks.gather(outcomes) for outcome in part]
    ranks.barrier()
    if listener and ranks.is_root:
        for outcome in everyones[len(outcomes) :]:
            listener(outcome)
    everyones.sort(key=lambda outcome: ensemble.natural_order(outcome.name))
    measured, skipped, failed, incomplete = (
        {name: detail for name, status, detail in everyones if status == wanted}
        for wanted in ("measured", "skipped", "failed", "incomplete")
    )
    return JobReport(store.output, list(measured), list(skipped), failed, list(incomplete))


def _devices(job: Job, names: Sequence[str]) -> list[Device]:
    if job.parallel != "gpus":
        if len(names) > 1:
            raise InputError('a list of devices needs parallel = "gpus"')
    elif world().size > 1:
        raise InputError('parallel = "gpus" is for one process: under MPI, use "ranks"')
    elif list(names) in (["auto"], ["cuda"]):
        cards = [get_device("cuda:0")]
        with suppress(DeviceError):
            for index in count(1):
                cards.append(get_device(f"cuda:{index}"))
        return cards
    return [get_device(name) for name in names]


def _on_threads(workers: Sequence[Worker], tasks: Sequence[Task], show_progress: Callable[[], None]) -> None:
    """Each worker takes the next configuration when it is free. An error or Ctrl-C stops them all."""
    queue, stop = iter(tasks), threading.Event()

    def check(task: str, fraction: float) -> None:
        if stop.is_set():
            raise CancelledError

    def work(worker: Worker) -> None:
        with progress.listening(check), suppress(CancelledError):
            worker.run(queue)

    with ThreadPoolExecutor(len(workers), "quarkstream-worker") as pool:
        running = {pool.submit(work, worker) for worker in workers}
        try:
            while running:
                finished, running = wait(running, 0.2, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                show_progress()
        finally:
            stop.set()
