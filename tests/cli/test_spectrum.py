import h5py
import numpy as np
import oracle
import pytest

import quarkstream as qs

DIMS = (2, 2, 2, 4)
KAPPA = ["--kappa", "0.12"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["one.nersc", "twö 2.lime"]
    for seed, name in enumerate(names):
        qs.save_gauge(name, qs.GaugeField.from_numpy(oracle.links(DIMS, seed, 0.3), "cpu"))
    return names


def dense_pion(seed):
    size = 12 * np.prod(DIMS)
    columns = oracle.dirac(
        oracle.links(DIMS, seed, 0.3), np.eye(size).reshape(size, *DIMS[::-1], 4, 3), 1 / 0.24 - 4, 1.5
    )
    S = np.linalg.solve(columns.reshape(size, size).T, np.eye(size, 12))
    return (abs(S) ** 2).reshape(DIMS[3], -1).sum(1)


def test_json_and_hdf5(files, device, cli):
    arguments = [*files, *KAPPA, "--csw", "1.5", "--device", device, "--out", "pion.h5"]
    assert f"{dense_pion(1)[2]:.10e}"[:8] in cli("spectrum", *arguments)
    result = cli("spectrum", *arguments, "--tol", "1e-12", "--json")  # over its own earlier output
    assert np.allclose(result["correlators"]["pion"], [dense_pion(0), dense_pion(1)], rtol=1e-9, atol=0)
    assert result["residual"] <= 1e-12 and result["iterations"] > 0 and result["ranks"] == 1
    seconds = result["seconds"]
    assert 0 < seconds["load"] + seconds["setup"] + seconds["solve"] <= seconds["total"]
    with h5py.File("pion.h5") as file:
        assert (file.attrs["version"], file.attrs["kappa"], file.attrs["tol"]) == (1, 0.12, 1e-12)
        assert file["correlators/pion"][:].tolist() == result["correlators"]["pion"]
        assert list(file["configurations/file"].asstr("utf-8")) == files
    with h5py.File("pion.h5", "r+") as file:
        file["correlators/mine"] = [1.5]
    assert "correlators/mine was added" in cli("spectrum", *arguments, fails=True)
    with h5py.File("pion.h5") as file:
        assert file["correlators/mine"][0] == 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --kappa or --mass"),
        ([*KAPPA, "--mass", "0.1"], "not both"),
        (["--kappa", "0"], "--kappa must be positive"),
        (["--mass", "nan"], "--mass must be finite"),
        (["--mass", "-4"], "--mass must be above"),
        ([*KAPPA, "--csw", "inf"], "--csw"),
        ([*KAPPA, "--tol", "0"], "--tol"),
        ([*KAPPA, "--solver", "gmres"], "--solver"),
        ([*KAPPA, "--device", "tpu"], "unknown device"),
        ([*KAPPA, "--device", "cuda:99"], "cuda:99"),
        ([*KAPPA, "--out", "nowhere/pion.h5"], "no folder nowhere"),
        ([*KAPPA, "--out", "."], "is a folder"),
        (KAPPA, "missing.lime: No such file"),
    ],
)
def test_options_are_checked_before_files(options, message, cli):
    assert message in cli("spectrum", "missing.lime", *options, fails=True)


def test_files_are_checked_before_the_first_solve(files, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(qs.WilsonClover, "solve", lambda *_, **__: pytest.fail("solved"))
    (tmp_path / "short").write_bytes((tmp_path / files[0]).read_bytes()[:-8])
    assert "short: the file is truncated" in cli("spectrum", *files, "short", *KAPPA, fails=True)
    qs.save_gauge("longer", qs.unit_gauge(qs.Lattice((2, 2, 2, 6), "cpu")))
    assert "longer: its time extent" in cli("spectrum", *files, "longer", *KAPPA, "--out", "pion.h5", fails=True)
    monkeypatch.setattr(type(qs.get_device("cpu")), "free_bytes", lambda _: 100_000)
    assert "one.nersc: a propagator on 2x2x2x4 needs" in cli("spectrum", *files, *KAPPA, "--device", "cpu", fails=True)


def test_no_data_is_lost(files, tmp_path, cli):
    with h5py.File("other.h5", "w") as file:
        file["precious"] = 1
    cli("spectrum", files[0], *KAPPA, "--out", "pion.h5")
    (tmp_path / "corrupt").write_bytes((tmp_path / files[0]).read_bytes()[:-8] + bytes(8))
    (tmp_path / "damaged.h5").write_bytes((tmp_path / "other.h5").read_bytes()[:900])
    (tmp_path / "truncated").write_bytes((tmp_path / files[0]).read_bytes()[:2000])
    (tmp_path / "notes.txt").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for out in (*files, "other.h5", "damaged.h5", "truncated", "notes.txt"):
        assert "would overwrite" in cli("spectrum", files[0], *KAPPA, "--out", out, fails=True)
    assert "corrupt: " in cli("spectrum", files[0], "corrupt", *KAPPA, "--out", "pion.h5", fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
