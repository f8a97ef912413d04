"""Jobs with baryons of several flavours, and with disconnected loops."""

from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest

import quarkstream as qs

DIMS, ORIGIN, MOMENTA = (2, 2, 2, 4), (1, 0, 1, 3), [(0, 0, 0), (1, 0, 0)]
JOB = 'configurations = "c.1"\ndevice = "cpu"\nsolver = { tol = 1e-12, method = "bicgstab" }\nquarks.u.mass = 0.3\n'


@pytest.fixture
def U(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    qs.save_gauge("c.1", field := qs.GaugeField.from_numpy(oracle.links(DIMS, 1, 0.3), "cpu"))
    return field


def run(text, group, name="job"):
    Path(f"{name}.toml").write_text(JOB + text)
    assert not qs.run_job(f"{name}.toml").failed
    with h5py.File(f"{name}.h5") as file:
        return {key: values[0] for key, values in file[group].items()}


def test_baryons_take_their_quarks_in_the_order_of_mass(U):
    hadrons = ["lambda", "sigma", "xi_minus", "sigma_star", "xi_star", "omega", "delta_minus"]
    text = f"quarks.s.mass = 0.5\nquarks.c.mass = 1\nsources.p.positions = {list(ORIGIN)}\nmeasure.hadrons = {hadrons}"
    found = run(text, "positions")
    u, s, c = (qs.WilsonClover(U, mass=mass).solve(qs.point_source(U, ORIGIN), 1e-12) for mass in (0.3, 0.5, 1))
    assert len(found) == 3 * 4 + 4 * 3
    for tag, (name, *lines, parity) in {
        "lambda.u-u-s": ("lambda", u, u, s, 0),
        "lambda.u-s-c": ("lambda", u, s, c, 0),
        "sigma.u-u-s": ("sigma+", u, None, s, 0),
        "xi_minus.u-s-s": ("xi0", u, None, s, 1),
        "sigma_star.s-s-c": ("sigma*+", s, None, c, 0),
        "xi_star.u-c-c": ("xi*-", None, u, c, 0),
        "omega.s-s-s": ("omega", None, None, s, 0),
        "delta_minus.u-u-u": ("delta+", u, u, None, 1),
    }.items():
        expected = qs.baryon(name, *lines, ["positive", "negative"], origin=ORIGIN)[parity]
        assert oracle.error(found[f"{tag}.p.point"][0], expected) < 1e-10, tag


def test_loops_estimate_the_trace_and_grow_by_their_new_hits(U, monkeypatch):
    table = 'loops.a = {{ quark = "u", gammas = {}, hits = {}, dilution = [], momenta = [[0, 0, 0], [1, 0, 0]] }}'
    columns, solve = [], qs.WilsonClover.solve
    monkeypatch.setattr(
        qs.WilsonClover, "solve", lambda D, b, *a, **k: columns.append(b.columns) or solve(D, b, *a, **k)
    )
    run(table.format(["1"], 6), "loops")
    columns.clear()
    run(table.format(["1"], 30), "loops")
    assert columns == [12] * 4
    grown, fresh = (run(table.format(["g5", "1"], 30), "loops", name)["a"] for name in ("job", "fresh"))
    assert grown.shape == (30, 2, 2, 4) and oracle.error(grown, fresh) < 1e-10
    basis = np.eye(384).reshape(384, *DIMS[::-1], 4, 3)
    diagonal = np.linalg.inv([oracle.dirac(U.to_numpy(), psi, 0.3).ravel() for psi in basis]).diagonal()
    scalar = grown[:, 1, 0]
    assert (abs(scalar.mean(axis=0) - diagonal.reshape(4, -1).sum(axis=1)) < 4 * scalar.std(axis=0) / 30**0.5).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('measure.hadrons = "xi"', "xi needs two different quarks"),
        ('loops.a.quark = "d"', "unknown quark 'd' in .loops.a."),
        ('loops.a = { quark = "u", gammas = "g7" }', "a gamma matrix is"),
        ('loops.a = { quark = "u", probing = 4 }', "probing must be"),
    ],
)
def test_bad_tables_are_refused_before_a_solve(U, monkeypatch, text, message):
    monkeypatch.setattr(qs.WilsonClover, "solve", None)
    with pytest.raises(qs.InputError, match=message):
        run(text, "loops")
