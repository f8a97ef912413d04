"""quarkstream generate"""

import os
import shutil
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
    boundary: Annotated[str, typer.Option(metavar="periodic|open", help="How time ends.")] = "periodic",
    format: Annotated[str, typer.Option(help="ildg, scidac, nersc, milc, openqcd or ddalphaamg.")] = "ildg",
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Make a quenched ensemble by heatbath and overrelaxation."""
    from quarkstream.gauge import plaquette, quenched_ensemble
    from quarkstream.io.formats import FORMATS, format_name
    from quarkstream.io.save import write_gauge
    from quarkstream.lattice import Lattice

    lattice = Lattice(parse_dims(dims), device)
    try:
        chain = quenched_ensemble(
            lattice, beta, count, seed, thermalisation, separation, overrelaxation, boundary=boundary
        )
    except InputError as error:
        raise InputError(f"--{error}") from None
    module, suffixes, precisions = FORMATS[format_name(format)]
    digits = max(len(str(count - 1)), 4)
    names = [f"conf_{number:0{digits}}{suffixes[0]}" for number in range(count)]
    _prepare_folder(out, names, module.template(format_name(format), lattice.dims, precisions[0]).nbytes, force)
    files = [out / name for name in names]
    plaquettes = []
    with progress_bars():
        for file, U in zip(files, chain):
            written = write_gauge(file, U, format, None)
            plaquettes.append(plaquette(U) if boundary == "open" else written.plaquette)
            progress.report("Fields", len(plaquettes) / count)
    if as_json:
        return print_json({"files": files, "plaquettes": plaquettes, "dims": lattice.dims, "beta": beta, "seed": seed})
    print_table(["file", "plaquette"], ((file, f"{value:.8f}") for file, value in zip(files, plaquettes)))


def _prepare_folder(out: Path, names: list[str], bytes_each: int, force: bool) -> None:
    """Make `out`, unless the files would replace others or fill the disk."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"--out: {nearest} is a file, not a folder")
    existing = sorted(set(names).intersection(os.listdir(out))) if out.exists() else []
    needed, free = (len(names) - len(existing)) * bytes_each, shutil.disk_usage(nearest).free
    if needed > free:
        raise InputError(
            f"--count {len(names)} needs {needed / 1e9:.3g} GB, but {nearest} has {free / 1e9:.3g} GB free"
        )
    out.mkdir(parents=True, exist_ok=True)
    for file in (out / name for name in existing or names[:1]):
        with naming(file):
            check_target(file)
            if existing and not force:
                raise InputError("the file exists: choose another --out, or replace it with --force")
