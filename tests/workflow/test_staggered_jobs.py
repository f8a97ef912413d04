import h5py
import numpy as np
import pytest

import quarkstream as qs

JOB = """
configurations = "conf.nersc"
output = "out.h5"
device = "cpu"
[quarks.light]
action = "hisq"
mass = 0.05
[quarks.strange]
action = "hisq"
mass = 0.2
[quarks.charm]
action = "hisq"
mass = 0.6
naik_epsilon = -0.2
"""
SITE = (1, 0, 2, 5)


@pytest.fixture
def U(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    qs.save_gauge("conf.nersc", qs.random_gauge(qs.Lattice((4, 4, 4, 8), "cpu"), 0.3, 1))
    return qs.load_gauge("conf.nersc", "cpu")


@pytest.mark.parametrize(("links", "option", "value"), [("hisq", "naik_epsilon", -0.1), ("asqtad", "u0", 0.9)])
def test_spectrum(U, cli, links, option, value):
    options = ("--action", links, "--mass", 0.1, f"--{option.replace('_', '-')}", value, "--source", "1,0,2,5")
    result = cli("spectrum", "conf.nersc", *options, "--device", "cpu", "--json")
    G = qs.Staggered(U, mass=0.1, links=links, **{option: value}).solve(qs.point_source(U, SITE, staggered=True))
    by_time = (abs(G.to_numpy()) ** 2).sum(axis=(0, 2, 3, 4, 5))
    np.testing.assert_allclose(result["correlators"]["pion"][0], np.roll(by_time, -5), 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--kappa", 0.1), "no kappa"), (("--mass", 0), "positive"), (("--mass", 0.1, "--u0", 0.9), "only asqtad")],
)
def test_spectrum_names_bad_options(U, cli, options, message):
    assert message in cli("spectrum", "conf.nersc", "--action", "hisq", *options, fails=True)


def test_a_job(U, tmp_path):
    (tmp_path / "job.toml").write_text(
        f'{JOB}[sources.wall]\nkind = "wall"\npositions = [{list(SITE)}]\n'
        '[measure]\nhadrons = ["rho", "g5@gzg5", "nucleon"]'
    )
    qs.run_job("job.toml")
    source, D = qs.corner_wall_source(U, SITE), qs.Staggered(U, mass=0.05)
    light, strange = D.solve(source), D.with_mass(mass=0.2).solve(source)
    charm = qs.Staggered(U, mass=0.6, naik_epsilon=-0.2).solve(source)
    second = D.with_mass(mass=0.2).solve(qs.spin_taste_source(source, "g5", "gz g5", U, origin=SITE))
    expected = {
        "rho.charm-light": np.mean([qs.staggered_meson(charm, light, g, origin=SITE) for g in (1, 2, 4)], axis=0),
        "g5@gzg5.light-strange": qs.staggered_meson(light, second, "g5", "gz g5", U, origin=SITE),
        "nucleon.light-light-strange": qs.staggered_nucleon(light, strange, origin=SITE),
    }
    with h5py.File("out.h5") as file:
        for name, values in expected.items():
            np.testing.assert_allclose(file[f"correlators/{name}.wall.point"][0], values.real, 1e-6, 1e-10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[quarks.other]\nkappa = 0.1", "separate jobs"),
        ('[measure]\nhadrons = ["omega"]', "not omega"),
        ('[measure]\nhadrons = ["g5@g7"]', "g5@g7"),
        ("[smearing.wide]\nwidth = 2", "mix their tastes"),
    ],
)
def test_what_a_job_cannot_do_is_named(U, tmp_path, text, message):
    (tmp_path / "job.toml").write_text(JOB + text)
    with pytest.raises(qs.InputError, match=message):
        qs.run_job("job.toml")
