"""quarkstream simulate MACHINE rma"""

from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import Trace, machine_of
from quarkstream.cli.commands.simulate._output import Figures, report_run


def command(
    context: typer.Context,
    size: Annotated[int, typer.Option("--bytes", help="The size of each request.")] = 1024,
    window: Annotated[int, typer.Option(help="Requests for each wait.")] = 1,
    peer: Annotated[int, typer.Option(help="The core that core 0 sends to.")] = 1,
    ping_pong: Annotated[bool, typer.Option("--ping-pong", help="Time half a round trip instead.")] = False,
    trace: Trace = None,
) -> Figures:
    """Cycles for each request of a stream between two scratchpads."""
    from quarkstream.dataflow import probes

    machine = machine_of(context)
    cycles, run = probes.ping_pong(machine, size, peer) if ping_pong else probes.rma(machine, size, window, peer)
    figures = {"workload": "rma", "cycles": cycles, "seconds": cycles / machine.chip.hertz, "bytes": size}
    return report_run(run, figures | {"bytes_per_cycle": size / cycles}, trace, None)
