"""ILDG and SciDAC gauge files, which are LIME containers."""

import re
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from quarkstream.errors import InputError
from quarkstream.files import PROBE_BYTES
from quarkstream.io import lime
from quarkstream.io.header import Dims, Header, stated_integer, stated_real
from quarkstream.io.orders import NATURAL, TWO_ROWS
from quarkstream.lattice.geometry import check_dims

_LINK_RECORDS = {"ildg-binary-data": "ildg", "scidac-binary-data": "scidac"}
_XML = '<?xml version="1.0" encoding="UTF-8"?>'


def _tag(xml: str, name: str) -> str | None:
    """An element's text. Real files have XML that is malformed elsewhere, so no parser would do."""
    found = re.search(f"<{name}>([^<]*)</{name}>", xml)
    return found[1].strip() if found else None


def _stated_dims(ildg: str, scidac: str) -> Dims | None:
    extents = [text for name in ("lx", "ly", "lz", "lt") if (text := _tag(ildg, name))]
    listed = [words for words in (extents, (_tag(scidac, "dims") or "").split()) if words]
    stated = {check_dims([stated_integer("extent", word) for word in words]) for words in listed}
    if len(stated) > 1:
        raise InputError(f"the ILDG and SciDAC records give different dimensions: {' and '.join(map(str, stated))}")
    return stated.pop() if stated else None


def read_header(file: BinaryIO, size: int, dims: Dims | None) -> Header:
    records: dict[str, lime.Record] = {}
    for record in lime.records(file, size):
        if record.type in _LINK_RECORDS and records.keys() & _LINK_RECORDS:
            raise InputError("the file holds several fields, so it is not one gauge configuration")
        records[record.type] = record
    links = next((records[name] for name in _LINK_RECORDS if name in records), None)
    if links is None:
        raise InputError("the LIME file has no ildg-binary-data or scidac-binary-data record: it may be truncated")

    def text(name: str) -> str:
        _, offset, length = records.get(name, lime.Record(name, 0, 0))
        file.seek(offset)
        return file.read(min(length, PROBE_BYTES)).decode("latin-1")

    ildg, scidac_file, scidac = map(text, ("ildg-format", "scidac-private-file-xml", "scidac-private-record-xml"))
    if (content := _tag(ildg, "field") or "su3gauge") != "su3gauge":
        raise InputError(f"the file holds a field of type {content!r}, not an SU(3) gauge field")
    if re.search("Fermion|Propagator|Vector", content := _tag(scidac, "datatype") or ""):
        raise InputError(f"the file holds a {content!r}, not a gauge field")
    if (_tag(scidac_file, "volfmt") or "0") != "0":
        raise InputError("the file is one part of a multi-file SciDAC set: join the parts first")
    dims = _stated_dims(ildg, scidac_file) or dims
    if dims is None:
        raise InputError("the file does not state its dimensions: give them with --dims X,Y,Z,T (dims= in Python)")

    order = TWO_ROWS if _tag(ildg, "rows") == "2" else NATURAL
    by_size = 8 if links.size > 6 * order.numbers(dims) else 4
    width = {"32": 4, "F": 4, "64": 8, "D": 8}.get(_tag(ildg, "precision") or _tag(scidac, "precision") or "", by_size)
    header = Header(_LINK_RECORDS[links.type], dims, np.dtype(f">f{width}"), links.offset, order).filling(links.size)
    if "scidac-checksum" in records:
        sums = (stated_integer(name, _tag(text("scidac-checksum"), name) or "", 16) for name in ("suma", "sumb"))
        header = replace(header, checksum=tuple(sums))
    if plaquette := re.search(r"plaquette\s*=\s*([-+.\deE]+)", text("xlf-info")):
        header = replace(header, plaquette=stated_real("plaquette", plaquette[1]))
    return header


def template(format: str, dims: Dims, precision: int) -> Header:
    return Header(format, dims, np.dtype(f">f{precision // 8}"), checksum=(0, 0))


def _xml(root: str, attributes: str = "", **elements: object) -> str:
    body = "".join(f"<{name}>{value}</{name}>" for name, value in elements.items())
    return f"{_XML}<{root}{attributes}>{body}</{root}>"


def frame(header: Header) -> tuple[bytes, bytes]:
    """The records before and after the links, as QIO writes them."""
    x, y, z, t = header.dims
    letter = "D" if header.precision == 64 else "F"
    suma, sumb = (f"{word:08x}" for word in header.checksum or ())
    creator = _xml("info", creator="quarkstream")
    of_file = _xml("scidacFile", version="1.1", spacetime=4, dims=f"{x} {y} {z} {t} ", volfmt=0)
    of_record = _xml(
        "scidacRecord",
        version="1.1",
        date="Thu Jan  1 00:00:00 1970 UTC",  # so that equal fields give equal files
        recordtype=0,
        datatype=f"QDP_{letter}3_ColorMatrix",
        precision=letter,
        colors=3,
        spins=1,
        typesize=18 * header.dtype.itemsize,
        datacount=4,
    )
    before = (
        lime.text_record("scidac-private-file-xml", of_file + "\0", lime.BEGIN)
        + lime.text_record("scidac-file-xml", creator + "\0", lime.END)
        + lime.text_record("scidac-private-record-xml", of_record + "\0", lime.BEGIN)
        + lime.text_record("scidac-record-xml", creator + "\0")
    )
    if header.format == "ildg":
        space = ' xmlns="http://www.lqcd.org/ildg"'
        of_links = _xml(
            "ildgFormat", space, version="1.0", field="su3gauge", precision=header.precision, lx=x, ly=y, lz=z, lt=t
        )
        before += lime.text_record("ildg-format", of_links)
    checksum = _xml("scidacChecksum", version="1.0", suma=suma, sumb=sumb)
    return (
        before + lime.record_head(f"{header.format}-binary-data", header.nbytes),
        lime.text_record("scidac-checksum", checksum + "\0", lime.END),
    )
