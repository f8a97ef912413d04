"""quarkstream analyse"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quarkstream.cli.commands.hmc import show_histories
from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError

if TYPE_CHECKING:
    from quarkstream.workflow.analysis import Analysis


def command(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="From `run`, `merge`, `spectrum --out` or `hmc`.")],
    tag: Annotated[list[str] | None, typer.Option(help="Only these, such as pion or '*.point'. Repeatable.")] = None,
    window: Annotated[
        str | None, typer.Option(metavar="FIRST,LAST", help="The slices to fit. Default: an average over many.")
    ] = None,
    states: Annotated[int | None, typer.Option(help="In each fit. Default: an average, or 1 with --window.")] = None,
    reweight: Annotated[
        str | None, typer.Option(metavar="FILE|DATASET", help="A reweighting factor for each configuration.")
    ] = None,
    reference_time: Annotated[int | None, typer.Option(help="Of the generalised eigenvalue problem.")] = None,
    ca: Annotated[float, typer.Option(help="The improvement coefficient of the axial current.")] = 0.0,
    margin: Annotated[int | None, typer.Option(help="Slices that scales and loops leave out at an open edge.")] = None,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: RESULTS-plots.")] = None,
    effective: Annotated[bool, typer.Option("--effective", help="Also print the data behind each result.")] = False,
    as_json: Json = False,
) -> None:
    """Fit masses, excited levels, matrix elements and scales, with their errors, and plot them."""
    ends = re.fullmatch(r"\s*(\d{1,9})\s*[,:-]\s*(\d{1,9})\s*", window or "")
    if window is not None and not ends:
        raise InputError(f"--window must be two whole numbers FIRST,LAST, not {window!r:.60}")
    from quarkstream.workflow.analysis import analyse
    from quarkstream.workflow.hmc_history import history_file
    from quarkstream.workflow.plots import plot_analysis, plot_findings
    from quarkstream.workflow.statistics import show_value

    if history := history_file(results):
        return show_histories(history, plots, as_json)
    folder, span = plots or results.parent / f"{results.stem}-plots", (int(ends[1]), int(ends[2])) if ends else None
    with progress_bars():
        analysis = analyse(
            results,
            tag or (),
            span,
            states=states,
            reweight=reweight,
            reference_time=reference_time,
            ca=ca,
            margin=margin,
        )
        title = f"{results.name}, {analysis.configurations} configurations"
        files = plot_analysis(folder, analysis.fits, title) + plot_findings(folder, analysis.findings, title)
    if as_json:
        return print_json(_plain(analysis) | {"plots": files})
    print(f"{analysis.configurations} configurations, plaquette {show_value(*analysis.plaquette)}")
    _print_masses(analysis, effective)
    _print_findings(analysis, effective)
    print("", *(f"note: {note}" for note in analysis.notes), f"plots are in {folder}", sep="\n")


def _plain(analysis: "Analysis") -> dict[str, Any]:
    plain = asdict(analysis)
    for fit in plain["fits"].values():
        del fit["deviations"]
    for some in plain["findings"].values():
        for name, finding in some.items():
            some[name] = {
                part: {key: row._asdict() for key, row in finding[part].items()} for part in ("values", "curves")
            }
    return plain


def _tau(tau_int: float) -> str:
    return f"{tau_int:.1f}" if tau_int > 0 else "-"


def _print_masses(analysis: "Analysis", effective: bool) -> None:
    from quarkstream.workflow.statistics import show_value

    rows = []
    for name, fit in analysis.fits.items():
        remark = "" if fit.plateau else "poor fit" if fit.mass > 0 else "no signal"
        span = "{} to {}".format(*fit.window) if fit.window else "-"
        quality = f"{fit.chi2:.1f}/{fit.dof:.1f}" if fit.chi2 >= 0 else "-"
        rows.append(
            (name, show_value(fit.mass, fit.error), span, fit.states or "-", quality, _tau(fit.tau_int), remark)
        )
    if rows:
        print()
        print_table(("correlator", "a m", "window", "states", "chi2/dof", "tau_int", ""), rows)
    for name, fit in analysis.fits.items() if effective else ():
        print()
        values = map(show_value, fit.effective_mass, fit.effective_error)
        print_table(("t", name), ((t + 0.5, value) for t, value in enumerate(values)))


def _print_findings(analysis: "Analysis", effective: bool) -> None:
    from quarkstream.workflow.statistics import show_value

    for kind, findings in analysis.findings.items():
        rows = [
            (name, quantity, show_value(value, error), _tau(tau_int))
            for name, finding in findings.items()
            for quantity, (value, error, tau_int) in finding.values.items()
        ]
        print()
        print_table((kind, "quantity", "value", "tau_int"), rows)
        for name, finding in findings.items() if effective else ():
            for label, curve in finding.curves.items():
                print()
                points = ((f"{x:g}", show_value(y, error)) for x, y, error in zip(*curve))
                print_table((finding.axes[0], f"{name}: {label}"), points)
