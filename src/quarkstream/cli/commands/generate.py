"""quarkstream generate"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream import progress
from quarkstream.arguments import check_target
from quarkstream.cli.options import DeviceName, Json, parse_dims
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError, naming


def command(
    dims: Annotated[str, typer.Option(metavar="X,Y,Z,T", help="The lattice's extents, all even.")],
    beta: Annotated[float, typer.Option(help="The coupling of the Wilson action.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for conf_0000.ildg and so on.")],
    count: Annotated[int, typer.Option(help="How many fields to write.")] = 1,
    seed: Annotated[int, typer.Option(help="The same seed gives the same chain.")] = 1,
    thermalisation: Annotated[int, typer.Option(help="Updates before the first field.")] = 200,
    separation: Annotated[int, typer.Option(help="Updates between fields.")] = 20,
    overrelaxation: Annotated[int, typer.Option(help="Sweeps that follow the heatbath sweep in each update.")] = 4,
    format: Annotated[str, typer.Option(help="ildg, scidac, nersc, milc, openqcd or ddalphaamg.")] = "ildg",
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Make a quenched ensemble by heatbath and overrelaxation."""
    from quarkstream.gauge import quenched_ensemble
    from quarkstream.io.formats import FORMATS, format_name
    from quarkstream.io.save import write_gauge
    from quarkstream.lattice import Lattice

    lattice, suffix = Lattice(parse_dims(dims), device), FORMATS[format_name(format)].suffixes[0]
    try:
        chain = quenched_ensemble(lattice, beta, count, seed, thermalisation, separation, overrelaxation)
    except InputError as error:
        raise InputError(f"--{error}") from None
    if out.exists() and not out.is_dir():
        raise InputError(f"--out: {out} is a file, not a folder")
    out.mkdir(parents=True, exist_ok=True)
    digits = max(len(str(count - 1)), 4)
    files = [out / f"conf_{number:0{digits}}{suffix}" for number in range(count)]
    for file in files:
        with naming(file):
            check_target(file)
            if file.exists() and not force:
                raise InputError("the file exists: choose another --out, or replace it with --force")
    plaquettes = []
    with progress_bars():
        for file, U in zip(files, chain):
            plaquettes.append(write_gauge(file, U, format, None).plaquette)
            progress.report("Fields", len(plaquettes) / count)
    if as_json:
        return print_json({"files": files, "plaquettes": plaquettes, "dims": lattice.dims, "beta": beta, "seed": seed})
    print_table(["file", "plaquette"], ((file, f"{value:.8f}") for file, value in zip(files, plaquettes)))
