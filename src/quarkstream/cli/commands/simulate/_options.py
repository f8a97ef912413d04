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
Config = Annotated[Path, typer.Option(help="A Hugging Face config.json, or its folder.")]
Tensor = Annotated[int | None, typer.Option("--tp", "--tensor-parallel", help="Chips that cut each matrix.")]
Expert = Annotated[int | None, typer.Option("--ep", "--expert-parallel", help="Chips that share out the experts.")]
Weights = Annotated[str | None, typer.Option("--dtype", help="Of the weights, as for gemm. [default: the config's]")]
Cache = Annotated[str | None, typer.Option("--kv-dtype", help="Of the key-value cache. [default: the config's]")]
CHOSEN = "options that the workload chose"  # a key of `context.meta`


def machine_of(context: typer.Context) -> Machine:
    from quarkstream.dataflow import load_machine

    return load_machine(context.obj)
