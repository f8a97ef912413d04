"""openQCD's exported configurations, and DDalphaAMG's files, which have the same header and size."""

import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from quarkstream.io.header import Dims, Header
from quarkstream.io.orders import ODD_STARS, TIME_FIRST
from quarkstream.lattice.geometry import check_dims

_HEAD = struct.Struct("<4id")  # four extents, time first, and three times the plaquette


def resembles(start: bytes) -> bool:
    """There is no magic number, so look for small extents and a possible plaquette (above 3 in some SF files)."""
    if len(start) < _HEAD.size:
        return False
    *extents, plaquette = _HEAD.unpack_from(start)
    return all(0 < extent < 2**20 for extent in extents) and abs(plaquette) < 3.751


def read_headers(file: BinaryIO, size: int) -> list[Header]:
    """Both readings. Only the plaquette tells which is right."""
    t, *space, plaquette = _HEAD.unpack(file.read(_HEAD.size))
    readings = (template("openqcd", check_dims([*space, t])), template("ddalphaamg", check_dims([*space[::-1], t])))
    return [replace(header, plaquette=plaquette / 3).filling(size - _HEAD.size) for header in readings]


def template(format: str, dims: Dims, precision: int = 64) -> Header:
    order = ODD_STARS if format == "openqcd" else TIME_FIRST
    return Header(format, dims, np.dtype("<f8"), _HEAD.size, order, tolerance=1e-10)


def frame(header: Header) -> tuple[bytes, bytes]:
    *space, t = header.dims
    return _HEAD.pack(t, *(space if header.format == "openqcd" else space[::-1]), 3 * (header.plaquette or 0)), b""
