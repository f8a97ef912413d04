"""quarkstream simulate MACHINE dma"""

from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import Plot, Trace, machine_of
from quarkstream.cli.commands.simulate._output import Figures, report_run


def command(
    context: typer.Context,
    op: Annotated[str, typer.Option(help="get or put.")] = "get",
    size: Annotated[int, typer.Option("--bytes", help="The size of each transfer.")] = 8192,
    cores: Annotated[int, typer.Option(help="How many cores transfer at once.")] = 1,
    offset: Annotated[int, typer.Option(help="Bytes past the start of a line of main memory.")] = 0,
    block: Annotated[int, typer.Option(help="The size of each block of a strided transfer.")] = 0,
    stride: Annotated[int, typer.Option(help="The gap between blocks.")] = 0,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """Cycles for each DMA transfer, with one in flight on each core."""
    from quarkstream.dataflow import probes

    machine = machine_of(context)
    cycles, run = probes.dma(machine, op, size, cores, offset, stride, block)
    seconds = cycles / machine.chip.hertz
    figures = {"workload": f"dma {op}", "cycles": cycles, "seconds": seconds, "bytes": size}
    return report_run(run, figures | {"gigabytes_per_second": cores * size / seconds / 1e9}, trace, plot)
