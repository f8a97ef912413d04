"""Möbius quarks in `spectrum`, in jobs and in their analysis."""

import h5py
import numpy as np
import oracle
import pytest

import quarkstream as qs

DIMS, SITE = (4, 2, 2, 8), (1, 0, 1, 3)
OPTIONS = ("--action", "mobius", "--mass", 0.1, "--m5", 1.6, "--ls", 4, "--device", "cpu")
JOB = """configurations = "c.*"
device = "cpu"
[action]
m5 = 1.6
ls = 4
[quarks.light]
action = "mobius"
mass = 0.1
[sources.point]
positions = [[1, 0, 1, 3]]
"""


@pytest.fixture
def files(tmp_path):
    for seed in range(3):
        qs.save_gauge(tmp_path / f"c.{seed}", qs.GaugeField.from_numpy(oracle.links(DIMS, seed, 0.2), "cpu"))
    return sorted(tmp_path.glob("c.*"))


def expected(file, **coefficients):
    D = qs.Mobius(qs.load_gauge(file, "cpu"), mass=0.1, m5=1.6, ls=4, **coefficients)
    return qs.ward_identity(D, qs.point_source(D.lattice, SITE), origin=SITE)


def test_spectrum_gives_the_pion_and_j5q(cli, files, tmp_path):
    out = tmp_path / "pions.h5"
    result = cli("spectrum", *files, *OPTIONS, "--b", 1, "--c", 0, "--source", "1,0,1,3", "--out", out, "--json")
    ward, found = expected(files[0], b=1, c=0), result["correlators"]
    assert np.allclose(found["pion"][0], qs.meson(ward.propagator, ward.propagator, origin=SITE), rtol=1e-8, atol=0)
    assert np.allclose(found["j5q"][0], ward.j5q, rtol=1e-8, atol=0) and "kappa" not in result["parameters"]
    middle = np.mean(found["j5q"], 0)[4] / np.mean(found["pion"], 0)[4]
    assert np.isclose(
        qs.analyse(out, "residual_mass", (4, 4)).findings["residual_mass"]["j5q"].values["m_res"].value, middle
    )


@pytest.mark.parametrize(
    "options, message",
    [
        (("--action", "mobius", "--kappa", 0.1), "no kappa"),
        (("--action", "mobius", "--mass", 0.1, "--ls", 7), "even"),
        (("--action", "mobius", "--mass", 0.1, "--csw", 1), "takes no csw"),
        (("--mass", 0.1, "--ls", 8), "takes no ls"),
    ],
)
def test_bad_options_are_refused_before_any_file_is_read(cli, options, message):
    assert message in cli("spectrum", "no such file", *options, fails=True)


def test_a_job_measures_the_ward_identity_and_grows(cli, files, tmp_path):
    (job := tmp_path / "job.toml").write_text(JOB)
    cli("run", job)
    complex_quark = (
        "b = [1.4, 1.1, 1.1, 0.8]\nc = [0.4, 0.1, 0.1, -0.2]\nb_imag = [0, 0.3, -0.3, 0]\nc_imag = [0, 0.3, -0.3, 0]"
    )
    job.write_text(f'{JOB}[quarks.z]\naction = "mobius"\nmass = 0.1\n{complex_quark}\n')
    cli("run", job)
    b = np.array([1.4, 1.1 + 0.3j, 1.1 - 0.3j, 0.8])
    with h5py.File(tmp_path / "job.h5") as results:
        for name, ward in {"light": expected(files[1]), "z": expected(files[1], b=b, c=b - 1)}.items():
            assert np.allclose(results[f"ward_identity/{name}.point"][1], ward[1:], rtol=1e-7, atol=0)
            assert np.allclose(results[f"correlators/pion.{name}-{name}.point.point"][1], ward.pp, rtol=1e-7, atol=0)
    assert qs.analyse(tmp_path / "job.h5", "residual_mass").findings["residual_mass"].keys() == {
        "light.point",
        "z.point",
    }
