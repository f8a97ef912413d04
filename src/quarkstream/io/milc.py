"""MILC version 5 gauge files, in either byte order."""

import struct
from typing import BinaryIO

import numpy as np

from quarkstream.errors import InputError
from quarkstream.io.checksums import RotatedWords
from quarkstream.io.header import Dims, Header
from quarkstream.lattice.geometry import check_dims


def _magic(*numbers: int) -> tuple[bytes, ...]:
    return tuple(struct.pack(f"{order}i", number) for number in numbers for order in "<>")


MAGIC, OLD_MAGIC = _magic(20103), _magic(59354, 53546)
PROPAGATOR_MAGIC = _magic(12781, 48291, 23209, 230201, 0x71626434)  # Wilson, staggered, and Fermilab's of both
_FIELDS = "4s4i64si2I"  # magic, extents, time stamp, site order, checksums
_SIZE = 96


def read_header(file: BinaryIO, size: int) -> Header:
    if len(head := file.read(_SIZE)) < _SIZE:
        raise InputError(f"the file is truncated: it has {size} of the {_SIZE} bytes of a MILC header")
    order = "<>"[MAGIC.index(head[:4])]
    _, *dims, _, site_order, sum29, sum31 = struct.unpack(order + _FIELDS, head)
    if site_order:
        raise InputError("the file is a MILC checkpoint with a site list: save it from MILC in natural order")
    dtype = np.dtype(f"{order}f4")
    header = Header("milc", check_dims(dims), dtype, _SIZE, algorithm=RotatedWords(), checksum=(sum29, sum31))
    return header.filling(size - _SIZE)


def template(format: str, dims: Dims, precision: int) -> Header:
    return Header(format, dims, np.dtype("<f4"), algorithm=RotatedWords(), checksum=(0, 0))


def frame(header: Header) -> tuple[bytes, bytes]:
    return struct.pack("<" + _FIELDS, MAGIC[0], *header.dims, b"quarkstream", 0, *header.checksum or ()), b""
