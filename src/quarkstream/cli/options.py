"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.arguments import check_target, parse_numbers
from quarkstream.errors import InputError, naming
from quarkstream.files import PLOT, TRACE

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
DeviceName = Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N, sunway or maia200.")]
Dims = Annotated[str | None, typer.Option("--dims", metavar="X,Y,Z,T", help="For a file that does not state them.")]


def _checked(path: Path | None, kind: str | None) -> Path | None:
    if path is not None:
        with naming(path):
            check_target(path, kind)
    return path


def output_file(path: Path | None) -> Path | None:
    """The callback of an option that names a file to write, so that a bad one is refused before the work."""
    return _checked(path, None)


def trace_file(path: Path | None) -> Path | None:
    """`output_file` for a trace."""
    return _checked(path, TRACE)


def plot_file(path: Path | None) -> Path | None:
    """`output_file` for a plot."""
    if path is not None and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: --plot must end in .png, .pdf or .svg")
    return _checked(path, PLOT)


def parse_dims(text: str) -> tuple[int, int, int, int]:
    """Extents typed as 16,16,16,32 or 16x16x16x32."""
    from quarkstream.lattice.geometry import check_dims

    extents = parse_numbers("--dims", text, 4)
    try:
        return check_dims(extents)
    except InputError as error:
        raise InputError(f"--dims: {error}") from None
