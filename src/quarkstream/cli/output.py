"""What commands print: results on standard output, progress on standard error."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, NoReturn

from quarkstream import progress
from quarkstream.errors import DeviceError
from quarkstream.launcher import launched_rank, launched_ranks


@contextmanager
def root_only() -> Iterator[None]:
    """Under MPI, only the first rank prints in this block."""
    if launched_rank() == 0:
        yield
        return
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield


def fail(message: str) -> NoReturn:
    """Print `message` once, however many ranks have it, and end all of them with status 1."""
    if launched_ranks() > 1:
        from quarkstream.lattice.ranks import job

        with suppress(DeviceError):  # MPI itself is what failed
            job().fail(message)
    print(message, file=sys.stderr)
    sys.exit(1)


def _plain(value: Any) -> Any:
    """Arrays become lists, and NaN, which JSON lacks, becomes null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_plain(result), default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, overflow="fold") for name in header)  # a narrow terminal must not cut names short
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show a bar for each task that reports progress, if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    tasks: dict[str, TaskID] = {}
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:

        def show(task: str, fraction: float) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=1)
            bars.update(tasks[task], completed=fraction)
            if fraction >= 1:
                bars.remove_task(tasks.pop(task))

        with progress.listening(show):
            yield
