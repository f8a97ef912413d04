"""What workloads print, and the files that they write."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quarkstream.cli.output import print_json, print_table

if TYPE_CHECKING:
    from quarkstream.dataflow import Machine, Run


def headline(machine: Machine, workload: str, chips: int, seconds: float, bound: str) -> dict[str, Any]:
    """What every prediction starts with. A roofline machine has no clock, so no cycles."""
    from quarkstream.room.sustained import running_cost

    cycles = machine.parts and seconds * machine.parts.hertz
    result = {"machine": machine.name, "simulated": True, "workload": workload, "chips": chips, "seconds": seconds}
    return result | {"cycles": cycles, "bound": bound, "cost": running_cost(machine, chips, seconds)}


def _rows(result: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in result.items():
        name = prefix + key.replace("_", " ")
        if key == "use":
            yield from ((f"use of {part}", f"{share:.1%}") for part, share in value.items())
        elif isinstance(value, dict):
            yield from _rows(value, f"{name}: ")
        elif isinstance(value, bool):
            yield name, "yes" if value else "no"
        elif value is not None and key != "bottleneck":
            yield name, format(value, ".6g" if isinstance(value, float) else "," if isinstance(value, int) else "")


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(result)
    print_table(("quantity", "value"), _rows(result))
    if "bottleneck" in result:
        print(result["bottleneck"])


def report_run(run: Run, figures: dict[str, Any], as_json: bool, trace: Path | None, plot: Path | None) -> None:
    """Print the run's summary, with `figures` added to it or replacing its own, and write the files asked for."""
    from quarkstream.dataflow.plots import plot_roofline

    result = run.summary() | figures
    if plot:
        seconds = result["seconds"] if result["flops"] else run.seconds
        point = (result["flops"], result["bytes"] if result["flops"] else run.bytes, seconds)
        plot_roofline(run.machine, {result.get("workload", "program"): point}, plot)
    if trace:
        run.write_trace(trace)
    print_figures(result, as_json)
