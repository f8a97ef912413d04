"""The gauge-file formats: recognising one from a file's content, and choosing one to write."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from types import ModuleType
from typing import NamedTuple

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.files import PROBE_BYTES, kind_of
from quarkstream.io import headerless, ildg, lime, milc, nersc, openqcd
from quarkstream.io.header import Header
from quarkstream.lattice.geometry import check_dims


class Format(NamedTuple):
    """The module has `template`, which makes a header, and `frame`, which gives the bytes around the links."""

    module: ModuleType
    suffixes: tuple[str, ...]
    precisions: tuple[int, ...]


FORMATS = {
    "ildg": Format(ildg, (".ildg", ".lime"), (64, 32)),
    "scidac": Format(ildg, (".scidac",), (64, 32)),
    "nersc": Format(nersc, (".nersc",), (64, 32)),
    "milc": Format(milc, (".milc",), (32,)),
    "openqcd": Format(openqcd, (".oqcd", ".openqcd"), (64,)),
    "ddalphaamg": Format(openqcd, (".dd", ".ddalphaamg"), (64,)),
}
_OTHER_CONTENT = {
    b"\x1f\x8b": "is compressed with gzip: unpack it first",
    b"version https://git-lfs": "is a Git LFS pointer: fetch the configuration that it stands for",
    **dict.fromkeys(milc.PROPAGATOR_MAGIC, "holds a MILC propagator or quark field, not a gauge field"),
    **dict.fromkeys(milc.OLD_MAGIC, "is in a MILC format older than version 5: save it again from MILC"),
}


def format_name(name: str) -> str:
    name = {"lime": "ildg"}.get(name.lower(), name.lower())
    if name not in FORMATS:
        raise InputError(f"unknown format {name!r}: choose {', '.join(FORMATS)}")
    return name


def _detect(path: Path, dims: Sequence[int] | None) -> list[Header]:
    status = path.stat()
    if not S_ISREG(status.st_mode):
        raise InputError(f"this is {'a folder, ' * S_ISDIR(status.st_mode)}not a regular file")
    given, size = None if dims is None else check_dims(dims), status.st_size
    with path.open("rb") as file:
        start = file.read(PROBE_BYTES)
        file.seek(0)
        if start.startswith(lime.MAGIC):
            return [ildg.read_header(file, size, given)]
        if start.removeprefix(BOM_UTF8).lstrip().startswith(nersc.MAGIC):
            return [nersc.read_header(file, size)]
        if start.startswith(milc.MAGIC):
            return [milc.read_header(file, size)]
        if not start.startswith(milc.PROPAGATOR_MAGIC + milc.OLD_MAGIC) and openqcd.resembles(start):
            return openqcd.read_headers(file, size)
    if headerless.resembles(start):
        return [headerless.read_header(start, size, given)]
    if start.startswith(b"\x89HDF"):
        raise InputError(f"the file is HDF5 and holds {kind_of(path)}, not a gauge configuration")
    unknown = "is in no known format (ILDG, SciDAC, NERSC, MILC, openQCD, DDalphaAMG, raw, text)"
    causes = (cause for magic, cause in _OTHER_CONTENT.items() if start.startswith(magic))
    raise InputError(f"the file {next(causes, unknown if size else 'is empty')}")


def read_headers(path: Path, dims: Sequence[int] | None = None, format: str | None = None) -> list[Header]:
    """The possible readings of a file, which agree with its size and with what the user said. No link is read."""
    found = _detect(path, dims)
    wanted = format if format in (None, *headerless.FORMATS) else format_name(str(format))
    headers = [header for header in found if wanted in (None, header.format)]
    if not headers:
        raise InputError(f"the file's format is {' or '.join(header.format for header in found)}, not {format}")
    fitting = [header for header in headers if dims is None or header.dims == check_dims(dims)]
    if not fitting:
        raise InputError(f"the file's lattice is {show_dims(headers[0].dims)}, not {show_dims(tuple(dims or ()))}")
    return fitting


def choose_format(path: Path, format: str | None, precision: int | None) -> str:
    """The format to write: the one that is named, or else the one that the suffix implies."""
    implied = (name for name, entry in FORMATS.items() if path.suffix.lower() in entry.suffixes)
    name = format_name(format) if format else next(implied, "ildg")
    precisions = FORMATS[name].precisions
    if precision not in (None, *precisions):
        raise InputError(f"the precision of {name} files is {' or '.join(map(str, precisions))}, not {precision!r}")
    return name
