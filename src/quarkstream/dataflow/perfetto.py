"""Writes timelines in the Trace Event format, which ui.perfetto.dev opens."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from heapq import heappop, heappush
from itertools import accumulate
from typing import Any

from quarkstream.dataflow.faults import SourceLine
from quarkstream.dataflow.run import Run
from quarkstream.dataflow.table import NONE, Kind
from quarkstream.files import atomic_path


def write_parts(path: str | os.PathLike[str], parts: Mapping[str, float]) -> None:
    """A prediction that has no instructions: the seconds of each part, laid end to end."""
    events = [
        {"name": name, "ph": "X", "pid": 0, "tid": 0, "ts": 1e6 * start, "dur": 1e6 * seconds}
        for (name, seconds), start in zip(parts.items(), accumulate(parts.values(), initial=0.0))
    ]
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps({"traceEvents": events}))


def write_trace(run: Run, path: str | os.PathLike[str]) -> None:
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        about = {"machine": run.machine.name, "simulated": True}
        file.write(f'{{"displayTimeUnit": "ns", "otherData": {json.dumps(about)}, "traceEvents": [')
        for number, event in enumerate(_events(run)):
            file.write((",\n" if number else "\n") + json.dumps(event))
        file.write("\n]}\n")


def _events(run: Run) -> Iterator[dict[str, Any]]:
    """A process for each core. Slices of a track may not overlap, so an engine has one for each request in flight."""
    table, nanoseconds = run.columns.table, 1e9 / run.machine.chip.hertz
    tracks: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)  # heaps of (free from, track)
    line_at = cache(lambda code, offset: str(SourceLine.at(code, offset)))
    track_count = 0
    for core in sorted(set(run.columns.core.tolist())):
        yield {"ph": "M", "name": "process_name", "pid": core + 1, "args": {"name": f"core {core}"}}
    for index in run.order:
        row = run.columns.rows[index]
        kind, core = Kind(int(row["kind"])), int(row["core"])
        if kind == Kind.SYNC:
            continue
        start, finish = round(run.start[index] * nanoseconds), round(run.finish[index] * nanoseconds)
        free, name = tracks[core, kind], kind.name.lower()
        if free and free[0][0] <= start:
            track = heappop(free)[1]
        else:
            track_count += 1
            track = run.machine.chip.core_count + track_count
            yield {"ph": "M", "name": "thread_name", "pid": core + 1, "tid": track, "args": {"name": name}}
        heappush(free, (finish, track))
        details: dict[str, Any] = {"line": line_at(table.codes[index], int(row["offset"]))}
        if row["source"] == NONE:
            details["flops"] = float(row["flops"])
        else:
            source, target = table.regions[row["source"]], table.regions[row["target"]]
            details |= {"bytes": source.nbytes, "from": repr(source), "to": repr(target)}
        times = {"ts": start / 1e3, "dur": (finish - start) / 1e3}
        yield {"ph": "X", "name": name, "pid": core + 1, "tid": track, **times, "args": details}
