"""Masses and errors on made-up correlators whose truth is known, and the demo."""

import sys

import numpy as np
import pytest
from scipy.signal import lfilter

import quarkstream as qs
from quarkstream.workflow.analysis import gamma_method
from quarkstream.workflow.results import Results
from quarkstream.workflow.statistics import show_value

T = np.arange(32)


def state(mass, image=1):
    return np.exp(-mass * T) + image * np.exp(-mass * (len(T) - T))


def noisy(correlator, count, seed, memory=0.0):
    """Noise that is correlated in time, and along the chain with tau_int = (1 + memory) / (2 - 2 memory)."""
    noise = lfilter([0.6], [1, -0.8], np.random.default_rng(seed).normal(size=(count, len(T))), axis=1)
    return correlator * (1 + 0.1 * lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0))


@pytest.mark.parametrize("image", [1, -1, 0])
@pytest.mark.parametrize("mass", [0.02, 0.4, 4.0])
def test_one_state_is_exact(image, mass):
    fit = qs.fit_mass(-3 * state(mass, image)[None], image)
    assert fit.mass == pytest.approx(mass, rel=1e-8) and fit.plateau and np.isnan(fit.error)
    assert fit.effective_mass[1:] == pytest.approx(mass, rel=1e-7)


def test_errors_cover_the_truth_despite_an_excited_state():
    fits = [qs.fit_mass(noisy(state(0.4) + state(1.1), 60, seed)) for seed in range(100)]
    pulls = np.array([(fit.mass - 0.4) / fit.error for fit in fits])
    assert abs(pulls.mean()) < 0.5 and 0.8 < pulls.std() < 1.3


def test_no_plateau_and_no_signal_are_said():
    assert not qs.fit_mass(noisy(state(0.2) + 5 * state(0.35), 4000, 0), window=(2, 16)).plateau
    assert np.isnan(qs.fit_mass(np.random.default_rng(0).normal(size=(20, 16))).mass)
    assert np.isnan(qs.fit_mass(np.zeros((5, 2))).mass)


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
    rows |= {"configurations/plaquette": np.linspace(0.59, 0.6, 40), "configurations/checksum": [*"ab" * 20]}
    path = tmp_path / "résultats 1.h5"
    path.write_bytes(Results({}, {f"c.{n}": {key: row[n] for key, row in rows.items()} for n in range(40)}).encode())
    result = cli("analyse", path, "--json")
    for tag, mass in zip(tags, (0.4, 1, 0.4)):
        assert abs(result["fits"][tag]["mass"] - mass) < 3 * result["fits"][tag]["error"] < 0.02
    assert "38 configurations are copies" in result["notes"][0]
    assert sorted(result["plots"]) == sorted(map(str, tmp_path.glob("*-plots/*.png"))) and len(result["plots"]) == 3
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


def test_the_imaginary_noise_of_a_contraction_does_not_enter_the_fit():
    samples = noisy(state(0.4), 40, seed=1)
    imaginary = 0.3j * samples * np.random.default_rng(2).normal(size=samples.shape)
    plain, mixed = qs.fit_mass(samples), qs.fit_mass(list(samples + imaginary))
    assert (mixed.mass, mixed.error, mixed.window) == (plain.mass, plain.error, plain.window)
    with pytest.raises(qs.InputError, match=r"\[configuration, time\]"):
        qs.fit_mass(samples[0])
