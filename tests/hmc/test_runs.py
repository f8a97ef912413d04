"""Run files, and what survives when a run dies."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
import tomllib

import numpy as np
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream.files import locked

HEAD = "dims = [4, 4, 4, 4]\nseed = 1\ndevice = 'cpu'\nsave_every = 3\nthermalisation = 8\n"
GAUGE = "[gauge]\naction = 'wilson'\nbeta = 5.6\n"
PAIR = "[quarks.light]\nflavours = 2\nkappa = 0.14\n"
QUARKS = "[quarks.light]\nflavours = 3\nkappa = 0.13\ncsw = 1.5\n"


def run_file(folder, trajectories, top="", tables="", name="run"):
    (path := folder / f"{name}.toml").write_text(f"{HEAD}trajectories = {trajectories}\n{top}\n{GAUGE}{tables}")
    return path


def chain_of(report):
    return report.plaquette, report.delta_h, report.accepted


@pytest.mark.parametrize("quarks", [PAIR, pytest.param(QUARKS, marks=pytest.mark.slow)], ids=["pair", "three"])
def test_a_run_is_extended_measured_and_analysed(cli, tmp_path, quarks):
    whole = qs.run_hmc(run_file(tmp_path, 6, "", quarks, "whole"))
    first = cli("hmc", run_file(tmp_path, 3, "reversibility_every = 2", quarks), "--json")
    assert first["plaquette"] == whole.plaquette[:3] and first["seconds"] > 0
    found = cli("hmc", run_file(tmp_path, 6, "", quarks), "--json")
    assert (found["plaquette"], found["delta_h"], found["accepted"]) == chain_of(whole)
    assert [qs.plaquette(qs.load_gauge(file)) for file in found["files"]] == pytest.approx(found["plaquette"][2::3])

    rows = list(map(json.loads, (tmp_path / "run" / "history.jsonl").read_text().splitlines()))
    assert len(rows) == 14 and abs(rows[9]["reversibility"]["delta_h"]) < 1e-2
    assert rows[-1]["forces"]["gauge"] > 1 and min(rows[-1]["iterations"].values()) > 0 and rows[-1]["energy"] > 0

    (tmp_path / "job.toml").write_text("configurations = 'run/conf_*'\n[quarks.light]\nkappa = 0.1")
    assert len(cli("run", tmp_path / "job.toml", "--json")["measured"]) == 2
    analysis = cli("analyse", tmp_path / "run", "--json")
    assert analysis["histories"]["plaquette"]["mean"] == pytest.approx(np.mean(whole.plaquette))
    assert os.path.exists(analysis["plots"][0])


def test_kill_9_loses_nothing_that_was_saved(tmp_path):
    path = run_file(tmp_path, 10**6)
    with subprocess.Popen([sys.executable, "-m", "quarkstream", "hmc", path], stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "run" / "conf_000009.ildg").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    count = len((tmp_path / "run" / "history.jsonl").read_text().splitlines())
    assert chain_of(qs.run_hmc(run_file(tmp_path, count))) == chain_of(
        qs.run_hmc(run_file(tmp_path, count, name="new"))
    )


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, monkeypatch):
    expected, sync = qs.run_hmc(run_file(tmp_path, 6, name="whole")), os.fsync
    for writes in (0, *range(7, 14)):
        left = iter(range(writes))

        def full(descriptor, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", full)
            qs.run_hmc(run_file(tmp_path, 6, name=f"cut{writes}"))
        found = qs.run_hmc(run_file(tmp_path, 6, name=f"cut{writes}"))
        assert chain_of(found) == chain_of(expected) and len(found.files) == 2


def test_parameters_are_never_mixed(tmp_path):
    qs.run_hmc(path := run_file(tmp_path, 1))
    with locked(tmp_path / "run" / "restart" / "lock", ""), pytest.raises(qs.InputError, match="another run"):
        qs.run_hmc(path)
    path.write_text(path.read_text().replace("5.6", "5.7"))
    with pytest.raises(qs.InputError, match=r"gauge\.beta was 5\.6 and is now 5\.7"):
        qs.run_hmc(path)
    (tmp_path / "run" / "restart" / "state.json").unlink()
    with pytest.raises(qs.InputError, match="holds an ensemble"):
        qs.run_hmc(path)


def test_an_expert_edits_what_the_tuner_wrote(tmp_path):
    qs.run_hmc(run_file(tmp_path, 1))
    tuned = (tmp_path / "run" / "integrator.toml").read_text()
    steps = tomllib.loads(tuned)["integrator"]["levels"][0]["steps"]
    report = qs.run_hmc(run_file(tmp_path, 2, "", tuned.replace(f"steps = {steps}", "steps = 40")))
    assert report.integrator["levels"][0]["steps"] == 40 and abs(report.delta_h[1]) < 1e-3


@pytest.mark.slow
def test_a_small_field_is_repeated_and_opened_alike_on_any_ranks(tmp_path):
    qs.save_gauge(tmp_path / "small.ildg", qs.random_gauge(qs.Lattice((2, 4, 2, 2), "cpu"), 0.2, 1))

    def run(name):
        return qs.run_hmc(tmp_path / f"{name}.toml")

    for name in ("one", "two"):
        run_file(tmp_path, 1, "start = 'small.ildg'", "boundary = 'open'", name)
    expected = run("one")
    assert qs.load_gauge(expected.files[0]).boundary.is_open
    for found in on_ranks((1, 1, 1, 2), lambda: run("two")):
        assert found.plaquette == pytest.approx(expected.plaquette, abs=1e-9)


@pytest.mark.parametrize(
    ("top", "tables", "cause"),
    [
        ("lenght = 2", "", "did you mean 'length'"),
        ("", "cG = 1.1", "did you mean 'cg'"),
        ("", "[quarks.light]\nflavors = 2\nkappa = 0.1", "did you mean 'flavours'"),
        ("", "[quarks.light]\nflavours = 5\nkappa = 0.1", "flavours must be from 1 to 4"),
        ("", "[quarks.light]\nflavours = 2", "give either kappa or mass"),
        ("", QUARKS + "link_smearing = { method = 'ape', factor = 2 }", "stout"),
        ("", "[[integrator.levels]]\nterms = ['gauge', 'light']", "must hold each of gauge once"),
        ("start = 'none.ildg'", "", "none.ildg"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, top, tables, cause):
    assert cause in cli("hmc", run_file(tmp_path, 1, top, tables), fails=True)


def test_an_automatic_thermalisation_goes_on_where_it_stopped(tmp_path):
    def stop(row):
        if row["number"] == 25:
            raise KeyboardInterrupt

    whole, cut = (run_file(tmp_path, 2, name=name) for name in ("whole", "cut"))
    for path in (whole, cut):
        path.write_text(path.read_text().replace("thermalisation = 8\n", ""))
    with pytest.raises(KeyboardInterrupt):
        qs.run_hmc(cut, show=stop)
    expected, found = qs.run_hmc(whole), qs.run_hmc(cut)
    assert chain_of(found) == chain_of(expected) and found.thermalisation == expected.thermalisation >= 40
