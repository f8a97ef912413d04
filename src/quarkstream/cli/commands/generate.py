"""quarkstream generate"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.options import DeviceName, Json, parse_dims
from quarkstream.cli.output import print_json, print_table, progress_bars


def command(
    dims: Annotated[str, typer.Option(metavar="X,Y,Z,T", help="The lattice's extents, all even.")],
    beta: Annotated[float, typer.Option(help="The coupling of the Wilson action.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for conf_0000.ildg and so on.")],
    count: Annotated[int, typer.Option(help="How many fields to write.")] = 1,
    seed: Annotated[int, typer.Option(help="The same seed gives the same chain.")] = 1,
    thermalisation: Annotated[int, typer.Option(help="Updates before the first field.")] = 200,
    separation: Annotated[int, typer.Option(help="Updates between fields.")] = 20,
    overrelaxation: Annotated[int, typer.Option(help="Sweeps that follow the heatbath sweep in each update.")] = 4,
    boundary: Annotated[str, typer.Option(metavar="periodic|open", help="How time ends.")] = "periodic",
    cg: Annotated[float, typer.Option(help="The action's coefficient cG on an open boundary.")] = 1.0,
    format: Annotated[str, typer.Option(help="ildg, scidac, nersc, milc, openqcd or ddalphaamg.")] = "ildg",
    force: Annotated[bool, typer.Option("--force", help="Replace the folder's ensemble.")] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Make a quenched ensemble by heatbath and overrelaxation. A rerun with a larger --count continues the chain."""
    from quarkstream.io.formats import format_name
    from quarkstream.lattice import Lattice
    from quarkstream.workflow.quenched import Chain, write_ensemble

    lattice = Lattice(parse_dims(dims), device)
    chain = Chain(beta, seed, thermalisation, separation, overrelaxation, boundary, format_name(format), cg)
    with progress_bars():
        made = write_ensemble(out, lattice, chain, count, force)
    if as_json:
        files, plaquettes = list(made), list(made.values())
        return print_json({"files": files, "plaquettes": plaquettes, "dims": lattice.dims, "beta": beta, "seed": seed})
    print_table(["file", "plaquette"], ((file, f"{value:.8f}") for file, value in made.items()))
