"""HDF5 propagators and PyQUDA's arrays."""

from types import SimpleNamespace

import h5py
import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs

DIMS = (4, 2, 6, 2)
PROPAGATOR = oracle.normal((*DIMS[::-1], 4, 4, 3, 3))


def test_propagators_read_back(tmp_path, device):
    path = tmp_path / "quark é.h5"
    arrays = {"light/point": PROPAGATOR, "strange": PROPAGATOR.astype(np.complex64)}
    qs.save_propagator(path, {name: qs.Propagator.from_numpy(a, device) for name, a in arrays.items()}, "<m>0.1</m>")
    for name, array in arrays.items():
        assert qs.load_propagator(path, name, device).to_numpy().tobytes() == array.tobytes()
        with h5py.File(path) as file:
            assert np.array_equal(file[name][:], array) and file[name].attrs["record_xml"] == b"<m>0.1</m>"
    with pytest.raises(qs.InputError, match="it has light/point, strange"):
        qs.load_propagator(path, device=device)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(qs.InputError, match=r"quark é\.h5: .*truncated"):
        qs.load_propagator(path, "strange", device)


@pytest.mark.parametrize(
    ("number", "of_file", "of_dataset"),
    [
        (">c16", {}, {}),
        (">c8", {"userblock_size": 1024}, {}),
        ("<c16", {}, {"chunks": (1, 2, 2, 2), "compression": "gzip"}),
        (np.clongdouble, {}, {}),
    ],
)
def test_propagators_stored_in_other_ways(tmp_path, device, number, of_file, of_dataset):
    stored = PROPAGATOR.astype(number)
    with h5py.File(tmp_path / "other.h5", "w", **of_file) as file:
        file.create_dataset("S", DIMS[::-1], np.dtype((number, (4, 4, 3, 3))), **of_dataset)[...] = stored
        file.create_dataset("unwritten", DIMS[::-1], file["S"].dtype)
    assert np.array_equal(qs.load_propagator(tmp_path / "other.h5", "S", device).to_numpy(), stored)
    assert not qs.load_propagator(tmp_path / "other.h5", "unwritten", device).to_numpy().any()


@pytest.mark.parametrize("number", [np.complex64, np.complex128])
def test_a_propagator_may_be_large_but_not_nan(tmp_path, device, number):
    array = (1e30 * PROPAGATOR).astype(number)
    qs.save_propagator(path := tmp_path / "S.h5", qs.Propagator.from_numpy(array, device))
    assert np.array_equal(qs.load_propagator(path, device=device).to_numpy(), array)
    array.flat[-5] = np.nan
    qs.save_propagator(path, qs.Propagator.from_numpy(array, device))
    with pytest.raises(qs.InputError, match="NaN"):
        qs.load_propagator(path, device=device)


def test_the_layout_is_that_of_qdp(data, tmp_path):
    original, name = data / "lalibe_clover_prop_t4.h5", "sh_sig2p0_n5/PS_up_4"
    S = qs.load_propagator(original, name, "cpu")
    qs.save_propagator(tmp_path / "copy.h5", S)
    with h5py.File(original) as theirs, h5py.File(tmp_path / "copy.h5") as ours:
        assert np.array_equal(S.to_numpy(), theirs[name][:])
        assert np.array_equal(ours["propagator"][:], theirs[name][:])
        assert ours["propagator"].id.get_type() == theirs[name].id.get_type()
    assert np.array_equal(qs.load_propagator(tmp_path / "copy.h5", device="cpu").to_numpy(), S.to_numpy())


@pytest.mark.parametrize(
    ("kind", "array", "leading"),
    [
        (qs.GaugeField, oracle.links(DIMS), 1),
        (qs.Spinor, oracle.spinor(DIMS).astype(np.complex64), 0),
        (qs.Spinor, oracle.spinor(DIMS, columns=2), 1),
        (qs.Propagator, PROPAGATOR, 0),
    ],
)
def test_pyquda_layout(device, kind, array, leading):
    x, y, z, t = DIMS
    expected = np.empty((*array.shape[:leading], 2, t, z, y, x // 2, *array.shape[leading + 4 :]), array.dtype)
    for site in np.ndindex(t, z, y, x):
        before = (slice(None),) * leading
        expected[(*before, sum(site) % 2, *site[:3], site[3] // 2)] = array[(*before, *site)]
    field = kind.from_numpy(array, device)
    assert np.array_equal(field.device.to_host(qs.to_pyquda(field)), expected)
    back = qs.from_pyquda(SimpleNamespace(latt_info=None, data=qs.to_pyquda(field)), device)
    assert type(back) is kind and back.to_numpy().tobytes() == array.tobytes()


def test_ranks_deal_in_their_boxes(tmp_path):
    qs.save_propagator(tmp_path / "whole.h5", qs.Propagator.from_numpy(PROPAGATOR, "cpu"))

    def work():
        S = qs.load_propagator(tmp_path / "whole.h5", device="cpu")
        qs.save_propagator(tmp_path / "copy.h5", qs.from_pyquda(qs.to_pyquda(S), lattice=S.lattice))

    on_ranks((2, 1, 3, 1), work)
    assert (tmp_path / "copy.h5").read_bytes() == (tmp_path / "whole.h5").read_bytes()


def test_a_natural_array_is_not_taken_for_pyqudas():
    with pytest.raises(qs.InputError, match="PyQUDA array has axes"):
        qs.from_pyquda(PROPAGATOR, "cpu")
