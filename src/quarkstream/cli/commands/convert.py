"""quarkstream convert"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.arguments import check_target
from quarkstream.cli.options import DeviceName, Dims, Json, parse_dims
from quarkstream.cli.output import print_json, progress_bars
from quarkstream.errors import InputError, naming


def command(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A gauge file in any format.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write.")],
    format: Annotated[
        str | None,
        typer.Option(help="ildg, scidac, nersc, milc, openqcd or ddalphaamg. Default: by OUT's suffix, else ildg."),
    ] = None,
    precision: Annotated[int | None, typer.Option(metavar="32|64", help="Default: one that loses nothing.")] = None,
    dims: Dims = None,
    force: Annotated[bool, typer.Option("--force", help="Replace OUT if it exists.")] = False,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Write a gauge file in another format or precision."""
    from quarkstream.gauge import plaquette
    from quarkstream.io import checksums
    from quarkstream.io.formats import FORMATS, choose_format
    from quarkstream.io.load import GaugeReader
    from quarkstream.io.orders import TWO_ROWS
    from quarkstream.io.save import write_gauge

    with naming(target):
        format = choose_format(target, format, precision)
        check_target(target)
        if target.exists() and not force:
            raise InputError("the file exists: choose another name, or replace it with --force")
    with progress_bars():
        loaded = GaugeReader(source, device, parse_dims(dims) if dims else None).load()
        exact = 64 if loaded.header.order is TWO_ROWS else loaded.header.precision  # the third row is computed
        precision = precision or (exact if exact in FORMATS[format].precisions else None)
        header = write_gauge(target, loaded.U, format, precision, force)
    # A header counts an open field's missing plaquettes as zeros.
    mean = plaquette(loaded.U) if loaded.U.boundary.is_open else header.plaquette
    if as_json:
        return print_json(
            {
                "file": str(target),
                "format": header.format,
                "dims": header.dims,
                "precision": header.precision,
                "plaquette": mean,
                "checksum": header.checksum and checksums.show(header.checksum),
            }
        )
    rounded = f", rounded from {loaded.header.precision}-bit" * (header.precision < loaded.header.precision)
    print(f"wrote {target}: {header.format}, {header.precision}-bit{rounded}, plaquette {mean:.12f}")
