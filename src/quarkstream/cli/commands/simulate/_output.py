"""What workloads print, and the files that they write."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quarkstream.cli.output import print_table

if TYPE_CHECKING:
    from quarkstream.dataflow import Machine, Run

Figures = dict[str, Any]


def headline(machine: Machine, workload: str, chips: int, seconds: float, bound: str) -> Figures:
    """What every prediction starts with. A roofline machine has no clock, so no cycles."""
    from quarkstream.room.cost.money import running_cost

    cycles = machine.parts and seconds * machine.parts.hertz
    result = {"machine": machine.name, "simulated": True, "workload": workload, "chips": chips, "seconds": seconds}
    return result | {"cycles": cycles, "bound": bound, "cost": running_cost(machine, chips, seconds)}


def _number(value: Any) -> str:
    return format(value, ".6g" if isinstance(value, float) else "," if isinstance(value, int) else "")


def between(ends: list[float] | None) -> str:
    return " to ".join(f"{end:,.0f}" if 1e3 <= end < 1e9 else f"{end:.3g}" for end in ends or ())


def _rows(result: Figures, ranges: Figures, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for key, value in result.items():
        name = prefix + key.replace("_", " ")
        if key == "use":
            yield from ((f"use of {part}", f"{share:.1%}", "") for part, share in value.items())
        elif key in ("bottleneck", "range") or value is None:
            continue
        elif isinstance(value, dict):
            yield from _rows(value, ranges.get(key, {}), f"{name}: ")
        elif isinstance(value, list):
            yield from ((name, str(item), "") for item in value)
        elif isinstance(value, bool):
            yield name, "yes" if value else "no", ""
        else:
            yield name, _number(value), between(ranges.get(key))


def print_figures(result: Figures) -> None:
    print_table(("quantity", "value", "range"), _rows(result, result.get("range", {})))
    if "bottleneck" in result:
        print(result["bottleneck"])


def print_sweep(result: Figures) -> None:
    """The time, its range, and the other figures that the sweep changes."""
    points = result["sweep"]
    plain = [key for key, value in points[0].items() if isinstance(value, int | float | str)]
    varying = [key for key in plain if len({point.get(key) for point in points}) > 1]
    keys = [key for key in varying if key not in ("value", "seconds", "cycles", "bound", "bottleneck")][:5]

    def row(point: Figures) -> list[str]:
        time = f"{point['seconds']:.4g}", between(point.get("range", {}).get("seconds")), point["bound"]
        cost = point.get("cost", {})
        spent = (f"{cost[key]:.4g}" if cost.get(key) else "" for key in ("joules", "price"))
        return [str(point["value"]), *time, *spent, *(_number(point.get(key, "")) for key in keys)]

    print(f"{points[0].get('workload', '')} on {result['machine']}, simulated")
    header = result["parameter"], "seconds", "range", "bound", "joules", "price"
    print_table([*header, *(key.replace("_", " ") for key in keys)], map(row, points))
    for value, reason in result["refused"].items():
        print(f"Left out {value}: {reason}.")


def report_run(run: Run, figures: Figures, trace: Path | None, plot: Path | None) -> Figures:
    """The run's summary, with `figures` added to it or replacing its own. It writes the files asked for."""
    from quarkstream.dataflow.plots import plot_roofline
    from quarkstream.room.cost.money import running_cost

    result = run.summary() | figures
    if plot:
        seconds = result["seconds"] if result["flops"] else run.seconds
        point = (result["flops"], result["bytes"] if result["flops"] else run.bytes, seconds)
        plot_roofline(run.machine, {result.get("workload", "program"): point}, plot)
    if trace:
        run.write_trace(trace)
    return result | {"cost": running_cost(run.machine, result.get("chips", 1), result["seconds"])}
