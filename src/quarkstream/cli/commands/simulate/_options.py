"""The options that workloads share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quarkstream.cli.options import plot_file, trace_file

if TYPE_CHECKING:
    from quarkstream.dataflow import Machine

Trace = Annotated[Path | None, typer.Option("--trace", callback=trace_file, help="Write a trace for ui.perfetto.dev.")]
Plot = Annotated[Path | None, typer.Option("--plot", callback=plot_file, help="Write a plot: .png, .svg or .pdf.")]
Variant = Annotated[str | None, typer.Option("--network", help="A variant of the network, such as Sunway's ethernet.")]


def machine_of(context: typer.Context) -> Machine:
    from quarkstream.dataflow import load_machine

    return load_machine(context.obj)
