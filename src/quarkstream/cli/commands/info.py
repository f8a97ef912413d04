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
    header = loaded.header
    result = {
        "file": str(file),
        "format": header.format,
        "dims": header.dims,
        "precision": header.precision,
        "byte_order": "big" if header.dtype.str[0] == ">" else "little",
        "plaquette": loaded.plaquette,
        "link_trace": loaded.link_trace,
        "checksum": loaded.checksum if header.checksum else None,
        "verified": [*loaded.verified, "unitarity"],
    }
    if as_json:
        return print_json(result)
    readable = {
        "dims": show_dims(header.dims),
        "plaquette": f"{loaded.plaquette:.12f}",
        "link_trace": f"{loaded.link_trace:.12f}",
        "checksum": result["checksum"] or "none in the file",
        "verified": ", ".join([*loaded.verified, "unitarity"]).replace("_", " "),
    }
    for key, value in (result | readable).items():
        print(f"{key.replace('_', ' '):<12}{value}")
