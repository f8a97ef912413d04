"""What `analyse` derives, on made-up correlators whose truth is known and on free quarks."""

from itertools import product

import h5py
import numpy as np
import pytest
from scipy.signal import lfilter
from synthetic import covariance, draw, spectrum, write

import quarkstream as qs

COUNT, PERIOD = 200, 32


def noisy(correlator, seed, noise=0.03):
    return draw(np.random.default_rng(seed), COUNT, correlator, *covariance(abs(correlator), noise, 0, "markov", 1))


def assert_finds(estimate, truth, precision):
    assert abs(estimate.value - truth) < 3 * estimate.error < 3 * precision * abs(truth)


def sources(*smearings, kind="point"):
    return {"sources": {name: {"kind": kind, "smearing": name} for name in smearings}}


def test_the_eigenvalue_problem_separates_levels(tmp_path, cli):
    overlaps, energies = np.array([[1, 0.7, 0.5], [0.9, -0.4, 0.1], [0.3, 0.8, -1]]), (0.3, 0.55, 0.9)
    states = np.array([noisy(spectrum([(1, energy)], PERIOD, 1), seed) for seed, energy in enumerate(energies)])
    noise = 0.003 * np.random.default_rng(5).normal(size=(COUNT, 3, 3, PERIOD)) * spectrum([(1, 0.5)], PERIOD, 1)
    matrices = -np.einsum("in,jn,nct->cijt", overlaps, overlaps, states) + noise
    columns = {
        f"correlators/rho.l-l.{b}.{a}": matrices[:, i, j] for (i, a), (j, b) in product(enumerate("abc"), repeat=2)
    }
    phases = np.exp(1j * np.array([0, 1, 2, 3]))
    columns["matrices/rho.phases"] = (
        matrices[:, [0, 1, 2, 0]][:, :, [0, 1, 2, 0]] * np.outer(phases, phases.conj())[..., None]
    )
    path = write(tmp_path / "r.h5", columns, sources(*"abc"))
    findings = qs.analyse(path, "levels").findings["levels"]
    assert list(findings) == ["rho.phases", "rho.l-l.point.matrix"]
    for finding in findings.values():  # the fourth operator repeats the first
        assert len(finding.values) == 3
        for estimate, energy in zip(finding.values.values(), energies):
            assert_finds(estimate, energy, 0.02)
    assert "E2" in cli("analyse", path, "--tag", "rho.phases", "--reference-time", 3, "--effective")
    assert "reference time must be" in cli("analyse", path, "--reference-time", 30, fails=True)


def test_levels_without_noise_are_exact():
    overlaps, energies = np.random.default_rng(0).normal(size=(3, 3)), (0.3, 1.1, 2.4)
    matrix = np.einsum("in,jn,nt->ijt", overlaps, overlaps, [spectrum([(1, energy)], 64, 1) for energy in energies])
    assert [fit.mass for fit in qs.fit_levels(matrix[None])] == pytest.approx(energies, rel=1e-7)


def test_the_dispersion_relation_gives_the_speed_of_light(tmp_path):
    columns = {}
    for seed, p in enumerate([(0, 0, 0), (1, 0, 0), (0, -1, 0), (1, 1, 0), (0, 0, 2)]):
        energy = np.hypot(0.4, 0.9 * 2 * np.pi / 16 * np.linalg.norm(p))
        moving = ".p{}_{}_{}".format(*p) * any(p)
        columns[f"correlators/pion.l-l.s.point{moving}"] = noisy(
            spectrum([(1, energy), (1, energy + 0.5)], PERIOD, 1), seed
        )
    values = qs.analyse(write(tmp_path / "r.h5", columns)).findings["dispersion"]["pion.l-l.s.point"].values
    assert_finds(values["c"], 0.9, 0.01)
    assert_finds(values["m"], 0.4, 0.01)
    assert len(values) == 6


@pytest.mark.parametrize(("kind", "sites"), [("point", 1), ("noise", 16**3)])
def test_the_decay_constant_of_a_smeared_source(tmp_path, kind, sites):
    quark, f, masses, smeared = 0.02, 0.1, np.array([0.3, 0.9]), np.array([5.0, 2.0])
    local = np.array([f * masses[0] * np.sinh(masses[0]) / (2 * quark), 0.3])
    axial = -2 * quark * local / np.sinh(masses) * [1, 1.2]  # with a cutoff effect in the excited state

    def correlator(sink, image, seed):
        return sites * noisy(spectrum(zip(sink * smeared / (2 * masses), masses), PERIOD, image), seed)

    columns = {
        "correlators/pion.l-l.g.point": correlator(local, 1, 0),
        "correlators/pion.l-l.g.g": correlator(smeared, 1, 1),
        "correlators/axial.l-l.g.point": correlator(axial, -1, 2),
    }
    columns["correlators/axial.l-l.g.point"][:, PERIOD // 2] = 0
    path = write(tmp_path / "r.h5", columns, sources("g", kind=kind))
    values = qs.analyse(path).findings["axial"]["axial.l-l.g.point"].values
    assert_finds(values["m_pcac"], quark, 0.01)
    assert_finds(values["f"], f, 0.01)
    improved = qs.analyse(path, ca=-0.05).findings["axial"]["axial.l-l.g.point"].values
    assert_finds(improved["m_pcac"], quark - 0.05 * (np.cosh(masses[0]) - 1), 0.01)


def test_free_quarks_have_their_bare_mass_and_a_unit_charge(tmp_path, cli):
    """Walls make two quarks at rest, each of energy log(1 + m)."""
    qs.save_gauge(tmp_path / "unit", qs.unit_gauge(qs.Lattice((2, 2, 2, 32), "cpu")))
    (job := tmp_path / "job.toml").write_text("""
        configurations = "unit"
        device = "cpu"
        quarks.l.mass = 0.5
        sources.w = { kind = "wall", positions = [0, 0, 0, 29] }
        measure.hadrons = ["pion", "axial", "nucleon"]
        three_point.m = { hadron = "pion", quark = "l", source = "w", separations = [4, 6], currents = "gt" }
        three_point.n = { hadron = "nucleon", quark = "l", source = "w", separations = [4, 6], currents = "gt" }
    """)
    result = cli("analyse", qs.run_job(job).output, "--json")
    energy, findings = 2 * np.log(1.5), result["findings"]
    assert result["fits"]["pion.l-l.w.point"]["mass"] == pytest.approx(energy, rel=1e-4)
    assert findings["axial"]["axial.l-l.w.point"]["values"]["m_pcac"]["value"] == pytest.approx(
        np.sinh(energy) / 2, rel=1e-3
    )
    for name, quarks in (("m.quark", 1), ("n.up", 2), ("n.down", 1), ("n.isovector", 1)):
        for estimate in findings["three_point"][f"{name}.gt"]["values"].values():  # the local current has Z = 1 + m
            assert estimate["value"] == pytest.approx(quarks / 1.5, rel=1e-3)


def test_ratios_and_their_sums_remove_an_excited_state(tmp_path):
    t, separations, energies, overlaps = np.arange(PERIOD), [8, 10, 12, 14], (0.6, np.hypot(0.6, np.pi / 8)), (2.0, 1.3)
    two = [
        overlap**2 * np.exp(-energy * t) * (1 + 0.5 * np.exp(-0.5 * t)) for energy, overlap in zip(energies, overlaps)
    ]
    three = np.zeros((COUNT, 1, 4, 1, 2, PERIOD), complex)
    for (row, T), q in product(enumerate(separations), range(2)):
        ground = overlaps[0] * overlaps[q] * np.exp(-energies[0] * (T - t) - energies[q] * t)
        three[:, 0, row, 0, q] = 1j * noisy(
            ground * (1.2 - 0.4 * (np.exp(-0.5 * t) + np.exp(-0.5 * abs(T - t)))), 4 * q + row
        )
    table = {"hadron": "nucleon", "quark": "l", "source": "s", "sink": "point", "separations": separations}
    table |= {"currents": ["gz g5"], "sink_momentum": [0, 0, 0], "momenta": [[0, 0, 0], [1, 0, 0]]}
    columns = {"correlators/nucleon.l-l-l.s.point": noisy(two[0], 20), "three_point/a.up": three}
    analysis = qs.analyse(write(tmp_path / "r.h5", columns, {"three_point": {"a": table}}))
    assert "at the momentum [1, 0, 0]: add it" in analysis.notes[0]
    columns["correlators/nucleon.l-l-l.s.point.p0_1_0"] = noisy(two[1], 21)
    findings = qs.analyse(write(tmp_path / "r.h5", columns, {"three_point": {"a": table}})).findings["three_point"]
    assert list(findings) == ["a.up.gzg5", "a.up.gzg5.q1_0_0"]
    for finding in findings.values():
        assert finding.curves["T = 8"].y.max() < 1.1
        assert_finds(finding.values["ratio / i"], 1.2, 0.015)
        assert_finds(finding.values["summation / i"], 1.2, 0.03)


def flows(slopes):
    """t² E = slope × t, so that t0 = w0² = 0.3 / slope."""
    time = np.linspace(0, 4, 81)
    energy = np.outer(slopes, 1 / np.maximum(time, 0.01))
    return {"flow/time": np.tile(time, (len(slopes), 1)), "flow/energy": energy, "flow/charge": np.zeros_like(energy)}


def test_scales_allow_for_autocorrelation(tmp_path):
    slopes = 0.1 + 0.01 * lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=1000))
    values = qs.analyse(write(tmp_path / "r.h5", flows(slopes))).findings["scales"]["flow"].values
    assert (values["t0"].value, values["w0"].value ** 2) == pytest.approx([0.3 / slopes.mean()] * 2)
    assert values["t0"].error == pytest.approx(3 * 0.1 * 3 / 1000**0.5, rel=0.25)
    assert "before it reaches t0 and w0" in qs.analyse(write(tmp_path / "r.h5", flows(slopes[:9] / 2))).notes[0]


def test_reweighting_equals_pyerrors(tmp_path, cli):
    import pyerrors

    rng = np.random.default_rng(0)
    slopes = rng.normal(0.1, 0.01, 50)
    weights = np.exp(50 * slopes + rng.normal(0, 0.2, 50))
    path = write(tmp_path / "r.h5", flows(slopes), names=[f"run/c.{10 * n}" for n in range(50)])
    t0 = 0.3 / pyerrors.reweight(pyerrors.Obs([weights], ["e"]), [pyerrors.Obs([slopes], ["e"])])[0]
    t0.gamma_method()
    with h5py.File(path, "r+") as file:
        file["configurations/weight"] = weights
    styles = {
        "plain": "{w}",
        "numbers": "{n}\t{w}  # a remark",
        "names.csv": '"c.{n}",{w}\r',
        "paths": "run\\c.{n} {w}",
    }
    for name, style in styles.items():
        lines = [style.format(n=10 * n, w=w) for n, w in enumerate(weights)]
        (tmp_path / name).write_text(
            "\n".join(["cfg,factor", *(lines if name == "plain" else lines[::-1]), ""]), "utf-8-sig"
        )
    for factors in (weights, "configurations/weight", *(tmp_path / name for name in styles)):
        ours = qs.analyse(path, reweight=factors).findings["scales"]["flow"].values["t0"]
        assert ours[:2] == pytest.approx((t0.value, t0.dvalue), rel=1e-3)
    assert (
        "w0" in cli("analyse", path, "--reweight", tmp_path / "plain")
        and (tmp_path / "r-plots/scales.flow.png").exists()
    )
    (tmp_path / "short").write_text("0 1.0\n10 1.1")
    assert "no reweighting factor for run/c.20" in cli("analyse", path, "--reweight", tmp_path / "short", fails=True)


@pytest.mark.parametrize(("boundary", "slices"), [("periodic", range(8)), ("open", range(2, 6))])
def test_loops_give_their_mean_and_a_correlator_without_the_noise_of_one_hit(tmp_path, boundary, slices):
    loops = np.random.default_rng(1).normal(size=(400, 3, 2, 1, 8, 2)) @ [1, 1j] + (5 - 2j)
    table = {"loops": {"l": {"gammas": ["1", "g5"], "momenta": [[0, 0, 0]]}}}
    path = write(tmp_path / "r.h5", {"loops/l": loops}, table, dims=(2, 4, 6, 8), boundary=boundary)
    found, L = qs.analyse(path).findings["loops"]["l.g5"], loops[:, :, 1, 0]
    each = L[..., slices].mean(axis=(1, 2))
    assert found.values["real"].value + 1j * found.values["imaginary"].value == pytest.approx(each.mean() / 48)
    assert found.values["real"].error == pytest.approx(each.real.std() / 48 / 20, rel=0.2)
    for t, value in enumerate(found.curves["disconnected"].y):
        pairs = [(s, (s + t) % 8) for s in slices if boundary == "periodic" or s + t in slices]
        terms = [L[:, i, b] * L[:, j, a].conj() for a, b in pairs for i in range(3) for j in range(3) if i != j]
        assert value == pytest.approx((np.mean(terms).real - abs(each.mean()) ** 2) / 48)
    write(path, {"loops/l": loops[:, :1]}, table, dims=(2, 4, 6, 8), boundary=boundary)
    assert qs.analyse(path).findings["loops"]["l.1"].curves["real"].y == pytest.approx(
        loops[:, 0, 0, 0].real.mean(axis=0) / 48
    )


def test_reweighting_files_with_decimal_commas_or_no_factors(tmp_path):
    path = write(tmp_path / "r.h5", {"correlators/pion": np.outer([1, 2], [4, 2, 1, 2.0])})
    (factors := tmp_path / "w.csv").write_text("name;weight\nc.0;1,5\nc.1;0,25\n")
    assert qs.analyse(path, reweight=factors).plaquette == qs.analyse(path, reweight=[1.5, 0.25]).plaquette
    factors.write_text("1.5,c.0\n0.25,c.1\n")
    with pytest.raises(qs.InputError, match="no line ends in"):
        qs.analyse(path, reweight=factors)


def test_reweighting_goes_by_the_numbers_in_the_names(tmp_path):
    rows, names = np.outer([1, 2, 3], [4, 2, 1, 2.0]), ["c.001.lime", "c.050.lime", "c.977.lime"]
    path, factors = write(tmp_path / "r.h5", {"correlators/pion": rows}, names=names), tmp_path / "w.txt"
    for style in ("%.18e", "%04d"):
        np.savetxt(factors, [(n, n + 1) for n in range(1000)], style)
        assert qs.analyse(path, reweight=factors).plaquette == qs.analyse(path, reweight=[2, 51, 978]).plaquette
    for text, cause in {
        "1 1\n2 1\n3 1": "no .* for c.050",
        "1,\n50,\n977,": "no factor",
        "1 1\n50 nan\n977 1": "finite",
    }.items():
        factors.write_text(text)
        with pytest.raises(qs.InputError, match=cause):
            qs.analyse(path, reweight=factors)


def test_the_margin_of_an_open_ensembles_scales_is_chosen_in_the_analysis(tmp_path):
    time, profile = np.linspace(0, 2, 21), np.array([0, 4, 2, 1, 1, 2, 4, 0]) * 0.3
    energy = np.ones((1, 21, 1)) * profile
    columns = {"flow/energy_by_slice": energy, "flow/energy": energy[..., 2:6].mean(axis=-1)}
    path = write(tmp_path / "r.h5", columns | {"flow/time": [time], "flow/charge": [time]}, boundary="open")
    for margin, central in ((None, 1.5), (3, 1)):
        assert qs.analyse(path, margin=margin).findings["scales"]["flow"].values["t0"].value == pytest.approx(
            central**-0.5
        )
    with pytest.raises(qs.InputError, match="from 1 to 3"):
        qs.analyse(path, margin=4)
