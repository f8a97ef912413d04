"""The Markdown tables of docs/timings.md, from what `quarkstream bench --json` printed."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError

Row = dict[str, Any]
_MATTERS, _ENOUGH = 0.05, 0.5  # of a job's time, and of the roofline
_FIRST_CALLS = ("cold_seconds", "first_seconds")


def show_seconds(seconds: float, digits: int = 3) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= s), ("µs", 1e-6))
    return f"{float(f'{seconds / scale:.{digits}g}'):g} {unit}"


def markdown(files: Sequence[Path]) -> str:
    """For each device, a table of calls and one of the parts of jobs, with a column for each lattice."""
    devices: dict[str, list[Row]] = defaultdict(list)
    for file in files:
        try:
            report = json.loads(file.read_bytes())
            devices[report["device"]].append(report | {"volume": prod(report["dims"])})
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is not the output of quarkstream bench --json") from None
    return "\n".join(line for item in devices.items() for line in _section(*item))


def _section(device: str, reports: list[Row]) -> Iterator[str]:
    reports.sort(key=lambda report: report["volume"])
    lattices, peaks = [show_dims(report["dims"]) for report in reports], reports[-1]["roofline"]
    named = [{row["name"]: row for row in report["cases"]} for report in reports]
    calls, parts = [], defaultdict(list)
    for name in dict.fromkeys(name for rows in named for name in rows):
        rows = [rows.get(name, {}) for rows in named]
        shares = [row["details"]["of the job"] for row in rows if "of the job" in row.get("details", ())]
        if not shares:
            cold, first = (next((row[key] for row in rows if row.get(key)), 0) for key in _FIRST_CALLS)
            calls.append([name, *(show_seconds(time, 2) if time else "" for time in (cold, first)), *map(_call, rows)])
        elif max(shares) >= 0.01:
            parts[name.split(": ")[0]].append([name, *map(_part, rows)])
    yield f"## {device}\n\nIt copies {peaks['GB/s']:,.0f} GB/s, and does {peaks['Gflop/s']:,.0f} Gflop/s in FP32.\n"
    yield from _table(["Part of a job", *lattices], [row for job in parts.values() for row in job])
    yield from _table(["Call", "Cold", "First", *lattices], calls)


def _call(row: Row) -> str:
    if not row.get("seconds"):
        return str(row.get("note", ""))
    share = f", {row['roofline_share']:.0%}" if row["roofline_share"] else ""
    return "over " * bool(row["note"]) + show_seconds(row["seconds"]) + share


def _part(row: Row) -> str:
    if not row:
        return ""
    share, speed = row["details"]["of the job"], row["roofline_share"]
    text = f"{share:.0%}" + (f" at {speed:.0%}" if speed else "")
    return f"**{text}**" if share > _MATTERS and (speed or 0) < _ENOUGH else text


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield from (f"| {' | '.join(row)} |" for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows))
        yield ""
