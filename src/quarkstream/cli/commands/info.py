"""quarkstream info"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.arguments import show_dims
from quarkstream.cli.options import DeviceName, Dims, Json, parse_dims
from quarkstream.cli.output import print_json, progress_bars


def command(
    file: Annotated[Path, typer.Argument(help="ILDG, SciDAC, NERSC, MILC, openQCD or DDalphaAMG.")],
    dims: Dims = None,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Verify a gauge file and describe it."""
    from quarkstream.io.load import GaugeReader

    with progress_bars():
        loaded = GaugeReader(file, device, parse_dims(dims) if dims else None).load()
    header, boundary, means = loaded.header, loaded.U.boundary, loaded.means()
    result = {
        "file": str(file),
        "format": header.format,
        "dims": header.dims,
        "boundary": boundary.name,
        "precision": header.precision,
        "byte_order": "big" if header.dtype.str[0] == ">" else "little",
        "plaquette": means[0],
        "link_trace": means[1],
        "checksum": loaded.checksum if header.checksum else None,
        "verified": [*loaded.verified, "unitarity"],
    }
    if as_json:
        return print_json(result)
    readable = {
        "dims": show_dims(header.dims),
        "plaquette": f"{means[0]:.12f}" + f" ({3 * means[0]:.6f} in openQCD's log)" * boundary.is_open,
        "link_trace": f"{means[1]:.12f}",
        "checksum": result["checksum"] or "none in the file",
        "verified": ", ".join([*loaded.verified, "unitarity"]).replace("_", " "),
    }
    for key, value in (result | readable).items():
        print(f"{key.replace('_', ' '):<12}{value}")
