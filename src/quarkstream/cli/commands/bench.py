"""quarkstream bench"""

from functools import cache
from math import isnan
from pathlib import Path
from typing import Annotated, Any

import typer

from quarkstream.cli.options import DeviceName, Json, parse_dims
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import QuarkstreamError


def command(
    names: Annotated[
        list[str] | None, typer.Argument(help="Cases to run, `survey` or `all`. Default: hop and schur.")
    ] = None,
    gauge: Annotated[Path | None, typer.Option(help="A gauge file. Default: a quenched field is generated.")] = None,
    dims: Annotated[str | None, typer.Option(metavar="X,Y,Z,T", help="Default: 32,32,32,64 on a GPU.")] = None,
    beta: Annotated[float | None, typer.Option(help="Of the generated field. Default: 6.2 on a GPU, else 6.")] = None,
    kappa: Annotated[list[float] | None, typer.Option(help="May be repeated. Default: 0.1346.")] = None,
    csw: Annotated[float, typer.Option(help="The clover coefficient.")] = 1.614,
    columns: Annotated[list[int] | None, typer.Option(min=1, help="May be repeated. Default: 1, 12 and 48.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Few steps and repeats, as in the survey.")] = False,
    cold: Annotated[int, typer.Option(min=0, metavar="N", help="Also time empty kernel caches, in N processes.")] = 0,
    tables: Annotated[bool, typer.Option("--tables", help="NAMES are files of --json: print Markdown.")] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Time kernels, solvers and commands, each as a rate and as a share of the measured roofline."""
    from quarkstream.bench.runner import run_benchmarks
    from quarkstream.bench.tables import markdown

    if tables:
        text = markdown(list(map(Path, names or ())))
        return print_json({"markdown": text}) if as_json else print(text)
    with progress_bars():
        report = run_benchmarks(
            names or ["hop", "schur"],
            device_name=device,
            gauge_file=gauge,
            dims=parse_dims(dims) if dims else None,
            beta=beta,
            kappas=kappa or [0.1346],
            csw=csw,
            columns=columns or (1, 12, 48),
            quick=quick,
            cold=cold,
            invoke=_invoke,
        )
    if as_json:
        return print_json(report)
    roofline = report["roofline"]
    print(f"{report['device']}: copy {roofline['GB/s']:.0f} GB/s, FP32 {roofline['Gflop/s']:.0f} Gflop/s")
    print_table(("case", "time", "Gflop/s", "GB/s", "of roofline", "first call", ""), map(_row, report["cases"]))


@cache
def _command_line() -> Any:
    from quarkstream.cli.app import build_app

    return typer.main.get_command(build_app())


def _invoke(arguments: list[str]) -> None:
    if _command_line()(arguments, prog_name="quarkstream", standalone_mode=False):
        raise QuarkstreamError(f"quarkstream {' '.join(arguments)} failed")


def _row(case: dict[str, Any]) -> tuple[str, ...]:
    from quarkstream.bench.tables import show_seconds

    if isnan(case["seconds"]):
        return case["name"], case["note"]
    rates = (f"{case[key]:.0f}" if case[key] else "" for key in ("Gflop/s", "GB/s"))
    share = f"{case['roofline_share']:.0%}" if case["roofline_share"] else ""
    first = case["cold_seconds"] or case["first_seconds"]
    details = [
        f"{key} {value:.10g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in case["details"].items()
    ]
    notes = ", ".join(filter(None, [case["note"], *details]))
    return case["name"], show_seconds(case["seconds"], 4), *rates, share, show_seconds(first, 2) if first else "", notes
