"""Open fields pass through every format, and Schrödinger-functional ones are refused by name."""

import struct

import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream.io import lime
from quarkstream.io.formats import FORMATS

DIMS = (4, 2, 4, 6)
OPEN = oracle.links(DIMS)
OPEN[3, -1] = 0


@pytest.mark.parametrize(("format", "bits"), [(name, n) for name, entry in FORMATS.items() for n in entry.precisions])
def test_open_fields_read_back(tmp_path, device, format, bits):
    qs.save_gauge(tmp_path / "conf", qs.GaugeField.from_numpy(OPEN, device), format, bits)
    U = qs.load_gauge(tmp_path / "conf", device)
    assert U.boundary.is_open and np.array_equal(U.to_numpy(), OPEN.astype(f"c{bits // 4}"))


def test_two_zero_rows_are_a_zero_link(tmp_path):
    rows = np.moveaxis(OPEN, 0, 4)[..., :2, :].astype(">c16").tobytes()
    head = lime.text_record("ildg-format", "<f><rows>2</rows></f>") + lime.record_head("ildg-binary-data", len(rows))
    (tmp_path / "conf").write_bytes(head + rows)
    U = qs.load_gauge(tmp_path / "conf", "cpu", DIMS)
    assert U.boundary.is_open and oracle.error(U.to_numpy(), OPEN) < 1e-15


def test_zero_links_elsewhere_are_no_boundary(tmp_path):
    (tmp_path / "conf").write_bytes(np.moveaxis(np.roll(OPEN, 1, 1), 0, 4).tobytes())
    with pytest.raises(qs.InputError, match="on the last slice"):
        qs.load_gauge(tmp_path / "conf", "cpu", DIMS)


def test_openqcds_own_files(data, tmp_path):
    U = qs.load_gauge(original := data / "openqcd_open_4448.oqcd", "cpu")
    qs.save_gauge(copy := tmp_path / "copy.oqcd", U)
    assert U.boundary.is_open and copy.read_bytes()[24:] == original.read_bytes()[24:]
    with pytest.raises(qs.InputError, match="has open-SF"):
        qs.load_gauge(data / "openqcd_opensf_4448.oqcd", "cpu")


def write_with_a_further_slice(path, links, angles):
    """openQCD's header: the plaquettes of N slices, and those of the fixed slice N, over 6 N L³."""
    further = np.broadcast_to(np.diag(np.exp(1j * np.array(angles))), links[:, :1].shape)
    longer, total = np.concatenate([links, further], 1), 9 * np.prod(DIMS[:3])
    for mu in range(4):
        for nu in range(mu):
            one, other = (longer[a] @ np.roll(longer[b], -1, 3 - a) for a, b in ((mu, nu), (nu, mu)))
            total += (one.conj() * other)[:-1].real.sum()
    qs.save_gauge(path, qs.GaugeField.from_numpy(links, "cpu"), "openqcd")
    content = path.read_bytes()
    path.write_bytes(content[:16] + struct.pack("<d", total / (6 * np.prod(DIMS))) + content[24:])


@pytest.mark.parametrize("roughness", [0, 0.1, 0.4])
@pytest.mark.parametrize("name", ["Schrödinger-functional", "open-SF"])
def test_schroedinger_functional_fields_are_named(tmp_path, name, roughness):
    links = qs.random_gauge(qs.Lattice(DIMS, "cpu"), roughness + 1e-4, seed=1).to_numpy()
    if name != "open-SF":
        links[:3, 0] = np.diag(np.exp(1j * np.array([-0.2, 0, 0.2])))
    write_with_a_further_slice(tmp_path / "conf", links, [-0.3, 0.1, 0.2])

    def work():
        with pytest.raises(qs.InputError, match=f"has {name}"):
            qs.load_gauge(tmp_path / "conf", "cpu")

    on_ranks((1, 1, 1, 3), work)
