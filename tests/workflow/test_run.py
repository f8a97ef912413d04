"""Jobs give what the library gives, and survive what happens to them."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream.cli import main
from quarkstream.io.load import GaugeReader
from quarkstream.lattice.ranks import world
from quarkstream.workflow import store, worker
from quarkstream.workflow.measurement import layout

DIMS = (4, 4, 2, 4)
NAMES = [f"cönf s/c.{number}" for number in (8, 9, 10, 11, 12)]
JOB = 'configurations = "cönf s/c.*"\ndevice = "cpu"\n[quarks.light]\nmass = 0.3\n'
PION = "correlators/pion.light-light.point.point"


def save(path, seed, dims=DIMS):
    qs.save_gauge(path, qs.GaugeField.from_numpy(oracle.links(dims, seed, 0.3), "cpu"))


@pytest.fixture
def job(tmp_path):
    folder = tmp_path / "my [é] run"
    (folder / "cönf s").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        save(folder / name, seed)
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.fixture
def calls(monkeypatch):
    """Replaces the solves, for tests of the bookkeeping. Counts how often each field is measured."""
    counts = Counter()

    def quickly(job, loaded, known):
        counts[loaded.checksum] += 1
        return known | {
            key: np.zeros((*map(len, dataset.axes), 4)) for key, dataset in layout(job).items() if dataset.required
        }

    monkeypatch.setattr(worker, "measure_configuration", quickly)
    return counts


def column(job, key):
    with h5py.File(job.with_suffix(".h5")) as file:
        return file[key].asstr()[:].tolist() if file[key].dtype == object else file[key][:]


def files_beside(job):
    return sorted(path.name for path in job.parent.iterdir())


def test_a_full_job_equals_the_library_calls(job, device):
    job.write_text(f"""
        configurations = ["{NAMES[0]}"]
        link_smearing = {{ method = "stout", rho = 0.1, steps = 2 }}
        flow = {{ step = 0.05, until = 0.1 }}
        action.csw = 1.2
        quarks = {{ strange.mass = 0.5, light.kappa = 0.12 }}
        smearing.wide = {{ width = 1.5, steps = 4, links = {{ method = "stout", rho = 0.15 }} }}
        sources.s = {{ positions = [[0, 0, 0, 0], [1, 2, 1, 3]], smearing = "wide", sinks = ["point", "wide"] }}
        measure = {{ hadrons = ["rho", "gt g5:g5", "nucleon"], momenta = [[0, 0, 0], [1, -1, 0]] }}
    """)
    assert qs.run_job(job, device).measured == NAMES[:1]
    U, origin = qs.load_gauge(job.parent / NAMES[0], device), (1, 2, 1, 3)
    fat, spatial = qs.stout_smear(U, 0.1, 2), qs.stout_smear(U, 0.15, directions="xyz")
    source = qs.gaussian_smear(qs.point_source(U.lattice, origin), spatial, 1.5, 4)
    light, strange = (qs.WilsonClover(fat, csw=1.2, **mass).solve(source) for mass in ({"kappa": 0.12}, {"mass": 0.5}))
    wide = qs.gaussian_smear(light, spatial, 1.5, 4)
    expected = {
        "rho.light-light.s.wide": sum(qs.meson(wide, wide, g, origin=origin) for g in ("gx", "gy", "gz")) / 3,
        "gtg5:g5.light-strange.s.point.p1_-1_0": qs.meson(
            light, strange, "gt g5", "g5", momenta=(1, -1, 0), origin=origin
        ),
        "nucleon.strange-strange-light.s.point": qs.nucleon(strange, light, origin=origin),
    }
    for tag, values in expected.items():
        each = column(job, f"positions/{tag}")[0]
        assert oracle.error(each[1], values) < 1e-8
        assert np.array_equal(column(job, f"correlators/{tag}")[0], each.real.mean(axis=0))
    assert 0 < column(job, "residuals/light.s").max() <= column(job, "configurations/residual")[0] <= 1e-10
    assert np.array_equal(column(job, "flow/energy")[0], qs.gradient_flow(U, 0.05, 0.1).energy)
    assert column(job, "configurations/checksum") == [GaugeReader(job.parent / NAMES[0], device).load().checksum]


def test_wall_and_noise_sources(job):
    sites = [[*site, 0] for site in np.ndindex(DIMS[:3])]
    sources = f'[sources.w]\nkind = "wall"\npositions = [0, 0, 0, 1]\n[sources.n]\nkind = "noise"\npositions = {sites}'
    job.write_text('gauge_fixing = "coulomb"\n' + JOB.replace("c.*", "c.8") + sources)
    qs.run_job(job)
    U = qs.fix_gauge(qs.load_gauge(job.parent / NAMES[0], "cpu"), "coulomb")
    D = qs.WilsonClover(U, mass=0.3)
    S = D.solve(qs.wall_source(U.lattice, 1))
    assert oracle.error(column(job, "correlators/pion.light-light.w.point")[0], np.roll(qs.meson(S, S), -1)) < 1e-8
    # The one-end trick estimates the sum over point sources. One hit scatters by up to 28%, and these 32 by 5%.
    exact = sum(qs.meson(S, S).real for S in (D.solve(qs.point_source(U.lattice, site)) for site in sites))
    assert column(job, "correlators/pion.light-light.n.point")[0] == pytest.approx(exact, rel=0.25)


def test_a_killed_run_continues_and_analysis_tools_read_it(job):
    blocked = (  # at the third configuration, so that the kill comes in mid-run however slow this test is
        "import sys, time, quarkstream as qs\n"
        f"qs.run_job(sys.argv[1], listener=lambda o: o.name == {NAMES[2]!r} and (print(flush=True), time.sleep(60)))"
    )
    with subprocess.Popen([sys.executable, "-c", blocked, job], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            with pytest.raises(qs.InputError, match="another run"):
                qs.run_job(job)
        finally:
            process.kill()
    report = qs.run_job(job)
    assert (report.skipped, report.measured) == (NAMES[:3], NAMES[3:])
    assert files_beside(job) == ["cönf s", "job.h5", "job.toml"]

    threads = job.with_name("threads.toml")
    threads.write_text(JOB.replace('"cpu"', '["cpu", "cpu"]\nparallel = "gpus"'))
    assert qs.run_job(threads).measured == NAMES
    pions = column(job, PION)
    assert np.array_equal(pions, column(threads, PION))

    gvar, pyerrors = pytest.importorskip("gvar"), pytest.importorskip("pyerrors")
    dataset = gvar.dataset.Dataset(str(report.output), h5group="correlators")
    averages = gvar.dataset.avg_data(dataset)[PION.split("/")[1]]
    assert gvar.mean(averages) == pytest.approx(pions.mean(axis=0))
    numbers = column(job, "configurations/number").tolist()
    assert numbers == [8, 9, 10, 11, 12]
    correlator = pyerrors.Corr([pyerrors.Obs([samples], ["e"], idl=[numbers]) for samples in pions.T]).symmetric()
    theirs = correlator.m_eff("cosh")[1]
    theirs.gamma_method()
    ours = qs.analyse(report.output).fits[PION.split("/")[1]]
    assert (ours.effective_mass[1], ours.effective_error[1]) == pytest.approx((theirs.value, theirs.dvalue), rel=1e-4)


@pytest.mark.parametrize("parallel", ["lattice", "ranks"])
def test_ranks_give_the_same_results(job, parallel):
    bad = job.parent / NAMES[1]
    bad.write_bytes(bad.read_bytes()[:9000] + bytes(8) + bad.read_bytes()[9008:])
    shared, told = job.with_name("shared.toml"), []
    shared.write_text(f'parallel = "{parallel}"\n{JOB}')
    first, second = on_ranks(2, lambda: qs.run_job(shared, listener=told.append if world().is_root else None))
    assert first == second and first.failed == qs.run_job(job).failed and list(first.failed) == [NAMES[1]]
    assert sorted(outcome.name for outcome in told) == sorted(NAMES)
    assert column(shared, PION) == pytest.approx(column(job, PION), rel=1e-8)


def at_every_file_operation(monkeypatch, action):
    """Call `action` before each step that changes the disk, with writes half done."""

    def wrap(name):
        original = getattr(Path, name)

        def wrapped(path, *arguments, **options):
            if ".parts" in str(path):
                if name == "write_bytes":
                    original(path, arguments[0][:3000])
                action(name)
            return original(path, *arguments, **options)

        monkeypatch.setattr(Path, name, wrapped)

    for name in ("write_bytes", "replace", "unlink", "rmdir"):
        wrap(name)


@pytest.mark.parametrize("merging_share", [1e-9, 1e9])
def test_a_kill_at_any_moment_loses_and_repeats_nothing(job, calls, tmp_path, monkeypatch, merging_share):
    monkeypatch.setattr(store, "_MERGING_SHARE", merging_share)
    job.write_text(JOB.replace("c.*", "c.?"))
    moments, told = [], []

    def snapshot(_):
        moments.append((shutil.copytree(job.parent, tmp_path / str(len(moments))) / job.name, len(told)))

    with monkeypatch.context() as patch:
        at_every_file_operation(patch, snapshot)
        qs.run_job(job, listener=told.append)
    assert len(moments) > 12
    for copy, finished in moments:
        calls.clear()
        report = qs.run_job(copy)
        assert report.skipped + report.measured == NAMES[:2] and calls.total() == len(report.measured) <= 2 - finished
        assert column(copy, "configurations/checksum") == column(job, "configurations/checksum")
        assert files_beside(copy) == files_beside(job)


@pytest.mark.parametrize(("writes", "kept"), list(enumerate([0, 1, 2, 2, 3, 3])))  # the first merge only renames
def test_a_full_disk_loses_nothing(job, calls, monkeypatch, writes, kept):
    monkeypatch.setattr(store, "_MERGING_SHARE", 1e9)
    allowed, told = iter(range(writes)), []

    def fill(name):
        if name == "write_bytes" and next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*job\.h5"):
        at_every_file_operation(patch, fill)
        qs.run_job(job, listener=told.append)
    assert len(qs.run_job(job).skipped) == kept >= len(told)
    assert column(job, "configurations/file") == NAMES


def test_changes_never_mix(job, calls):
    qs.run_job(job)
    before = job.with_suffix(".h5").read_bytes()
    for changed, cause in (
        (JOB.replace("0.3", "0.31"), "quarks.light.mass was 0.3 and is now 0.31"),
        (JOB + "[solver]\ntol = 1e-5", "solver.tol"),
        (JOB.replace("c.*", "c.1?"), "has results for cönf s/c.8"),
        ("dims = [4, 2, 4, 4]\n" + JOB, "lattice of 4x4x2x4"),
        (f'output = "{NAMES[0]}"\n' + JOB, "holds a gauge field"),
    ):
        job.write_text(changed)
        with pytest.raises(qs.InputError, match=cause):
            qs.run_job(job)
    job.write_text("# a comment\n" + JOB)
    os.utime(job.parent / NAMES[0], (0, 0))
    save(job.parent / NAMES[1], 99)
    (job.parent / NAMES[2]).unlink()
    report = qs.run_job(job)
    assert list(report.failed) == [NAMES[1]] and "checksum was" in report.failed[NAMES[1]]
    assert job.with_suffix(".h5").read_bytes() == before and calls.total() == 5
    save(job.parent / "cönf s/c.7", 7)
    assert qs.run_job(job).measured == ["cönf s/c.7"]
    assert column(job, "configurations/file") == ["cönf s/c.7", *NAMES]


def test_bad_configurations_are_reported_and_retried(job, calls, capsys):
    paths = [job.parent / name for name in NAMES]
    save(paths[0], 0, (2, 2, 2, 2))
    os.truncate(paths[1], 9000)
    paths[3].write_bytes(paths[3].read_bytes()[:9000] + bytes(8) + paths[3].read_bytes()[9008:])
    with pytest.raises(SystemExit, match="1"):
        main(["run", str(job), "--json"])
    output = capsys.readouterr()
    failed = json.loads(output.out)["failed"]
    assert list(failed) == [NAMES[0], NAMES[1], NAMES[3]] and output.err.count("error: ") == 3
    assert all(word in cause for word, cause in zip(("ensemble's is", "truncated", "checksum"), failed.values()))
    assert column(job, "configurations/file") == [NAMES[2], NAMES[4]]
    save(paths[1], 1)
    assert qs.run_job(job).measured == [NAMES[1]]


def test_a_solve_that_fails_spares_the_rest(job):
    job.write_text(JOB.replace("c.*", "c.?") + "[solver]\nmax_iterations = 1")
    assert list(qs.run_job(job).failed) == NAMES[:2]
    assert files_beside(job) == ["cönf s", "job.toml"]


def test_a_source_outside_the_lattice_stops_the_job_at_once(job, calls):
    job.write_text(JOB + "[sources.far]\npositions = [0, 0, 0, 4]")
    with pytest.raises(qs.InputError, match=r"job\.toml: \[sources\.far\].*outside 4x4x2x4"):
        qs.run_job(job)
    assert not calls


def test_the_next_file_loads_during_a_measurement(job, calls, monkeypatch):
    fetch, measure, fetched = GaugeReader.fetch, worker.measure_configuration, threading.Semaphore(0)

    def patiently(job, loaded, known):
        for _ in range((2, 1, 1, 1, 0)[calls.total()]):
            assert fetched.acquire(timeout=20)
        return measure(job, loaded, known)

    monkeypatch.setattr(GaugeReader, "fetch", lambda reader: (fetch(reader), fetched.release()))
    monkeypatch.setattr(worker, "measure_configuration", patiently)
    assert qs.run_job(job).measured == NAMES


def test_deleted_streams_and_moved_files_do_not_block_a_job(job, calls):
    save(other := job.parent / "cönf s/b.1.oqcd", 20)  # a format that states no checksum
    save(job.parent / "a.1", 21)
    job.write_text(JOB.replace('"cönf s/c.*"', '["a.*", "cönf s/*"]'))
    qs.run_job(job)
    checksums = set(column(job, "configurations/checksum"))
    (job.parent / "a.1").unlink()
    assert len(qs.run_job(job).skipped) == 6
    shutil.copytree(other.parent, job.parent / "tape", copy_function=shutil.copy)
    (job.parent / "tape/c.8").rename(job.parent / "tape/c.08")
    save(job.parent / "tape/c.13", 13)
    job.write_text(JOB.replace("cönf s/c.*", "tape/*"))
    assert qs.run_job(job).measured == ["tape/c.13"] and calls.total() == 8
    assert column(job, "configurations/file")[:3] == ["a.1", "tape/b.1.oqcd", "tape/c.08"]
    assert checksums < set(column(job, "configurations/checksum"))

    shutil.rmtree(job.parent / "tape")
    save(job.parent / "another ensemble", 30)
    job.write_text(JOB.replace("cönf s/c.*", "another ensemble"))
    with pytest.raises(qs.InputError, match=r"has results for a\.1"):
        qs.run_job(job)


def test_what_the_user_added_stays_with_its_configurations(job, calls, monkeypatch):
    monkeypatch.setattr(store, "_MERGING_SHARE", 1e9)
    qs.run_job(job)
    with h5py.File(job.with_suffix(".h5"), "r+") as file:
        file["configurations/weight"], file["configurations/by"] = np.arange(5.0), list("abcde")
        file["notes/fit"], file["table"], file["pion"] = 0.5, np.arange(5), h5py.SoftLink(f"/{PION}")
        file.attrs["ensemble"], file[PION].attrs["range"], file["configurations/weight"].attrs["of"] = "é", [1, 2], 3
        file["correlators/rho.light-light.point.point"] = np.zeros((5, 4))
    for number in (7, 13):
        save(job.parent / f"cönf s/c.{number}", number)
    assert len(qs.run_job(job).measured) == 2
    assert np.array_equal(column(job, "configurations/weight"), [np.nan, 0, 1, 2, 3, 4, np.nan], equal_nan=True)
    assert column(job, "configurations/by") == ["", *"abcde", ""] and len(column(job, "pion")) == 7
    with h5py.File(job.with_suffix(".h5")) as file:
        assert (file["notes/fit"][()], list(file["table"]), file.attrs["ensemble"]) == (0.5, [0, 1, 2, 3, 4], "é")
        assert list(file[PION].attrs["range"]) == [1, 2] and file["configurations/weight"].attrs["of"] == 3
    job.write_text(JOB + '[measure]\nhadrons = ["pion", "rho"]')
    with pytest.raises(qs.InputError, match="now writes correlators/rho"):
        qs.run_job(job)


def test_additions_of_any_type_block_neither_the_job_nor_its_analysis(job, calls):
    qs.run_job(job)
    with h5py.File(output := job.with_suffix(".h5"), "r+") as file:
        file.create_dataset("configurations/lists", (5,), h5py.vlen_dtype("i4"))[1] = [1, 2]
        file["correlators/remark"], file["correlators/mass"] = list("abcde"), np.arange(5.0)
        file["best"], file["all"] = file[PION], file["correlators"]  # second names, which sort before ours
    assert list(qs.analyse(output).fits) == [PION.partition("/")[2]]
    save(job.parent / "cönf s/c.13", 13)
    assert len(qs.run_job(job).measured) == 1
    qs.merge_results([output, output], output)
    with h5py.File(output) as file:
        assert list(map(list, file["configurations/lists"])) == [[], [1, 2], [], [], [], []]
    analysis = qs.analyse(output)
    assert list(analysis.fits) == [PION.partition("/")[2]] and "correlators/mass holds no" in analysis.notes[0]
    with h5py.File(output, "r+") as file:
        del file["configurations/plaquette"]
    with pytest.raises(qs.InputError, match="corrupt: configurations/plaquette"):
        qs.analyse(output)


def test_a_result_that_is_not_finite_is_not_stored(job, monkeypatch):
    monkeypatch.setattr(qs.measure, "mesons", lambda *_, **__: np.full((1, 1, 4), np.inf))
    job.write_text(JOB.replace("c.*", "c.8"))
    assert "is not finite" in qs.run_job(job).failed[NAMES[0]]
    assert files_beside(job) == ["cönf s", "job.toml"]
