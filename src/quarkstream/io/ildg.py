"""ILDG and SciDAC gauge files, which are LIME containers."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError, XMLPullParser

import numpy as np

from quarkstream.errors import InputError
from quarkstream.files import PROBE_BYTES
from quarkstream.io import lime
from quarkstream.io.header import Dims, Header, stated_integer
from quarkstream.io.orders import NATURAL, TWO_ROWS
from quarkstream.lattice.geometry import check_dims

_LINK_RECORDS = {"ildg-binary-data": "ildg", "scidac-binary-data": "scidac"}
_QUARKS = re.compile("Fermion|Propagator|Spin|(?<!Lorentz)Vector")
_XML = '<?xml version="1.0" encoding="UTF-8"?>'


def _elements(xml: str) -> dict[str, str]:
    """The text of each element, as far as the XML is well formed: real files have a NUL or worse at the end."""
    parser: Any = XMLPullParser()
    found: dict[str, str] = {}
    # Attributes and name spaces say nothing that we need, and MILC has left their quotes open.
    parser.feed(re.sub(r"<(/?)(?:[\w.-]+:)?([\w.-]+)(?:\s[^<>]*?)?(/?)>", r"<\1\2\3>", xml.strip()))
    with suppress(ParseError):
        for _, element in parser.read_events():
            found.setdefault(element.tag, " ".join(element.itertext()).strip())
    return found


def _stated_dims(ildg: dict[str, str], scidac: dict[str, str], grid: dict[str, str]) -> Dims | None:
    extents = [ildg[name] for name in ("lx", "ly", "lz", "lt") if ildg.get(name)]
    listed = [words for words in (extents, scidac.get("dims", "").split(), grid.get("dimension", "").split()) if words]
    stated = {check_dims([stated_integer("extent", word) for word in words]) for words in listed}
    if len(stated) > 1:
        raise InputError(f"the file's records give different dimensions: {' and '.join(map(str, stated))}")
    return stated.pop() if stated else None


def _check_content(types: list[str], ildg: dict[str, str], scidac: dict[str, str]) -> None:
    if (content := ildg.get("field") or "su3gauge") != "su3gauge":
        group = re.fullmatch(r"su(\d+)gauge", content)
        held = f"SU({group[1]}) links" if group else f"a field of type {content!r}"
        raise InputError(f"the file holds {held}, not an SU(3) gauge field")
    if _QUARKS.search(content := scidac.get("datatype", "")):
        raise InputError(f"the file holds a propagator or quark field ({content!r}), not a gauge field")
    if any("propagator" in name for name in types):
        raise InputError("the file holds a propagator, not a gauge field")
    if not (fields := sum(name in _LINK_RECORDS for name in types)):
        raise InputError("the LIME file has no ildg-binary-data or scidac-binary-data record: it may be truncated")
    if fields > 1:
        raise InputError("the file holds several fields, as a propagator's does, so it is not one gauge configuration")


def read_header(file: BinaryIO, size: int, dims: Dims | None) -> Header:
    listed = list(lime.records(file, size))
    records = {record.type: record for record in listed}

    def text(name: str) -> str:
        _, offset, length = records.get(name, lime.Record(name, 0, 0))
        file.seek(offset)
        return file.read(min(length, PROBE_BYTES)).decode("utf-8-sig", "replace")

    names = ("ildg-format", "scidac-private-file-xml", "scidac-private-record-xml", "grid-format", "scidac-checksum")
    ildg, scidac_file, scidac, grid, sums = (_elements(text(name)) for name in names)
    _check_content([record.type for record in listed], ildg, scidac)
    if (scidac_file.get("volfmt") or "0") != "0":
        raise InputError("the file is one part of a multi-file SciDAC set: join the parts first")
    dims = _stated_dims(ildg, scidac_file, grid) or dims
    if dims is None:
        cause = "'s XML is malformed, or lacks" if "ildg-format" in records else " does not state"
        raise InputError(f"the file{cause} its dimensions: give them with --dims X,Y,Z,T (dims= in Python)")

    links = next(records[name] for name in _LINK_RECORDS if name in records)
    order = TWO_ROWS if ildg.get("rows") == "2" else NATURAL
    by_size = 8 if links.size > 6 * order.numbers(dims) else 4
    width = {"32": 4, "F": 4, "64": 8, "D": 8}.get(ildg.get("precision") or scidac.get("precision", ""), by_size)
    header = Header(_LINK_RECORDS[links.type], dims, np.dtype(f">f{width}"), links.offset, order).filling(links.size)
    if "scidac-checksum" in records:
        header = replace(header, checksum=tuple(stated_integer(key, sums.get(key, ""), 16) for key in ("suma", "sumb")))
    if plaquette := re.search(r"plaquette\s*=\s*([-+]?\.?\d+\.?\d*([eE][-+]?\d+)?)", text("xlf-info")):
        header = replace(header, plaquette=float(plaquette[1]), is_plaquette_a_remark=True)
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
        # Grid insists on a logical file name. This one is no catalogue's, and equal fields have equal ones.
        before += lime.text_record("ildg-data-lfn", f"lfn://quarkstream/{suma}{sumb}\0")
    checksum = _xml("scidacChecksum", version="1.0", suma=suma, sumb=sumb)
    return (
        before + lime.record_head(f"{header.format}-binary-data", header.nbytes),
        lime.text_record("scidac-checksum", checksum + "\0", lime.END),
    )
