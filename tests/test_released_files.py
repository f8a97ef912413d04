"""The files in `released` were written by version 0.1.0, and must never be remade. test_growth.py resumes its job."""

import shutil
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest

import quarkstream as qs
from quarkstream.dataflow import load_machine


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("released"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_propagator_without_a_checksum_loads_and_outlives_an_addition():
    numbers = (np.arange(16 * 144) * (1 + 2j)).reshape(2, 2, 2, 2, 4, 4, 3, 3)
    S = qs.load_propagator("propagator.h5", device="cpu")
    qs.save_propagator("propagator.h5", {"other": -S})
    assert np.array_equal(S.to_numpy(), numbers)
    assert np.array_equal(qs.load_propagator("propagator.h5", "propagator", device="cpu").to_numpy(), numbers)


def test_a_multigrid_setup_keeps_its_vectors_and_solves():
    D = qs.WilsonClover(qs.load_gauge("setup.ildg", "cpu"), mass=-0.2)
    setup = qs.Multigrid.load("setup.h5", D)
    setup.save("again.h5")
    with h5py.File("setup.h5") as old, h5py.File("again.h5") as new:
        assert abs(old["level0"][:] - new["level0"][:]).max() <= 2**-10  # orthonormalised again, in 16 bits
    D.solve(qs.point_source(D.U.lattice, spin=0, colour=0), solver=setup)
    assert D.last_solve.solver == "multigrid" and D.last_solve.iterations <= 6 and not D.last_solve.notes


def test_spectrum_output_is_analysed_as_it_was_stored():
    with h5py.File("spectrum.h5") as file:
        pion, plaquettes = file["correlators/pion"][:].mean(axis=0), file["configurations/plaquette"][:]
    analysis = qs.analyse("spectrum.h5")
    assert analysis.plaquette[0] == pytest.approx(plaquettes.mean())
    assert analysis.fits["pion"].effective_mass[1] == pytest.approx(np.arccosh((pion[1] + pion[3]) / 2 / pion[2]))


def test_results_that_took_an_open_field_for_periodic_are_not_carried_on():
    before = Path("open.h5").read_bytes()
    for go_on in (lambda: qs.run_job("open.toml"), lambda: qs.merge_results(["open.h5", "open.h5"], "both.h5")):
        with pytest.raises(qs.InputError, match=r"open\.ildg is open in time"):
            go_on()
    assert Path("open.h5").read_bytes() == before
    assert "is open in time" in qs.analyse("open.h5").notes[0]
    assert "is open in time" not in str(qs.analyse("job.h5").notes)


@pytest.mark.parametrize("name", ["sunway", "maia200", "a100", "h200", "tecorigin"])
def test_machine_files_keep_every_parameter(cli, name):
    path = Path(f"machine_{name}.toml")
    table = tomllib.loads(path.read_text())
    stated = {f"{section}.{key}" for section, keys in table.items() if isinstance(keys, dict) for key in keys}
    assert {key for key, _, _ in load_machine(path).parameters()} == stated
    size = ("--m", 256, "--n", 256, "--k", 256, "--dtype", "fp16", "--json")
    assert cli("simulate", path, "gemm", *size)["seconds"] > 0
    if "network" in table:
        assert (
            cli("simulate", path, "collective", "--op", "allreduce", "--chips", 4, "--bytes", 4096, "--json")["seconds"]
            > 0
        )
