import shutil
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream.workflow.analysis.data import read_data
from quarkstream.workflow.analysis.distilled import prepared
from quarkstream.workflow.analysis.levels import principal_correlators

DIMS = (2, 2, 2, 6)
JOB = """configurations = "c.*"
device = "cpu"
solver.tol = 1e-12
quarks.l.mass = 0.3
distillation.low = { vectors = 3, times = [1], keep = true }
matrices.rho = { basis = "low", u = "l", d = "l", operators = ["meson(d, u, gx)", "meson(d,u,1,derivative=x)"] }
"""
SCALAR = """[matrices.f0]
basis = "low"
u = "l"
d = "l"
operators = ["meson(u, u, 1) + meson(d, d, 1)", "two_pions(0)/sqrt(2)"]
"""
GROWN = (
    JOB.replace("[1]", "[4, 1]").replace('["meson(d, u, gx)",', '["meson(d, u, gx*gt)", "meson(d,  u, gx)",') + SCALAR
)

pytestmark = pytest.mark.usefixtures("two_fields")


def run(text, name="job"):
    Path(f"{name}.toml").write_text(text)
    assert not qs.run_job(f"{name}.toml").failed
    return results(name)


def results(name):
    with h5py.File(f"{name}.h5") as file:
        groups = ("matrices", "distilled", "vacuum")
        return {f"{group}/{key}": rows[()] for group in groups for key, rows in file.get(group, {}).items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert all(oracle.error(found[key], expected[key]) < 1e-8 for key in expected)


def test_a_job_gives_what_python_does_and_averages_over_rotations():
    found = run(JOB.replace('d = "l",', 'd = "l", rotations = true,').replace("[1]", "[1, 2]"))
    U = qs.load_gauge("c.1", "cpu")
    links, D = qs.stout_smear(U, 0.12, 10, "xyz"), qs.WilsonClover(U, mass=0.3)
    space = qs.Distillation(qs.laplacian_eigenpairs(links, 3), {"u": D, "d": D}, links, 1e-12)
    rows = [[qs.meson_operator("d", "u", f"g{i}"), qs.meson_operator("d", "u", "1", derivative=i)] for i in "xyz"]
    expected = np.mean([space.correlators(operators, [1, 2]) for operators in rows], axis=(0, 1))
    assert oracle.error(found["matrices/rho"][1], expected) < 1e-9


def test_growing_solves_only_for_what_was_not_kept(solves):
    run(JOB)
    solves.clear()
    grown = run(GROWN)
    assert len(solves) == 2 * 5  # annihilation needs the other five times
    assert_same(grown, run(GROWN.replace(", keep = true", ""), "fresh"))
    assert not Path("fresh-propagators").exists()
    solves.clear()
    next(Path("job-propagators").glob("*/l.perambulator.t4.*")).write_bytes(b"\x89HDF and no more")
    assert_same(run('propagators = "job-propagators"\n' + GROWN, "other"), grown)
    assert len(solves) == 2 + 1  # the point sources, and the damaged file
    with pytest.raises(qs.InputError, match="vectors was 3 and is now 4"):
        run(GROWN.replace("vectors = 3", "vectors = 4"))


def test_three_ranks_share_a_job_and_its_files():
    expected = run(JOB)
    for name in ("split", "again"):
        Path(f"{name}.toml").write_text('propagators = "shared"\n' + JOB)
        assert not on_ranks(3, lambda name=name: qs.run_job(f"{name}.toml"))[0].failed
        assert_same(results(name), expected)


def test_the_analysis_subtracts_the_vacuum_and_knows_what_is_odd_in_time():
    found, data = run(GROWN), read_data(Path("job.h5"))
    vacuum = found["vacuum/f0"].mean(axis=(0, 2))
    ready, sign = prepared(data, "f0", 0)
    expected = found["matrices/f0"].mean(axis=0) - np.outer(vacuum, vacuum.conj())[..., None]
    expected = (expected + expected[..., -np.arange(6)]) / 2
    assert sign == 1 and oracle.error(ready.columns["matrices/f0"].mean(axis=0), expected) < 1e-9
    (ready, sign), raw = prepared(data, "rho", 0), found["matrices/rho"][:, :2, :2, 1]
    assert sign == 0 and np.allclose(ready.columns["matrices/rho"][:, :2, :2, 1].real, raw.real, rtol=0.3, atol=0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("vectors = 3", "vectors = 25", "holds only 24"),
        ("[1]", "[6]", "slices 0 to 5"),
        ("d, u, gx)", "d, u, g5)", r"\[matrices.rho\]: operator 0 and operator 1 differ in"),
        ("d, u, gx)", "d, u, gx, (0, 0, 1))", "total momentum"),
        ("d, u, gx)", "d, s, gx)", "which of the quarks s is"),
        ("d, u, gx)", "d, u, gx", "never closed"),
        ("meson(d, u, gx)", "messon(d, u, gx)", "did you mean 'meson'"),
        ("meson(d, u, gx)", "meson(d, u, gx).terms", "has no meaning"),
        ("meson(d, u, gx)", "meson(d)", "missing a required argument"),
        ('u = "l"', 'u = "light"', "unknown quark 'light'"),
        ('basis = "low"', 'basis = "lo"', "did you mean 'low'"),
        ("l.mass = 0.3", 'l = { mass = 0.3, action = "naive" }', "staggered"),
    ],
)
def test_refusals(solves, old, new, cause):
    with pytest.raises(qs.InputError, match=cause):
        run(JOB.replace(old, new))
    assert not solves


def test_a_job_too_big_for_the_disk(solves, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 20_000}))
    with pytest.raises(qs.InputError, match="what the job keeps needs"):
        run(JOB)
    assert not solves


def test_a_state_that_returns_with_other_overlaps_is_not_taken_for_a_level():
    t, overlaps, energies = np.arange(24), np.array([[1, 0.9], [1, -0.3]]), np.array([0.6, 1.4])
    forward, backward = (
        np.einsum("ni,nj,nt->ijt", overlaps, overlaps, np.exp(-np.outer(energies, s))) for s in (t, 24 - t)
    )
    matrices = forward + np.array([[1, -1], [-1, 1]])[..., None] * backward
    levels = principal_correlators(matrices[None], 1, last=6)[:, 0]
    assert np.allclose(np.log(levels[:, 2] / levels[:, 3]), energies, rtol=1e-2)
    assert (np.diff(levels[0, :12]) < 0).all() and levels[1, 11] > 0
