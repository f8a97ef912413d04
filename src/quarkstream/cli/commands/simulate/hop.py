"""quarkstream simulate MACHINE hop"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.arguments import whole_number
from quarkstream.cli.commands.simulate._options import Plot, Trace, machine_of
from quarkstream.cli.commands.simulate._output import Figures, report_run
from quarkstream.cli.options import parse_dims
from quarkstream.errors import InputError

MAX_COLUMNS = 4096


def command(
    context: typer.Context,
    dims: Annotated[str, typer.Option(help="The extents X,Y,Z,T.")] = "16,16,16,32",
    columns: Annotated[int, typer.Option(help="Spinors that share the links.")] = 12,
    precision: Annotated[int, typer.Option(help="32 or 64.")] = 32,
    whole: Annotated[bool, typer.Option("--whole", help="Simulate every step, and not a sample of them.")] = False,
    export: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the kernel as Sunway athread C.")] = None,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """One parity of the Wilson hopping term, tiled onto the chip."""
    if precision not in (32, 64):
        raise InputError(f"--precision must be 32 or 64, not {precision}")
    whole_number("--columns", columns, 1, MAX_COLUMNS)
    from quarkstream.devices.simulated.device import SimulatedDevice
    from quarkstream.dirac.stencil import apply_hop
    from quarkstream.kernel.ir import F32, F64
    from quarkstream.room.lattice.hop import hop_arguments, predict_hop

    device = SimulatedDevice(machine_of(context))
    arguments = hop_arguments(device, parse_dims(dims), F32 if precision == 32 else F64, columns)
    prediction, figures = predict_hop(device, arguments, whole)
    if export:
        device.export(export, apply_hop, *arguments)
        figures["exported_to"] = str(export)
    return report_run(prediction.run, figures, trace, plot)
