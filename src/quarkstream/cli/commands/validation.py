"""quarkstream validation"""

from pathlib import Path
from typing import Annotated, Any

import typer

from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, progress_bars
from quarkstream.errors import InputError

_TIMINGS = "Score the cards on NVIDIA's timings instead, in this checkout of ai-dynamo/aiconfigurator."


def _of_timings(folder: Path, refit: bool) -> tuple[list[str], dict[str, Any]]:
    from quarkstream.room.validation.fit import fit, held_out
    from quarkstream.room.validation.tables import timings_table

    with progress_bars():
        (scores, errors), fitted = held_out(folder), fit(folder) if refit else {}
    lines = [f"{card}: errors.{kind} = {ends}" for card in errors for kind, ends in errors[card].items()]
    lines += [f"h200: {name} = {value}" for name, value in fitted.items()]
    figures = {"scores": [score._asdict() for score in scores], "errors": errors, "fitted": fitted}
    return [timings_table(scores), "\n".join(lines)], figures


def _of_figures() -> tuple[list[str], dict[str, Any]]:
    from quarkstream.room.validation.measured import h200_comparisons
    from quarkstream.room.validation.published import published_rows
    from quarkstream.room.validation.tables import all_tables
    from quarkstream.room.validation.training import published_runs, sunway_account

    rows, h200, runs, cases = published_rows(), h200_comparisons(), published_runs(), sunway_account()
    return all_tables(rows, h200, runs, cases), {
        "published": [row._asdict() | {"error": row.error} for row in rows],
        **{f"h200_{kind}": [each._asdict() | {"error": each.error} for each in h200[kind]] for kind in h200},
        "training": [
            {"run": run.name, "chips": run.job.chips, "published": run.published, "predicted": run.predicted}
            for run in runs
        ],
        "sunway_training": [case._asdict() for case in cases],
    }


def command(
    timings: Annotated[Path | None, typer.Option(metavar="FOLDER", help=_TIMINGS)] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Also fit the H200's parameters to the timings.")] = False,
    as_json: Json = False,
) -> None:
    """Check the simulated machines against real ones. It prints published and measured figures beside predictions."""
    if refit and not timings:
        raise InputError("--refit needs --timings")
    tables, figures = _of_timings(timings, refit) if timings else _of_figures()
    print_json(figures) if as_json else print("\n\n".join(tables))
