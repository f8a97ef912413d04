"""Jobs, `spectrum` and fits on open fields."""

import json
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from synthetic import covariance, draw, write

import quarkstream as qs

DIMS = (2, 2, 2, 8)
JOB = """configurations = "c.*"
device = "cpu"
action = { csw = 1.0, cf = 0.9 }
quarks.l.mass = 0.3
measure.hadrons = ["pion", "nucleon"]
"""
CURRENT = 'three_point.v = { hadron = "pion", quark = "l", separations = [2], currents = ["gt"] }\n'


@pytest.fixture(autouse=True)
def U(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    qs.save_gauge("c.0", field := qs.random_gauge(qs.Lattice(DIMS, "cpu"), 0.3, seed=1, boundary="open"))
    return field


def run(text):
    Path("job.toml").write_text(text)
    return qs.run_job("job.toml")


def test_correlators_are_by_lattice_time_from_the_middle(U, cli):
    qs.save_gauge("c.1", qs.random_gauge(U.lattice, 0.3, seed=2))
    assert "its time is periodic" in run(JOB + CURRENT).failed["c.1"]
    D = qs.WilsonClover(U, mass=0.3, csw=1.0, cf=0.9)
    S = D.solve(qs.point_source(U.lattice, (0, 0, 0, 4)))
    pion, three = qs.meson(S, S).real, qs.three_point(D.solve(qs.meson_sequential_source(S, 6)), S, ["gt"])
    with h5py.File("job.h5") as file:
        assert oracle.error(file["correlators/pion.l-l.point.point"][0], pion) < 1e-9 and pion[0] == pion[7] == 0
        assert oracle.error(file["positions/nucleon.l-l-l.point.point"][0, 0], qs.nucleon(S, S)) < 1e-9
        assert oracle.error(file["three_point/v.quark"][0, 0, 0, :, 0], three) < 1e-9
        assert file["configurations/plaquette"][0] == qs.plaquette(U)
    result = cli("spectrum", "c.0", "--mass", 0.3, "--csw", 1, "--cf", 0.9, "--out", "pion.h5", "--json")
    assert oracle.error(result["correlators"]["pion"][0], pion) < 1e-9
    assert qs.analyse("pion.h5").fits["pion"].effective_mass[:2] == pytest.approx(np.log(pion[4:6] / pion[5:7]))
    assert run(JOB + CURRENT + "sources.point = { positions = [0, 0, 0, 4], random = 2 }").measured == ["c.0"]
    with h5py.File("job.h5") as file:
        assert file["sites/point"][0, :, 3].tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("sources.s.positions = [0, 0, 0, 0]", "live on 1 to 6"),
        ("sources.s.positions = [[0, 0, 0, 2], [0, 0, 0, 3]]", "give each its own source"),
        (CURRENT.replace("[2]", "[3]"), "open edge"),
    ],
)
def test_the_edges_are_refused_before_any_solve(monkeypatch, table, cause):
    monkeypatch.setattr(qs.WilsonClover, "solve", lambda *_, **__: pytest.fail("solved"))
    with pytest.raises(qs.InputError, match=cause):
        run(JOB + table)


def test_spectrum_takes_a_source(U, cli):
    qs.save_gauge("periodic", V := qs.random_gauge(U.lattice, 0.3, seed=2))
    S = qs.WilsonClover(V, mass=0.3).solve(qs.point_source(V.lattice, (1, 0, 1, 5)))
    found = cli("spectrum", "periodic", "--mass", 0.3, "--source", "1,0,1,5", "--json")["correlators"]["pion"][0]
    assert oracle.error(found, np.roll(qs.meson(S, S), -5)) < 1e-9
    assert "live on 1 to 6" in cli("spectrum", "c.0", "--mass", 0.3, "--source", "0,0,0,7", fails=True)
    assert "outside 2x2x2x8" in cli("spectrum", "c.0", "--mass", 0.3, "--source", "0,0,0,8", fails=True)
    assert "is periodic" in cli("spectrum", "periodic", "--mass", 0.3, "--cf", 0.9, fails=True)


@pytest.mark.parametrize("source", [1, 24, 40])
def test_fits_neither_fold_nor_wrap(source):
    t = np.arange(48)
    edges = (1 - np.exp(-0.6 * t)) * (1 - np.exp(-0.6 * (47 - t)))
    correlator = edges * (np.exp(-0.3 * abs(t - source)) + np.exp(-0.9 * abs(t - source)))
    samples = draw(np.random.default_rng(0), 100, correlator, *covariance(correlator, 0.1, 0, "markov", 0))
    columns = {"correlators/pion.l-l.s.point": samples, "sites/s": np.tile([0, 0, 0, source], (100, 1, 1))}
    (fit,) = qs.analyse(write("r.h5", columns, boundary="open")).fits.values()
    assert abs(fit.mass - 0.3) < 3 * fit.error < 0.01 and fit.plateau


def test_spectrum_matches_openqcd(data, cli):
    entries = json.loads((data / "references_hmc.json").read_text())["deterministic"]
    entry = next(entry for entry in entries if entry["id"] == "openqcd_open")
    for values in entry["sets"]:
        options = (
            "--kappa",
            0.125,
            "--csw",
            1.5,
            "--cf",
            values["cF"],
            "--source",
            "0,0,0,2",
            "--tol",
            1e-13,
            "--json",
        )
        pion = cli("spectrum", data / entry["file"], *options)["correlators"]["pion"][0]
        assert pion == pytest.approx(values["pion"], rel=1e-10, abs=0)
