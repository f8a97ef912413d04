"""Gauge files as other writers leave them."""

import re

import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream.io import lime

DIMS = (4, 2, 2, 6)
LINKS = oracle.links(DIMS)
NATURAL = np.ascontiguousarray(np.moveaxis(LINKS, 0, 4))
NUMBERS = list(map(repr, NATURAL.view(float).ravel().tolist()))
XML = (
    "<ildgFormat><field>su3gauge</field><precision>64</precision><lx>4</lx><ly>2</ly><lz>2</lz><lt>6</lt></ildgFormat>"
)
BINARY = lime.record_head("ildg-binary-data", LINKS.nbytes) + NATURAL.astype(">c16").tobytes()


@pytest.fixture
def load(tmp_path):
    def links(content, **options):
        (tmp_path / "conf").write_bytes(content)
        return qs.load_gauge(tmp_path / "conf", "cpu", **options).to_numpy()

    return links


@pytest.mark.parametrize(
    "xml",
    [
        XML.replace("<field>", "<!-- was <lx>2</lx><ly>4</ly> --><field>"),
        XML.replace("<lx>4", "<lx >\r\n 4\r\n").replace("<ly>2", '<ly unit="a"><![CDATA[2]]>'),
        re.sub("<(/?)", r"<\1i:", XML).replace("Format>", 'Format xmlns:i="http://www.lqcd.org/ildg">', 1),
        XML.replace("Format>", 'Format xsi:schemaLocation="an open quote>', 1),
        '\ufeff\n<?xml version="1.0" encoding="ISO-8859-1"?>\n' + XML + "\n\0\0rubbish",
    ],
)
def test_xml_is_parsed(load, xml):
    assert np.array_equal(load(lime.text_record("ildg-format", xml) + BINARY), LINKS)


def test_malformed_xml_is_named_and_can_be_overcome(load):
    content = lime.text_record("ildg-format", XML.replace("</field>", "</feld>")) + BINARY
    with pytest.raises(qs.InputError, match=r"XML is malformed.*--dims"):
        load(content)
    assert np.array_equal(load(content, dims=DIMS), LINKS)


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_final_newline(load, end):
    assert np.array_equal(load(lime.text_record("ildg-format", XML) + BINARY + end), LINKS)


@pytest.mark.parametrize(
    ("name", "xml"),
    [
        ("scidac-private-file-xml", "<scidacFile><dims>4 \n2 \n2 \n6</dims><volfmt>0</volfmt></scidacFile>"),
        ("grid-format", f"<F><dimension>{''.join(f'<elem>{n}</elem>' for n in DIMS)}</dimension></F>"),
    ],
)
def test_grids_records(load, name, xml):
    of_record = "<scidacRecord><datatype>GRID_D_LorentzVector4_ColourMatrix3</datatype></scidacRecord>"
    head = lime.text_record(name, xml) + lime.text_record("scidac-private-record-xml", of_record)
    assert np.array_equal(load(head + BINARY), LINKS)


def test_a_nersc_file_that_has_been_through_an_editor(load, tmp_path):
    qs.save_gauge(path := tmp_path / "plain.nersc", qs.GaugeField.from_numpy(LINKS, "cpu"))
    plain = path.read_bytes()
    for content in (plain + b"\n", plain.replace(b"END_HEADER\n", b"END_HEADER\r\n \r\n"), b"\xef\xbb\xbf" + plain):
        assert np.array_equal(load(content), LINKS)


@pytest.mark.parametrize("dtype", [">c16", "<c16", ">c8", "<c8"])
def test_raw_links(load, dtype):
    content = NATURAL.astype(dtype).tobytes()
    assert np.array_equal(load(content, dims=DIMS), LINKS.astype(dtype))
    with pytest.raises(qs.InputError, match=r"raw links.*--dims"):
        load(content)
    with pytest.raises(qs.InputError, match="the dimensions are wrong"):
        load(content, dims=(4, 2, 2, 12))


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(NUMBERS),
        "\ufeff# a title\r\n\r\n" + " \r\n".join(NUMBERS).upper() + "\r\n\r\n",
        "".join(f"  {real}\t{imag}\n" for real, imag in zip(NUMBERS[::2], NUMBERS[1::2])),
    ],
    ids=["plain", "windows", "pairs"],
)
def test_text_links(load, text):
    assert np.array_equal(load(text.encode(), dims=DIMS), LINKS)


def test_text_links_on_ranks(tmp_path):
    (tmp_path / "conf").write_text("\n".join(NUMBERS))

    def work():
        U = qs.load_gauge(tmp_path / "conf", "cpu", DIMS, "text")
        assert np.array_equal(U.to_numpy(), LINKS[(slice(None), *U.lattice.box)])

    on_ranks((2, 1, 1, 3), work)


def test_bad_text(load):
    for numbers, dims, cause in (
        (NUMBERS, None, "--dims"),
        (NUMBERS[:-5], DIMS, "6912 numbers of links, not 6907"),
        (NUMBERS[:3072], DIMS, r"SU\(2\)"),
        ([number.replace(".", ",") for number in NUMBERS], DIMS, r"not a list of numbers.*0,"),
    ):
        with pytest.raises(qs.InputError, match=cause):
            load("\n".join(numbers).encode(), dims=dims)
