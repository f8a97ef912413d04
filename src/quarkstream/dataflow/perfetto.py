"""Writes timelines in the Trace Event format, which ui.perfetto.dev opens."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from heapq import heappop, heappush
from itertools import accumulate
from typing import Any

from quarkstream.dataflow.events import Timeline
from quarkstream.dataflow.faults import SourceLine
from quarkstream.dataflow.table import NONE, Columns, Kind
from quarkstream.files import atomic_path


def write_parts(path: str | os.PathLike[str], parts: Mapping[str, float]) -> None:
    """A prediction that has no instructions: the seconds of each part, laid end to end."""
    events = [
        {"name": name, "ph": "X", "pid": 0, "tid": 0, "ts": 1e6 * start, "dur": 1e6 * seconds}
        for (name, seconds), start in zip(parts.items(), accumulate(parts.values(), initial=0.0))
    ]
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps({"traceEvents": events}))


def write_trace(path: str | os.PathLike[str], machine: str, columns: Columns, timeline: Timeline) -> None:
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        about = {"machine": machine, "simulated": True}
        file.write(f'{{"displayTimeUnit": "ns", "otherData": {json.dumps(about)}, "traceEvents": [')
        for number, event in enumerate(_events(columns, timeline)):
            file.write((",\n" if number else "\n") + json.dumps(event))
        file.write("\n]}\n")


def _events(columns: Columns, timeline: Timeline) -> Iterator[dict[str, Any]]:
    """A process for each core. Slices of a track may not overlap, so an engine has one for each request in flight."""
    table, chip = columns.table, columns.table.chip
    nanoseconds, processors = 1e9 / chip.hertz, chip.core_count + chip.host_count
    tracks: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)  # heaps of (free from, track)
    line_at = cache(lambda code, offset: str(SourceLine.at(code, offset)))
    last_track, processes = table.chips * processors, (columns.node * processors + columns.core + 1).tolist()
    for process in sorted(set(processes)):
        name = table.processor(*divmod(process - 1, processors))
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
    for index in timeline.order.tolist():
        row, process = columns.rows[index], processes[index]
        if (kind := Kind(int(row["kind"]))) in (Kind.SYNC, Kind.SEND, Kind.RECEIVE):
            continue
        start, finish = round(timeline.start[index] * nanoseconds), round(timeline.finish[index] * nanoseconds)
        free, name = tracks[process, kind], kind.name.lower()
        if free and free[0][0] <= start:
            track = heappop(free)[1]
        else:
            track = last_track = last_track + 1
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": {"name": name}}
        heappush(free, (finish, track))
        details: dict[str, Any] = {"line": line_at(table.codes[index], int(row["offset"]))}
        if message := table.messages.get(index):
            details |= {"bytes": message.size, "to": f"chip {message.destination}"}
        elif row["source"] == NONE:
            details["flops"] = float(row["flops"])
        else:
            source, target = table.regions[row["source"]], table.regions[row["target"]]
            details |= {"bytes": source.nbytes, "from": repr(source), "to": repr(target)}
        times = {"ts": start / 1e3, "dur": (finish - start) / 1e3}
        yield {"ph": "X", "name": table.name(index, kind), "pid": process, "tid": track, **times, "args": details}
