"""A job that grows computes only what it lacks, and ends as a fresh one would."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream.workflow import actions, hadrons

DIMS = (2, 2, 2, 4)
JOB = """configurations = "c.*"
device = "cpu"
solver = { tol = 1e-12, method = "bicgstab" }
quarks.l.mass = 0.3
smearing.g = { width = 1.0 }
sources.s = { positions = [[1, 0, 1, 3]], sinks = ["point"] }
measure = { hadrons = ["pion"], momenta = [[0, 0, 0]] }
"""
CURRENT = 'three_point.v = { hadron = "pion", quark = "l", source = "s", separations = [2], currents = ["gt"] }\n'

pytestmark = pytest.mark.usefixtures("two_fields")


def run(text, name="job"):
    Path(f"{name}.toml").write_text(text)
    report = qs.run_job(f"{name}.toml")
    assert not report.failed
    return contents(report.output)


def contents(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda key, item: found.update({key: item[()]} if hasattr(item, "shape") else {}))
    return found


def assert_same(ours, fresh, tol=1e-9):
    assert ours.keys() == fresh.keys()
    for key in fresh.keys() - {"configurations/seconds", "configurations/stamp", "flow/t0", "flow/w0"}:
        if fresh[key].dtype.kind not in "fc":
            assert "iterations" in key or np.array_equal(ours[key], fresh[key]), key
        else:
            assert np.allclose(ours[key], fresh[key], 0, tol * (abs(fresh[key]).max() + ("residual" in key))), key


@pytest.mark.parametrize(
    ("old", "new", "count"),
    [
        ('["pion"]', '["nucleon", "pion"]', 1),
        ("[[0, 0, 0]]", "[[1, 0, 0], [0, 0, 0]]", 1),
        ('["point"]', '["g", "point"]', 1),
        ("[[1, 0, 1, 3]]", "[[0, 0, 0, 1], [1, 0, 1, 3]]", 2),
        ("sinks", "random = 2, sinks", 4),
        ("quarks.l.", "quarks.h = { mass = 0.5, csw = 1, tol = 1e-11 }\nquarks.l.", 2),
        ("sources.s", 'sources.n = { kind = "noise", smearing = "g" }\nsources.s', 1),
        ("[2]", "[1, 2]", 2),
        ("sources.s", 'loops.a = { quark = "l", dilution = [] }\nsources.s', 1),
        ('["gt"]', '["1", "gt"], momenta = [[0, 0, 0], [0, 1, 0]]', 2),
        ("solver", "flow = { step = 0.05, until = 0.1 }\nsolver", 0),
    ],
)
def test_an_addition_takes_only_its_own_solves(solves, old, new, count):
    run(JOB + CURRENT)
    solves.clear()
    grown = run((JOB + CURRENT).replace(old, new))
    assert len(solves) == 2 * count and qs.run_job("job.toml").skipped == ["c.0", "c.1"]
    assert_same(grown, run((JOB + CURRENT).replace(old, new), "fresh"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["pion"]', '["rho"]', "measure.hadrons no longer has pion"),
        ("quarks.l.", "quarks.m.", "quarks.l was set and is now unset"),
        ("1.0 }", "1.0, momentum = [1, 0, 0] }", "smearing.g.momentum was unset"),
        ("solver", 'link_smearing = { method = "stout", rho = 0.1 }\nsolver', "link_smearing was unset"),
        ("solver", 'gauge_fixing = "coulomb"\nsolver', "gauge_fixing was unset"),
        ("solver", "action.boundary = [1, 1, 1, 1]\nsolver", "action.boundary was"),
        ("[[1, 0, 1, 3]]", "[[0, 0, 0, 0], [1, 0, 1, 3]]", "only be added to at the end"),
    ],
)
def test_what_is_no_addition_is_refused(solves, old, new, cause):
    job = JOB.replace("sinks", 'kind = "noise", sinks').replace("c.*", "c.0")
    run(job)
    with pytest.raises(qs.InputError, match=cause):
        run(job.replace(old, new))
    assert len(solves) == 1


def test_each_quark_has_its_own_action_and_tolerance(solves):
    heavy = 'quarks.h = { mass = 0.5, csw = 0.5, tol = 1e-11, link_smearing = { method = "stout", rho = 0.1 } }\n'
    found = run(JOB + "action.csw = 1.5\n" + heavy)
    assert solves[:2] == [(0.3, 1e-12), (0.5, 1e-11)]
    U, origin = qs.load_gauge("c.1", "cpu"), (1, 0, 1, 3)
    operators = qs.WilsonClover(qs.stout_smear(U, 0.1), mass=0.5, csw=0.5), qs.WilsonClover(U, mass=0.3, csw=1.5)
    expected = qs.meson(*(D.solve(qs.point_source(U.lattice, origin)) for D in operators), origin=origin)
    assert oracle.error(found["positions/pion.h-l.s.point"][1, 0], expected) < 1e-9


def test_an_action_with_another_element_has_its_own_sources_and_hadrons(monkeypatch, cli):
    def column(lattice, kind, site, *_):
        return qs.point_source(lattice, site, spin=0, colour=0)

    def norms(names, lines, time_boundary, momenta, origin):
        return np.ones((len(names), len(momenta), DIMS[3])) * lines[0].norm2()

    def make(U, quark, boundary):
        return qs.WilsonClover(U, mass=quark.mass)

    toy = actions.ActionKind({}, make, lambda D, quark: D.with_mass(mass=quark.mass), "column", column)
    family = hadrons.Family(["pion"], lambda _, quarks: zip(quarks, quarks), norms, True, "column")
    monkeypatch.setitem(actions.ACTIONS, "toy", toy)
    monkeypatch.setattr(hadrons, "FAMILIES", (*hadrons.FAMILIES, family))
    found = run(JOB + 'action.csw = 1\nquarks.t = { action = "toy", mass = 0.3 }')
    assert [key for key in found if "correlators" in key] == [f"correlators/pion.{q}-{q}.s.point" for q in "lt"]
    U = qs.load_gauge("c.0", "cpu")
    S = qs.WilsonClover(U, mass=0.3).solve(column(U.lattice, "point", (1, 0, 1, 3)))
    assert found["correlators/pion.t-t.s.point"][0] == pytest.approx(S.norm2()[0])
    assert "toy takes no csw" in cli("spectrum", "c.0", "--action", "toy", "--mass", 0.3, "--csw", 1, fails=True)


def test_a_deleted_file_keeps_its_results_while_the_rest_grow():
    before = run(JOB)
    Path("c.0").unlink()
    after = run(JOB.replace('"pion"', '"pion", "rho"'))
    assert qs.run_job("job.toml").incomplete == ["c.0"]
    assert np.array_equal(before["correlators/pion.l-l.s.point"], after["correlators/pion.l-l.s.point"])
    assert np.isnan(after["correlators/rho.l-l.s.point"]).all(axis=1).tolist() == [True, False]
    assert "rho.l-l.s.point is on 1" in qs.analyse("job.h5").notes[0]


def test_kept_propagators_are_reused(solves, monkeypatch):
    job = JOB.replace("sinks", 'kind = "noise", keep = true, sinks')
    first = run(job)
    files = sorted(Path("job-propagators").glob("*/*.h5"))
    S = qs.load_propagator(
        next(file for file in files if first["configurations/checksum"][0][:8].decode() in str(file))
    )
    assert oracle.error(qs.meson(S, S, origin=(1, 0, 1, 3)), first["positions/pion.l-l.s.point"][0, 0]) < 1e-13
    files[0].write_bytes(files[0].read_bytes()[:-4000] + bytes(4000))
    more = job.replace('"pion"', '"pion", "a1"').replace("quarks.l.", "quarks.h.mass = 0.5\nquarks.l.")
    solves.clear()
    grown = run(more)
    assert sorted(mass for mass, _ in solves) == [0.3, 0.5, 0.5]  # the damaged one, and the new quark's
    assert_same(grown, run('propagators = "job-propagators"\n' + more.replace("true", "false"), "other"), 0)
    assert len(solves) == 3
    run('propagators = "job-propagators"\n' + job.replace("0.3", "0.31"), "heavier")
    assert len(solves) == 5
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 100_000}))
    with pytest.raises(qs.InputError, match=r"keeps needs 0\.000147 GB"):
        run(job, "full")
    assert len(solves) == 5


def test_random_positions_follow_the_seed_and_the_field():
    job = JOB.replace("positions = [[1, 0, 1, 3]]", "random = 3")
    found = run(job)
    sites = found["sites/s"].tolist()
    assert sites[0] != sites[1] != run(job.replace("random", "seed = 1, random"), "other")["sites/s"][1].tolist()
    fixed = run(JOB.replace("[[1, 0, 1, 3]]", str(sites[1])), "fixed")
    assert np.array_equal(fixed["positions/pion.l-l.s.point"][1], found["positions/pion.l-l.s.point"][1])
    with pytest.raises(qs.InputError, match="only 32 positions"):
        run(job.replace("= 3,", "= 33,"), "many")


def test_exact_solves_take_the_bias_out_of_loose_ones(solves):
    job = JOB.replace("positions = [[1, 0, 1, 3]]", "random = 4").replace("0.3", "-0.5") + CURRENT
    loose = job.replace("random", "loose = { tol = 0.05, exact = 1 }, random")
    exact, mixed = run(job, "exact"), run(loose)
    assert [tol for _, tol in solves[16:26]] == [0.05] * 8 + [1e-12] * 2 and mixed[
        "configurations/residual"
    ].max() < 1e-12
    for key in ("positions/pion.l-l.s.point", "three_point/v.quark"):
        assert oracle.error(mixed[f"exact/{key}"], exact[key][:, :1]) < 1e-10
    rough, true = (each["positions/pion.l-l.s.point"].real for each in (mixed, exact))
    assert oracle.error(mixed["correlators/pion.l-l.s.point"], rough.mean(axis=1) + (true - rough)[:, 0]) < 1e-10
    solves.clear()
    more = loose.replace("random = 4", "random = 5").replace("exact = 1", "exact = 2")
    grown = run(more)
    assert len(solves) == 8
    assert_same(grown, run(more, "fresh"))


def test_merged_results_equal_those_of_one_job(solves, cli):
    whole = JOB.replace('"pion"', '"pion", "rho"').replace("[[1, 0, 1, 3]]", "[[1, 0, 1, 3], [0, 0, 0, 0]]")
    run(JOB.replace("c.*", "c.0"), "a")
    run(whole.replace("c.*", "c.0").replace("[1, 0, 1, 3], ", ""), "b")
    run(whole.replace("c.*", "c.1"), "d")
    for name, weight in (("a", 2.0), ("d", 3.0)):
        with h5py.File(f"{name}.h5", "r+") as file:
            file["configurations/weight"] = [weight]
    assert cli("merge", "a.h5", "b.h5", "d.h5", "--out", "job.h5", "--json")["incomplete"] == 1
    solves.clear()
    merged = run(whole)
    assert len(solves) == 1 and merged.pop("configurations/weight").tolist() == [2, 3]
    assert_same(merged, run(whole, "fresh"))

    run(JOB.replace("0.3", "0.4"), "other")
    assert "quarks.l.mass was 0.3 and is now 0.4" in cli("merge", "a.h5", "other.h5", "--out", "new.h5", fails=True)
    assert "the file exists" in cli("merge", "a.h5", "b.h5", "--out", "d.h5", fails=True)
    assert "holds a gauge field" in cli("merge", "a.h5", "b.h5", "--out", "c.0", fails=True)
    Path("c.1").replace("c.0")
    run(JOB, "stream")
    qs.merge_results(["a.h5", "stream.h5"], "a.h5")
    assert contents("a.h5")["configurations/file"].tolist() == [b"c.0", b"stream/c.0"]


def test_results_of_version_1_open_resume_and_grow(solves):
    shutil.copytree(Path(__file__).parent.with_name("released"), ".", dirs_exist_ok=True)
    job, before = Path("job.toml").read_text(), contents("job.h5")
    assert qs.analyse("job.h5").configurations == qs.analyse("spectrum.h5").configurations == 2
    assert len(qs.run_job("job.toml").skipped) == 2 and not solves
    shutil.copy("c.0", "conf_0002.ildg")
    resumed = run(job)
    assert len(solves) == 4
    for key in before.keys() - {"configurations/chain", "configurations/number"}:
        assert np.array_equal(resumed[key][:2], before[key], equal_nan=before[key].dtype.kind == "f"), key
    more = job.replace('["pion",', '["rho", "pion",').replace("[[0, 0, 0, 0],", "[[0, 1, 0, 2], [0, 0, 0, 0],")
    assert_same(run(more), run(more, "fresh"), 1e-8)


def test_a_job_grows_and_keeps_on_two_ranks():
    qs.save_gauge("long", qs.GaugeField.from_numpy(oracle.links((2, 2, 2, 8), 0, 0.3), "cpu"))
    job = JOB.replace("c.*", "long").replace("sinks", "random = 1, keep = true, sinks")
    for text in (job, job.replace('"pion"', '"pion", "rho"')):
        Path("job.toml").write_text(text)
        on_ranks(2, lambda: qs.run_job("job.toml"))
    assert_same(contents("job.h5"), run(text, "fresh"))
    merged = on_ranks(2, lambda: qs.merge_results(["job.h5", "fresh.h5"], "both.h5"))
    assert merged == [{"configurations": 1, "incomplete": 0}] * 2


def test_loose_solves_with_a_few_exact_ones_have_no_bias():
    """Each seed draws other positions on one field, so the estimates scatter about the mean over all positions."""
    job = 'configurations = "c.0"\ndevice = "cpu"\nquarks.l.mass = -0.5\n'
    loose = "random = 2, loose = { tol = 0.1, method = 'cg' }"
    results = run(
        job + "sources.all.random = 32\n" + "".join(f"sources.s{n} = {{ seed = {n}, {loose} }}\n" for n in range(40))
    )
    exact = dict(zip(map(tuple, results["sites/all"][0]), results["positions/pion.l-l.all.point"][0].real))
    estimates = np.array([results[f"correlators/pion.l-l.s{n}.point"][0] for n in range(40)])
    uncorrected = np.array([results[f"positions/pion.l-l.s{n}.point"][0].real.mean(axis=0) for n in range(40)])
    at_same_sites = [np.mean([exact[tuple(site)] for site in results[f"sites/s{n}"][0]], axis=0) for n in range(40)]

    def pull(differences):
        return (abs(differences.mean(axis=0)) / differences.std(axis=0, ddof=1) * 40**0.5).max()

    assert pull(estimates - results["correlators/pion.l-l.all.point"][0]) < 3
    assert pull(estimates - at_same_sites) < 3 and pull(uncorrected - at_same_sites) > 10


@pytest.fixture
def shifted_copy():
    """n.2 is a shifted copy of n.0, and n.1 a plain one."""
    links = oracle.links(DIMS, 0, 0.3)
    for name, shift in {"n.0": 0, "n.1": 0, "n.2": 1}.items():
        qs.save_gauge(name, qs.GaugeField.from_numpy(np.roll(links, shift, axis=1), "cpu"), "nersc")


def test_merging_keeps_the_results_of_a_shifted_copy(shifted_copy):
    key, loose = "correlators/pion.l-l.s.point", JOB.replace("1e-12", "1e-7")
    original = run(loose.replace("c.*", "n.0"), "a")[key]
    run(loose.replace("c.*", "n.1").replace("bicgstab", "cg"), "b")
    shifted = run(loose.replace("c.*", "n.2"), "c")[key]
    assert qs.merge_results(["a.h5", "b.h5", "c.h5"], "c.h5")["configurations"] == 2
    assert np.array_equal(contents("c.h5")[key], [*original, *shifted])
    run(loose.replace("c.*", "n.0").replace("[1, 0, 1, 3]", "[0, 0, 0, 0]"), "d")
    assert qs.merge_results(["a.h5", "d.h5"], "d.h5") == {"configurations": 1, "incomplete": 0}


def test_a_shifted_copy_does_not_get_the_kept_propagators_of_its_original(shifted_copy):
    job = JOB.replace("c.*", "n.*")
    with pytest.raises(qs.InputError, match=r"n\.0 and n\.2 are different fields"):
        run(job.replace("sinks", "keep = true, sinks"))
    pions = run(job)["correlators/pion.l-l.s.point"]
    assert np.array_equal(pions[0], pions[1]) and not np.allclose(pions[0], pions[2])
