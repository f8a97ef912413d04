"""quarkstream simulate MACHINE solve"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import Trace, Variant, machine_of
from quarkstream.cli.commands.simulate._output import Figures, headline
from quarkstream.cli.options import parse_dims
from quarkstream.errors import InputError


def command(
    context: typer.Context,
    chips: Annotated[int, typer.Option(help="How many chips share the lattice.")] = 2,
    dims: Annotated[str | None, typer.Option(help="X,Y,Z,T of a random gauge field. [default: 4,4,4,8]")] = None,
    gauge: Annotated[Path | None, typer.Option(help="A gauge file to use instead.")] = None,
    solver: Annotated[str, typer.Option(help="bicgstab, cg or multigrid.")] = "bicgstab",
    mass: Annotated[float, typer.Option(help="The bare quark mass.")] = 0.1,
    csw: Annotated[float, typer.Option(help="The clover coefficient.")] = 1.0,
    columns: Annotated[int, typer.Option(help="Right-hand sides solved together, up to 12.")] = 1,
    tol: Annotated[float, typer.Option(help="The relative residual to reach.")] = 1e-8,
    variant: Variant = None,
    trace: Trace = None,
) -> Figures:
    """A Wilson-clover solve that is split over chips, run as a program with real values. For small lattices."""
    if dims and gauge:
        raise InputError("give --dims or --gauge, not both")
    from quarkstream.room.programs.samples import sample_solve

    machine, field = machine_of(context), gauge or parse_dims(dims or "4,4,4,8")
    seconds, run, figures = sample_solve(machine, chips, field, solver, columns, tol, variant, mass=mass, csw=csw)
    if trace:
        run.write_trace(trace)
    whole = {"use": run.use, "network": run.network and run.network._asdict()}
    return headline(machine, f"{solver} solve", chips, seconds, run.bound) | figures | {"whole_program": whole}
