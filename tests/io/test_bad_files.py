"""Any file gives the right links or a one-line error that names it."""

import gzip
import json
import os
import re
import resource
import struct
import tracemalloc

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quarkstream as qs
from quarkstream.cli import main
from quarkstream.io import lime
from quarkstream.io.formats import FORMATS

DIMS = (2, 4, 2, 2)
LINKS = oracle.links(DIMS)
fuzz = settings(max_examples=120, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "conf.7"


@pytest.fixture(scope="module")
def good(path):
    U, contents = qs.GaugeField.from_numpy(LINKS, "cpu"), {}
    for format in FORMATS:
        qs.save_gauge(path, U, format)
        contents[format] = path.read_bytes()
    return contents


def load(path, content, **options):
    """The links, or the cause of the error."""
    path.write_bytes(content)
    try:
        return qs.load_gauge(path, "cpu", **options).to_numpy()
    except qs.InputError as error:
        assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
        return str(error).removeprefix(f"{path}: ")


def bare(links):
    stored = np.moveaxis(links, 0, 4).astype(">c16").tobytes()
    return lime.record_head("ildg-binary-data", len(stored)) + stored


@pytest.mark.parametrize("format", FORMATS)
def test_truncation_and_corruption(path, good, format):
    content = good[format]
    assert "truncated" in load(path, content[:-1000])
    assert re.search("longer|corrupt", load(path, content + b"x" * 200))
    damaged = content[:4000] + bytes(8) + content[4008:]
    assert ("not unitary" if format in ("openqcd", "ddalphaamg") else "checksum") in load(path, damaged)
    assert "lattice is 2x4x2x2, not 4x2x2x2" in load(path, content, dims=(4, 2, 2, 2))


def test_wrong_observables(path, good):
    for key, cause in ((b"PLAQUETTE", "plaquette is"), (b"LINK_TRACE", "link trace is")):
        assert cause in load(path, re.sub(key + rb" = \S+", key + b" = 0.5", good["nersc"]))
    content = good["openqcd"]
    assert "read as ddalphaamg" in load(path, content[:16] + struct.pack("<d", 1.5) + content[24:])


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_wrong_note_counts_only_without_a_checksum(path, good, capsys):
    note = lime.text_record("xlf-info", "plaquette = 0.6\n")
    assert "plaquette is" in load(path, note + bare(LINKS), dims=DIMS)
    with pytest.warns(UserWarning, match="a note in it says 0.6. The checksum is right"):
        assert np.array_equal(load(path, note + good["ildg"]), LINKS)
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(path), "--device", "cpu", "--json"])
    out, errors = capsys.readouterr()
    assert "plaquette" not in json.loads(out)["verified"]
    assert errors.count(f"warning: {path}: the plaquette is") == 1 and "Warning" not in errors


@pytest.mark.parametrize(("numbers", "content"), [(32, "SU(2)"), (128, "SU(4)"), (288, "propagator"), (24, "quark")])
@pytest.mark.parametrize("width", [4, 8])
def test_other_fields_are_named_by_their_size(path, good, numbers, content, width):
    zeros = bytes(32 * numbers * width)
    assert content in load(path, lime.record_head("ildg-binary-data", len(zeros)) + zeros, dims=DIMS)
    assert content in load(path, good["nersc"][: -LINKS.nbytes] + zeros)


def test_other_fields_are_named_by_what_they_say(path, good):
    assert "SU(2)" in load(path, good["ildg"].replace(b"su3gauge", b"su2gauge"))
    assert "SU(4)" in load(path, good["nersc"].replace(b"SU3_GAUGE_3x3", b"SU4_GAUGE_4x4"))
    assert "propagator" in load(path, lime.text_record("propagator-type", "DiracFermion_Sink") + bare(LINKS) * 12)
    for order in "<>":
        assert "MILC propagator" in load(path, struct.pack(f"{order}5i", 12781, *DIMS) + bytes(999))
    for datatype in ("USQCD_F3_DiracFermion", "GRID_D_SpinMatrix4_ColourMatrix3", "QDP_F3_ColorVector"):
        record = lime.text_record("scidac-private-record-xml", f"<r><datatype>{datatype}</datatype></r>")
        assert "propagator or quark field" in load(path, record + bare(LINKS))
    quark = path.with_name("quark.h5")
    qs.save_propagator(quark, qs.point_source(qs.Lattice(DIMS, "cpu")))
    assert "holds propagators" in load(path, quark.read_bytes())
    quark.write_bytes(good["milc"])
    with pytest.raises(qs.InputError, match="holds a gauge field"):
        qs.load_propagator(quark, device="cpu")
    quark.unlink()


@pytest.mark.parametrize(
    ("extent", "cause"), [(3, "even"), (0, "even"), (-4, "even"), (2**19, "truncated"), (2**30, "2^31 sites")]
)
def test_absurd_extents_allocate_nothing(path, good, extent, cause):
    tracemalloc.start()
    assert cause in load(path, good["milc"][:4] + struct.pack("<i", extent) + good["milc"][8:])
    assert cause in load(path, good["nersc"].replace(b"DIMENSION_1 = 2", b"DIMENSION_1 = %d" % extent))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_a_file_too_big_for_memory_is_refused(path):
    path.write_bytes(struct.pack("<4id", 256, 128, 128, 128, 1.8))
    os.truncate(path, 24 + 576 * 2**29)
    with pytest.raises(qs.OutOfMemoryError, match=r"conf\.7: loading a lattice of 128x128x128x256 needs"):
        qs.load_gauge(path, "cpu")
    path.unlink()


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "NaN"), (0, "not unitary"), (1, "not unitary")])
def test_bad_links_are_neither_read_nor_written(path, device, value, cause):
    links = LINKS.copy()
    links[3, 1, 0, 2, 1] = value
    path.write_bytes(bare(links))
    with pytest.raises(qs.InputError, match=f"1 of 128 links .*{cause}"):
        qs.load_gauge(path, device, DIMS)
    U = qs.GaugeField.empty(qs.Lattice(DIMS, device))
    U.read_from(U.device.asarray(links))  # unchecked, as a user's kernel would write them
    with pytest.raises(qs.InputError, match=cause):
        qs.save_gauge(path, U)
    assert path.read_bytes() == bare(links)


def test_other_things_than_gauge_files(path, good):
    assert "empty" in load(path, b"")
    assert "gzip" in load(path, gzip.compress(good["nersc"]))
    assert "no known format" in load(path, b"kappa = 0.135\n" * 9)
    assert "several fields" in load(path, good["ildg"] * 2)
    assert "--dims" in load(path, bare(LINKS))
    with pytest.raises(qs.InputError, match="folder"):
        qs.load_gauge(path.parent, "cpu")


def test_a_failed_write_keeps_the_old_file(path, good):
    path.write_bytes(good["milc"])
    U, limits = qs.load_gauge(path, "cpu"), resource.getrlimit(resource.RLIMIT_FSIZE)
    qs.save_gauge(os.fspath(path) + ".warm", U)
    os.remove(os.fspath(path) + ".warm")
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"conf\.7"):
            qs.save_gauge(path, U)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == good["milc"]


@pytest.mark.parametrize("format", FORMATS)
@fuzz
@given(data=st.data())
def test_edited_files(path, good, format, data):
    content = good[format]
    header = len(content) - LINKS.nbytes // (2 if format == "milc" else 1)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, header) | st.integers(-300, -1) | st.integers(0, len(content)))
        new = data.draw(st.binary(max_size=8) | st.text("0123456789-e. \n", max_size=8).map(str.encode))
        removed = data.draw(st.sampled_from([len(new), len(new), len(new), 0, 1, 10**6]))
        content = content[:at] + new + content[at:][removed:]
    result = load(path, content)
    # Without a checksum, a change far down in the digits cannot be seen.
    tolerance = {"milc": 1e-7, "openqcd": 1e-6, "ddalphaamg": 1e-6}.get(format, 0)
    assert isinstance(result, str) or abs(result - LINKS).max() <= tolerance


@fuzz
@given(st.sampled_from([b"", lime.MAGIC, b"BEGIN_HEADER\n", b"\x87N\0\0", b"\2\0\0\0" * 4]), st.binary(max_size=400))
def test_noise(path, start, noise):
    assert isinstance(load(path, start + noise), str)


@fuzz
@given(st.data())
def test_any_value_in_a_text_header(path, good, data):
    value = data.draw(st.text(max_size=12) | st.integers().map(str) | st.floats().map(str)).encode()
    key = data.draw(st.sampled_from(re.findall(rb"(\w+) = ", good["nersc"][:500])))
    nersc = re.sub(key + rb" = .*", lambda _: key + b" = " + value, good["nersc"], count=1)
    tags = {"field": "su3gauge", "precision": 64, "rows": 3, **dict(zip(("lx", "ly", "lz", "lt"), DIMS))}
    tags[data.draw(st.sampled_from(list(tags)))] = value.decode()
    ildg = lime.text_record("ildg-format", "".join(f"<{k}>{v}</{k}>" for k, v in tags.items())) + bare(LINKS)
    for result in (load(path, nersc), load(path, ildg)):
        assert isinstance(result, str) or np.array_equal(result, LINKS)
