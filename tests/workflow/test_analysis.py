"""Masses and errors on made-up correlators whose truth is known, and the demo."""

import sys

import h5py
import numpy as np
import pytest
from scipy.signal import lfilter
from synthetic import write

import quarkstream as qs
from quarkstream.workflow.analysis import gamma_method
from quarkstream.workflow.statistics import show_value

T = np.arange(32)


def state(mass, image=1):
    return np.exp(-mass * T) + image * np.exp(-mass * (len(T) - T))


def noisy(correlator, count, seed, memory=0.0):
    """Noise that is correlated in time, and along the chain with tau_int = (1 + memory) / (2 - 2 memory)."""
    noise = lfilter([0.6], [1, -0.8], np.random.default_rng(seed).normal(size=(count, len(T))), axis=1)
    return correlator * (1 + 0.1 * lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0))


def test_autocorrelation_widens_the_error():
    samples = noisy(state(0.4), 4000, 1, memory=0.8)
    naive = qs.fit_mass(samples, window=(3, 16))
    fit = qs.fit_mass(samples, 1, (3, 16), gamma_method([f"{s}.{10 * n}" for s in "ab" for n in range(2000)]))
    assert fit.tau_int == pytest.approx(4.5, rel=0.25)
    assert fit.error / naive.error == pytest.approx(3, rel=0.15)


def test_values_are_shown_with_two_digits_of_error():
    shown = [show_value(*pair) for pair in ((0.42131, 0.00573), (0.5, 0.0999), (12.34, 1.26), (np.nan, 1))]
    assert shown == ["0.4213(57)", "0.50(10)", "12.3(1.3)", "-"]


def test_the_analyse_command(tmp_path, cli, monkeypatch):
    tags = {"pion.u-u.a.point": state(0.4), "nucleon.u-u-u.a.point": state(1, 0), "gtg5:g5.u-u.a.point": state(0.4, -1)}
    rows = {f"correlators/{tag}": noisy(values, 40, 2) for tag, values in tags.items()}
    path = write(tmp_path / "résultats 1.h5", rows)
    result = cli("analyse", path, "--json")
    for tag, mass in zip(tags, (0.4, 1, 0.4)):
        assert abs(result["fits"][tag]["mass"] - mass) < 3 * result["fits"][tag]["error"] < 0.02
        assert 0 < result["fits"][tag]["chi2"] < 2.5 * result["fits"][tag]["dof"]
    assert sorted(result["plots"]) == sorted(map(str, tmp_path.glob("*-plots/*.png"))) and len(result["plots"]) == 4
    table = cli("analyse", path, "--tag", "pion", "--window", "4,9", "--effective")
    assert "4 to 9" in table and "15.5" in table and "nucleon" not in table
    assert "did you mean 'pion'" in cli("analyse", path, "--tag", "poin", fails=True)
    assert "window must run forwards" in cli("analyse", path, "--window", "4,40", fails=True)
    assert "not HDF5" in cli("analyse", __file__, fails=True)
    monkeypatch.setitem(sys.modules, "pyerrors", None)
    assert "[analysis] extra" in cli("analyse", path, fails=True)


def test_the_demo_finds_the_pion_without_extras(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pyerrors", None)
    result = cli("demo", "--device", "cpu", "--json")
    assert result["plaquette"] == pytest.approx(0.549, abs=0.005)
    assert 0.6 < result["pion_mass"] < 0.85 and 0.005 < result["pion_mass_error"] < 0.06
    assert (tmp_path / result["plot"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("style", ["cfg_{n}{s}", "{s}/cfg_{n}"])
def test_streams_are_not_interleaved(tmp_path, style):
    names = [style.format(s=s, n=10 * n) for s in "ab" for n in range(1000)]
    samples = np.concatenate([noisy(state(0.4), 1000, seed, memory=0.8) for seed in (1, 2)])
    fit = qs.analyse(write(tmp_path / "r.h5", {"correlators/pion": samples}, names=names), window=(3, 16)).fits["pion"]
    assert fit.error / qs.fit_mass(samples, window=(3, 16)).error == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("style", ["run{s}/cfg_{n}", "run{s}n{n}", "cfg_{n}_s{s}"])
def test_more_streams_than_fields_in_each(style):
    random = np.random.default_rng(1)
    series = np.repeat(random.normal(size=100), 9)  # so the error is that of 100 samples
    names = [style.format(s=s, n=10 * n) for s in range(100) for n in range(9)]
    assert gamma_method(names)(series).error == pytest.approx(series.std() / 10, rel=0.25)


def test_streams_that_disagree_widen_the_error():
    series = np.random.default_rng(0).normal(size=60) + np.repeat([-2, 2], 30)
    assert gamma_method([f"{s}{n}" for s in "ab" for n in range(30)])(series).error > 0.6


def test_each_field_counts_once_and_volumes_do_not_mix(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        U = qs.random_gauge(qs.Lattice((2, 2, 2, 4), "cpu"), 0.2, seed)
        for suffix in ("ildg", "nersc", "milc"):
            qs.save_gauge(f"c.{seed}.{suffix}", U)
    qs.save_gauge("c.3.ildg", U)  # as after a rejected trajectory
    qs.save_gauge("c.4.ildg", qs.load_gauge("c.0.ildg"))
    files = sorted(tmp_path.glob("c.*"))
    cli("spectrum", *files, "--kappa", 0.12, "--out", "all.h5")
    analysis = qs.analyse("all.h5")
    assert analysis.configurations == 4 and "7 configurations are copies" in analysis.notes[1]
    with h5py.File("all.h5", "r+") as file:
        file["configurations/dims"][5] = (4, 2, 2, 4)
    assert "is on 2x2x2x4, but" in cli("analyse", "all.h5", fails=True)
