"""NERSC gauge files: a text header, then the links."""

import re
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from quarkstream.errors import InputError
from quarkstream.files import PROBE_BYTES
from quarkstream.io.checksums import WordSum
from quarkstream.io.header import Dims, Header, stated_integer, stated_real
from quarkstream.io.headerless import starts_with_a_link
from quarkstream.io.orders import NATURAL, TWO_ROWS
from quarkstream.lattice.geometry import check_dims

MAGIC = b"BEGIN_HEADER"
_MOST_BLANKS = 64
_ORDERS = {"4D_SU3_GAUGE_3X3": NATURAL, "4D_SU3_GAUGE": TWO_ROWS}


def _dtype(floating_point: str, first_row: bytes) -> np.dtype:
    named = re.fullmatch("IEEE(32|64)(BIG|LITTLE)?", floating_point.upper())
    if not named:
        raise InputError(f"the header's FLOATING_POINT is {floating_point[:40]!r}, not IEEE32 or IEEE64, BIG or LITTLE")
    big, little = (np.dtype(f"{order}f{int(named[1]) // 8}") for order in "><")
    if named[2]:
        return big if named[2] == "BIG" else little
    # Writers differ on what a bare name means. The checksum confirms the choice.
    return little if starts_with_a_link(first_row, little) else big


def read_header(file: BinaryIO, size: int) -> Header:
    end = re.search(rb"END_HEADER[ \t\r]*\n", start := file.read(PROBE_BYTES))
    if not end:
        raise InputError("the NERSC header has no END_HEADER line: the file is truncated or corrupt")
    lines = (line.partition("=") for line in start[: end.start()].decode("latin-1").split("\n"))
    entries = {key.strip().upper(): value.strip() for key, _, value in lines if value.strip()}
    extents = [f"DIMENSION_{axis}" for axis in "1234"]
    if missing := [key for key in ("DATATYPE", *extents) if key not in entries]:
        raise InputError(f"the NERSC header lacks {', '.join(missing)}")
    if group := re.match(r"4D_SU(?!3_)(\d+)_GAUGE", entries["DATATYPE"].upper()):
        raise InputError(f"the file holds SU({group[1]}) links, not an SU(3) gauge field")
    if entries["DATATYPE"].upper() not in _ORDERS:
        raise InputError(f"the header's DATATYPE is {entries['DATATYPE'][:40]!r}, not 4D_SU3_GAUGE or 4D_SU3_GAUGE_3x3")
    plaquette, trace = (
        stated_real(key, entries[key]) if key in entries else None for key in ("PLAQUETTE", "LINK_TRACE")
    )
    file.seek(end.end())
    header = Header(
        "nersc",
        check_dims([stated_integer(key, entries[key]) for key in extents]),
        _dtype(entries.get("FLOATING_POINT", "IEEE32"), file.read(48)),  # the oldest files do not say
        end.end(),
        _ORDERS[entries["DATATYPE"].upper()],
        WordSum(),
        (stated_integer("CHECKSUM", entries["CHECKSUM"], 16),) if "CHECKSUM" in entries else None,
        plaquette,
        trace,
    )
    # An editor that has mended the header may have left blank lines after the links, or before them.
    if 0 < (spare := size - header.offset - header.nbytes) < _MOST_BLANKS:
        file.seek(size - spare)
        if file.read().isspace():
            return header
        if start[header.offset :][:spare].isspace():
            return replace(header, offset=header.offset + spare)
    return header.filling(size - header.offset)


def template(format: str, dims: Dims, precision: int) -> Header:
    return Header(format, dims, np.dtype(f">f{precision // 8}"), algorithm=WordSum(), checksum=(0,))


def frame(header: Header) -> tuple[bytes, bytes]:
    (checksum,) = header.checksum or ()
    entries = {
        "HDR_VERSION": "1.0",
        "DATATYPE": "4D_SU3_GAUGE_3x3",
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{axis}": extent for axis, extent in enumerate(header.dims, 1)},
        "LINK_TRACE": f"{header.link_trace:.12g}",
        "PLAQUETTE": f"{header.plaquette:.12g}",
        **{f"BOUNDARY_{axis}": "PERIODIC" for axis in "123"},
        "BOUNDARY_4": header.boundary.upper(),
        "CHECKSUM": f"{checksum:08x}",
        "ENSEMBLE_ID": "unknown",
        "SEQUENCE_NUMBER": 0,
        "CREATOR": "quarkstream",
        "FLOATING_POINT": f"IEEE{header.precision}BIG",
    }
    lines = ["BEGIN_HEADER", *(f"{key} = {value}" for key, value in entries.items()), "END_HEADER", ""]
    return "\n".join(lines).encode(), b""
