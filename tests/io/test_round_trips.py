"""What is written reads back, and its checksums are those of the formats' definitions."""

import io
import struct
import zlib

import numpy as np
import oracle
import pytest
from oracle_files import rotated_xor
from standin import GpuStandIn
from threaded import on_ranks

import quarkstream as qs
from quarkstream.io import lime, payload
from quarkstream.io.formats import FORMATS
from quarkstream.io.load import GaugeReader

DIMS = (4, 6, 2, 10)
LINKS = oracle.links(DIMS)
NATURAL = np.ascontiguousarray(np.moveaxis(LINKS, 0, 4))
EVERY = [(name, precision) for name, entry in FORMATS.items() for precision in entry.precisions]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(payload, "PIECE_BYTES", 40_000)
    monkeypatch.setenv("QUARKSTREAM_THREADS", "3")


@pytest.mark.parametrize(("format", "precision"), EVERY)
def test_links_read_back_bit_for_bit(tmp_path, device, format, precision):
    path = tmp_path / "conf é 1"
    qs.save_gauge(path, qs.GaugeField.from_numpy(LINKS, device), format, precision)
    loaded = GaugeReader(path, device).load()
    assert (loaded.header.format, loaded.header.precision, loaded.U.lattice.dims) == (format, precision, DIMS)
    assert loaded.U.to_numpy().tobytes() == LINKS.astype(f"c{precision // 4}").astype(complex).tobytes()
    assert list(tmp_path.iterdir()) == [path]

    stored = NATURAL.astype(f">c{precision // 4}")
    if format in ("ildg", "scidac"):
        assert loaded.header.checksum == rotated_xor(map(zlib.crc32, stored.reshape(-1, 36)))
    elif format == "nersc":
        assert loaded.header.checksum == (stored.view(">u4").sum() % 2**32,)
    elif format == "milc":
        assert loaded.header.checksum == rotated_xor(stored.view(">u4").ravel())


def nersc_file(path, floating_point, dtype, rows, newline="\n"):
    stored = NATURAL[..., :rows, :].astype(dtype)
    lines = [
        "BEGIN_HEADER",
        f"CHECKSUM   =  {stored.view(dtype[0] + 'u4').sum() % 2**32:X} ",
        f"DATATYPE=4D_SU3_GAUGE{'_3x3' * (rows == 3)}",
        *(f"DIMENSION_{axis} = {extent}" for axis, extent in enumerate(DIMS, 1)),
        "CREATOR = Zoë",
        f"FLOATING_POINT = {floating_point}",
        "END_HEADER",
        "",
    ]
    path.write_bytes(newline.join(lines).encode() + stored.tobytes())
    return path


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("dtype", ["<c8", ">c8", "<c16", ">c16"])
def test_nersc_byte_orders_named_or_not(tmp_path, dtype, rows):
    bare = f"IEEE{4 * int(dtype[2:])}"
    for name, newline in ((bare, "\n"), (bare + {"<": "LITTLE", ">": "BIG"}[dtype[0]], "\r\n")):
        U = qs.load_gauge(nersc_file(tmp_path / "conf", name, dtype, rows, newline), "cpu")
        assert oracle.error(U.to_numpy(), LINKS) < 2 * np.finfo(dtype).resolution


@pytest.mark.parametrize("precision", [64, 32])
def test_a_nersc_header_has_eleven_digits_of_the_links_that_readers_compute(tmp_path, precision):
    qs.save_gauge(tmp_path / "conf", qs.GaugeField.from_numpy(LINKS, "cpu"), "nersc", precision)
    header = GaugeReader(tmp_path / "conf", "cpu").headers[0]
    first, second, _ = np.moveaxis(LINKS.astype(f"c{precision // 4}").astype(complex), -2, 0)
    first /= np.linalg.norm(first, axis=-1, keepdims=True)
    second -= first * (first.conj() * second).sum(-1, keepdims=True)
    second /= np.linalg.norm(second, axis=-1, keepdims=True)
    trace = (first[..., 0] + second[..., 1] + np.cross(first, second)[..., 2]).real.mean() / 3
    assert header.link_trace == pytest.approx(trace, rel=1e-11, abs=0)


def test_ildg_files_have_the_records_that_grid_demands(tmp_path):
    qs.save_gauge(path := tmp_path / "conf.ildg", qs.GaugeField.from_numpy(LINKS, "cpu"))
    types = [record.type for record in lime.records(io.BytesIO(path.read_bytes()), path.stat().st_size)]
    assert types[-4:] == ["ildg-format", "ildg-data-lfn", "ildg-binary-data", "scidac-checksum"]


def test_format_settles_what_the_plaquette_cannot(tmp_path):
    qs.save_gauge(tmp_path / "unit.dd", qs.unit_gauge(qs.Lattice(DIMS, "cpu")))
    assert (tmp_path / "unit.dd").read_bytes()[:24] == struct.pack("<4id", *DIMS[::-1], 3)
    assert qs.load_gauge(tmp_path / "unit.dd", "cpu", format="ddalphaamg").lattice.dims == DIMS
    assert qs.load_gauge(tmp_path / "unit.dd", "cpu", dims=DIMS).lattice.dims == DIMS


@pytest.mark.parametrize("format", ["ildg", "nersc", "milc", "openqcd", "ddalphaamg"])
@pytest.mark.parametrize("grid", [(2, 1, 1, 1), (1, 1, 2, 3), (2, 2, 1, 1)])
def test_ranks_read_and_write_the_same_file(tmp_path, format, grid):
    links, whole, copy = oracle.links((4, 4, 4, 6)).astype(np.complex64), tmp_path / "whole", tmp_path / "copy"
    qs.save_gauge(whole, qs.GaugeField.from_numpy(links, "cpu"), format)

    def work():
        U = qs.load_gauge(whole, "cpu")
        assert np.array_equal(U.to_numpy(), links[(slice(None), *U.lattice.box)])
        qs.save_gauge(copy, U, format)

    on_ranks(grid, work)
    assert np.array_equal(qs.load_gauge(copy, "cpu").to_numpy(), links)


def test_kernels_compile_for_a_gpu(tmp_path):
    card = GpuStandIn()
    U = qs.load_gauge(nersc_file(tmp_path / "conf", "IEEE64BIG", ">c16", 2), card)
    qs.save_gauge(tmp_path / "conf.oqcd", U)
    back = qs.from_pyquda(qs.to_pyquda(qs.load_gauge(tmp_path / "conf.oqcd", card)), card)
    assert oracle.error(back.to_numpy(), LINKS) < 1e-15


def test_convert_and_info(tmp_path, cli):
    def run(*arguments, fails=False):
        return cli(*arguments, "--device", "cpu", "--json", fails=fails)

    source, target = nersc_file(tmp_path / "in", "IEEE32BIG", ">c8", 3), tmp_path / "out.lime"
    assert run("convert", source, target)["precision"] == 32
    before, after = run("info", source), run("info", target)
    assert (after["format"], after["dims"], after["verified"]) == ("ildg", list(DIMS), ["checksum", "unitarity"])
    assert (after["plaquette"], after["link_trace"]) == (before["plaquette"], before["link_trace"])
    assert "out.lime: the file exists" in run("convert", source, target, fails=True)
    assert run("convert", source, target, "--force", "--format", "openQCD")["precision"] == 64
    assert "milc files is 32, not 64" in run("convert", source, tmp_path / "a.milc", "--precision", 64, fails=True)
    assert "unknown format 'nersk'" in run("convert", source, tmp_path / "a", "--format", "nersk", fails=True)
    assert "no folder" in run("convert", source, tmp_path / "missing" / "a", fails=True)
