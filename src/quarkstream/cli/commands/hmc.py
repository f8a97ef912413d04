"""quarkstream hmc"""

import sys
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, print_table, progress_bars


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN.toml", help="The run file.")],
    device: Annotated[str | None, typer.Option(help="Overrides the run file's device.")] = None,
    as_json: Json = False,
) -> None:
    """Make a dynamical ensemble by hybrid Monte Carlo, which tunes itself. A rerun continues the chain."""
    from quarkstream.workflow.hmc_run import run_hmc

    with progress_bars():
        report = run_hmc(run, device, lambda row: print(_line(row), file=sys.stderr))
    if as_json:
        return print_json(asdict(report))
    print(f"{len(report.accepted)} trajectories after {report.thermalisation} of thermalisation", end="")
    if report.accepted:
        print(f": plaquette {fmean(report.plaquette):.6f}, {fmean(report.accepted):.0%} accepted", end="")
    print(f"\n{len(report.files)} fields and the history are in {report.output}")


def show_histories(history: Path, plots: Path | None, as_json: bool) -> None:
    """What `analyse` does with a run's folder."""
    from quarkstream.workflow.hmc_history import analyse_hmc
    from quarkstream.workflow.statistics import show_value

    found = analyse_hmc(history, plot := (plots or history.parent) / "histories.png")
    if as_json:
        return print_json({"histories": {name: asdict(one) for name, one in found.items()}, "plots": [plot]})
    rows = (
        (name, show_value(one.mean, one.error), f"{one.tau_int:.1f}" if one.tau_int > 0 else "-", one.count)
        for name, one in found.items()
    )
    print_table(("quantity", "mean", "tau_int in trajectories", "samples"), rows)
    print(f"\nthe plot is {plot}")


def _line(row: dict[str, Any]) -> str:
    delta_h = "infinite" if row["delta_h"] is None else f"{row['delta_h']:+.4f}"
    words = [
        f"{'thermalising' if row['thermalising'] else 'trajectory'} {row['number']}: plaquette {row['plaquette']:.6f}",
        f"dH {delta_h} {'accepted' if row['accepted'] else 'rejected'}",
        f"{row['seconds']:.3g} s",
    ]
    if "energy" in row:
        words.append(f"E {row['energy']:.5f}, Q {row['charge']:+.2f}")
    notes = [*row["notes"], *(f"{key}: {row[key]}" for key in ("integrator", "reversibility") if key in row)]
    return "\n  ".join([", ".join(words), *notes])
