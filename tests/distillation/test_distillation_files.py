import pickle

import h5py
import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs

LINKS = oracle.links((2, 2, 6, 4), roughness=0.3)
MOMENTA, PATHS = [(0, 0, 0), (0, 0, 1)], ["", "x", "y", "z"]
CHANNELS = [qs.two_pions(0)], [qs.baryon_operator("u", "d", "u")]


@pytest.fixture(scope="module")
def made():
    U = qs.GaugeField.from_numpy(LINKS, "cpu")
    modes, D = qs.laplacian_eigenpairs(U, 3), qs.WilsonClover(U, mass=0.3)
    return modes, [qs.perambulator(D, modes, t) for t in range(4)], qs.meson_elementals(modes, MOMENTA, PATHS, U)


def correlators(modes, perambulators):
    space = qs.Distillation(modes, {"u": perambulators, "d": perambulators})
    return np.array([space.correlators(channel, 2) for channel in CHANNELS])


@pytest.mark.parametrize("suffix", ["h5", "npy"])
def test_round_trips(made, tmp_path, suffix):
    modes, perambulators, elementals = made
    files = [tmp_path / f"{name}.{suffix}" for name in "abc"]
    for save, file, item in zip((qs.save_modes, qs.save_perambulators, qs.save_elementals), files, made):
        save(file, item)
    back = qs.load_modes(files[0], "cpu")
    assert np.array_equal(back.vectors.to_numpy(), modes.vectors.to_numpy())
    assert np.array_equal(back.values, modes.values) or suffix == "npy"
    assert np.array_equal(correlators(back, qs.load_perambulators(files[1], back)), correlators(modes, perambulators))
    found = qs.load_elementals(files[2], back, momenta=MOMENTA)
    assert np.array_equal(found, elementals) and found.label == elementals.label


def test_easydistillations_layouts(made, tmp_path):
    """Its files may be in single precision, and hold more vectors than are used."""
    modes, perambulators, _ = made
    np.save(tmp_path / "V.npy", modes.vectors.to_numpy().swapaxes(0, 1).astype(">c8"))
    np.save(tmp_path / "tau.npy", np.array([np.roll(tau, -t, axis=0) for t, tau in enumerate(perambulators)], "c8"))
    single = qs.load_modes(tmp_path / "V.npy", "cpu")
    assert oracle.error(correlators(single, perambulators), correlators(modes, perambulators)) < 1e-5
    fewer = qs.load_perambulators(tmp_path / "tau.npy", qs.load_modes(tmp_path / "V.npy", "cpu", count=2))
    assert oracle.error(fewer[3], perambulators[3][..., :2, :2]) < 1e-6
    np.save(tmp_path / "old.npy", modes.vectors.to_numpy()[:2])
    with pytest.raises(qs.InputError, match="not orthonormal"):
        qs.load_modes(tmp_path / "old.npy", "cpu")


def test_ranks_share_a_file_of_modes(made, tmp_path):
    qs.save_modes(tmp_path / "one.h5", made[0])
    on_ranks((1, 1, 3, 2), lambda: qs.save_modes(tmp_path / "six.h5", qs.load_modes(tmp_path / "one.h5", "cpu")))
    assert np.array_equal(qs.load_modes(tmp_path / "six.h5", "cpu").vectors.to_numpy(), made[0].vectors.to_numpy())


def test_damage_is_noticed(made, tmp_path):
    qs.save_perambulators(path := tmp_path / "tau.h5", made[1])
    whole = path.read_bytes()
    for place in range(0, len(whole), 211):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            found = qs.load_perambulators(path)
        except qs.InputError:
            continue
        assert all(np.array_equal(a, b) and a.label == b.label for a, b in zip(found, made[1], strict=True))
    path.write_bytes(whole[:-100])
    with pytest.raises(qs.InputError, match="truncated"):
        qs.load_perambulators(path)


def test_wrong_files(made, tmp_path):
    modes, perambulators, elementals = made
    for suffix in ("h5", "npy"):
        qs.save_modes(tmp_path / f"V.{suffix}", modes)
        with pytest.raises(qs.InputError, match="would overwrite"):
            qs.save_elementals(tmp_path / f"V.{suffix}", elementals)
        with pytest.raises(qs.InputError, match=r"holds quarkstream modes|should have axes"):
            qs.load_perambulators(tmp_path / f"V.{suffix}", modes)
    with pytest.raises(qs.InputError, match="cannot name its source times"):
        qs.save_perambulators(tmp_path / "tau.npy", perambulators[1:])
    with h5py.File(tmp_path / "V.h5", "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(qs.InputError, match="version 2"):
        qs.load_modes(tmp_path / "V.h5", "cpu")


def test_a_perambulator_is_an_array(made):
    tau = made[1][2]
    assert type(abs(tau)) is type(tau[0]) is np.ndarray and isinstance(tau.sum(), complex)
    assert pickle.loads(pickle.dumps(tau)).label == tau.label
