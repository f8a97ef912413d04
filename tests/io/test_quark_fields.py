"""HDF5 propagators and PyQUDA's arrays."""

import zlib
from types import SimpleNamespace

import h5py
import numpy as np
import oracle
import pytest
from oracle_files import rotated_xor
from threaded import on_ranks

import quarkstream as qs
from quarkstream import progress

DIMS = (4, 2, 6, 2)
PROPAGATOR = oracle.normal((*DIMS[::-1], 4, 4, 3, 3))


def fill(dataset, array):
    """h5py's own assignment cannot handle QDP++'s arrays of arrays."""
    stored = np.ascontiguousarray(array, np.empty(0, dataset.dtype).dtype)
    dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, stored, dataset.id.get_type())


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


@pytest.mark.parametrize("number", [np.complex64, np.complex128])
def test_damage_to_a_propagator_is_found(tmp_path, device, number):
    array, path = PROPAGATOR.astype(number), tmp_path / "S.h5"
    damaged = array.copy()
    damaged[1, 2, 1, 3] = 0
    big_endian = array.dtype.newbyteorder(">")
    qs.save_propagator(path, qs.Propagator.from_numpy(array, device))
    with h5py.File(path, "r+") as file:
        stated = file["propagator"].attrs["scidac_checksum"]
        for name, stored, options in (("packed", number, {"compression": "gzip"}), ("swapped", big_endian, {})):
            file.create_dataset(name, DIMS[::-1], np.dtype((stored, (4, 4, 3, 3))), **options)[...] = array
            file[name].attrs["scidac_checksum"] = stated
    sites = array.astype(big_endian).reshape(-1, 144)
    assert tuple(int(word, 16) for word in stated.split()) == rotated_xor(map(zlib.crc32, sites))
    for name in ("propagator", "packed", "swapped"):
        assert np.array_equal(qs.load_propagator(path, name, device).to_numpy(), array)
        with h5py.File(path, "r+") as file:
            fill(file[name], damaged)
        with pytest.raises(qs.InputError, match=f"corrupt: the checksum of '{name}'"):
            qs.load_propagator(path, name, device)
        with h5py.File(path, "r+") as file:  # as version 0.1.0 and QDP++ write it
            del file[name].attrs["scidac_checksum"]
        assert np.array_equal(qs.load_propagator(path, name, device).to_numpy(), damaged)


def test_saving_keeps_all_else_in_the_file(tmp_path):
    path, S = tmp_path / "S.h5", qs.Propagator.from_numpy(PROPAGATOR, "cpu")
    qs.save_propagator(path, {"light/up": S, "light/down": S})
    with h5py.File(path, "r+") as file:
        file["pion"], file.attrs["beta"] = [1.0, 2.0], 6.0
    qs.save_propagator(path, 2 * S)
    size = path.stat().st_size
    qs.save_propagator(path, {"/light/down": -S})
    assert path.stat().st_size < size + 10_000
    for name, factor in (("light/up", 1), ("light/down", -1), (None, 2)):
        assert np.array_equal(qs.load_propagator(path, name, "cpu").to_numpy(), factor * PROPAGATOR)
    with h5py.File(path) as file:
        assert list(file["pion"]) == [1, 2] and file.attrs["beta"] == 6
    before = path.read_bytes()
    for names in (["pion"], ["light"], ["pion/up"], [""], ["a", "a/b"]):
        with pytest.raises(qs.InputError, match="name"):
            qs.save_propagator(path, dict.fromkeys(names, S))
    assert path.read_bytes() == before


def test_a_save_does_not_undo_one_that_overtook_it(tmp_path):
    path, S = tmp_path / "S.h5", qs.Propagator.from_numpy(PROPAGATOR, "cpu")

    def overtake(task, fraction):
        with progress.listening(lambda *_: None):
            qs.save_propagator(path, {"fast": S})

    with progress.listening(overtake), pytest.raises(qs.InputError, match="another program"):
        qs.save_propagator(path, {"slow": S})
    assert np.array_equal(qs.load_propagator(path, "fast", "cpu").to_numpy(), PROPAGATOR)


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 2, 2, 2)}])
def test_qlua_has_x_slowest(tmp_path, device, options):
    with h5py.File(path := tmp_path / "qlua.h5", "w") as file:
        file[".PropagatorDouble3"] = np.dtype((np.dtype((">c16", (3, 3))), (4, 4)))
        dataset = file.create_dataset("S", DIMS, file[".PropagatorDouble3"], **options)
        fill(dataset, np.einsum("tzyx...->xyzt...", PROPAGATOR))
        dataset.attrs[".kind"] = np.bytes_(b"LatticeDiracPropagator")
    S = qs.load_propagator(path, device=device)
    assert S.lattice.dims == DIMS and np.array_equal(S.to_numpy(), PROPAGATOR)
    qs.save_propagator(path, {"ours": S})

    def work():
        for name in ("S", "ours"):
            S = qs.load_propagator(path, name, "cpu")
            assert np.array_equal(S.to_numpy(), PROPAGATOR[S.lattice.box])

    on_ranks((2, 1, 3, 1), work)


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
