"""quarkstream analyse"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError


def command(
    results: Annotated[Path, typer.Argument(metavar="RESULTS.h5", help="From `run`, or from `spectrum --out`.")],
    tag: Annotated[list[str] | None, typer.Option(help="Only these, such as pion or '*.point'. Repeatable.")] = None,
    window: Annotated[
        str | None, typer.Option(metavar="FIRST,LAST", help="The slices to fit. Default: chosen.")
    ] = None,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: RESULTS-plots.")] = None,
    effective: Annotated[bool, typer.Option("--effective", help="Also print the effective masses.")] = False,
    as_json: Json = False,
) -> None:
    """Fit masses with their errors, and plot them."""
    ends = re.fullmatch(r"\s*(\d{1,9})\s*[,:-]\s*(\d{1,9})\s*", window or "")
    if window is not None and not ends:
        raise InputError(f"--window must be two whole numbers FIRST,LAST, not {window!r:.60}")
    from quarkstream.workflow.analysis import analyse
    from quarkstream.workflow.plots import plot_analysis
    from quarkstream.workflow.statistics import show_value

    folder = plots or results.parent / f"{results.stem}-plots"
    with progress_bars():
        analysis = analyse(results, tag or (), (int(ends[1]), int(ends[2])) if ends else None)
        files = plot_analysis(folder, analysis.fits, f"{results.name}, {analysis.configurations} configurations")
    if as_json:
        return print_json(asdict(analysis) | {"plots": files})
    print(f"{analysis.configurations} configurations, plaquette {show_value(*analysis.plaquette)}\n")
    rows = []
    for name, fit in analysis.fits.items():
        remark = "" if fit.plateau else "no plateau" if fit.mass > 0 else "no signal"
        span = "{} to {}".format(*fit.window) if fit.window else "-"
        tau = f"{fit.tau_int:.1f}" if fit.tau_int > 0 else "-"
        rows.append((name, show_value(fit.mass, fit.error), span, tau, remark))
    print_table(("correlator", "a m", "window", "tau_int", ""), rows)
    for name, fit in analysis.fits.items() if effective else ():
        print()
        values = map(show_value, fit.effective_mass, fit.effective_error)
        print_table(("t", name), ((t + 0.5, value) for t, value in enumerate(values)))
    print("", *(f"note: {note}" for note in analysis.notes), f"plots are in {folder}", sep="\n")
