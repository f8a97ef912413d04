"""A job file gives a job, or a one-line error that names the file and the key."""

import json
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quarkstream as qs
from quarkstream.workflow import ensemble
from quarkstream.workflow.job_file import read_job

JOB = """configurations = ["données/conf.*"]
dims = [4, 4, 4, 8]
parallel = "ranks"
[link_smearing]
method = "hyp"
alpha = [0.75, 0.6, 0.3]
[flow]
step = 0.02
until = 1
[action]
csw = 1.5
boundary = [1, 1, 1, -1]
[quarks.light]
kappa = 0.135
[smearing.gauss]
width = 2
steps = 8
momentum = [-0.4, 0, 0]
[sources.first]
positions = [0, 1, 2, 3]
smearing = "gauss"
[measure]
hadrons = ["pion", "gt g5:g5", "nucleon"]
momenta = [[0, 0, 0], [1, 0, -1]]
[three_point.charge]
hadron = "a0"
quark = "light"
source = "first"
separations = [3, 4]
currents = "gt"
"""
fuzz = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs") / "my jöb.toml"


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    try:
        return read_job(path)
    except qs.InputError as error:
        assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
        return str(error)


def test_single_values_stand_for_lists(path):
    job = read(path, JOB)
    assert (job.action.csw, job.sources["first"].positions) == ((1.5,), ((0, 1, 2, 3),))
    assert job.parameters == read(path, JOB.replace("width = 2", "width = 2.0").replace("ranks", "lattice")).parameters


def test_files_saved_on_windows(path):
    assert read(path, JOB.replace("\n", "\r\n").encode("utf-8-sig")) == read(path, JOB)
    assert "UTF-8" in read(path, JOB.encode("utf-16"))
    assert "with /" in read(path, JOB.replace("/conf", "\\conf"))
    assert "with /" in read(path, JOB.replace("/conf", "\\test"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kappa", "kapa", "unknown key 'quarks.light.kapa': did you mean 'kappa'?"),
        ("kappa", "Kappa", "did you mean 'kappa'?"),
        ("[measure]", "[measures]", "did you mean 'measure'?"),
        ("configurations", "configuration", "did you mean 'configurations'?"),
        ("csw", "tol", "it belongs in [solver] or in [quarks.NAME]"),
        ("width", "output", "it belongs above the first table"),
        ('"pion"', '"poin"', "did you mean 'pion'?"),
        ('"ranks"', '"rank"', "did you mean 'ranks'?"),
        ('= "gauss"', '= "gaus"', "did you mean 'gauss'?"),
        ("[quarks.light]", "[quarks]", "such as [quarks.first]"),
        ("kappa = 0.135", "kappa = 0.135\nmass = 0.1", "[quarks.light]: give either kappa or mass, not both"),
        ("0.135", '"0.135"', "quarks.light.kappa must be a finite number"),
        ("0.135", "nan", "finite"),
        ("0.135", "0,135", "line 14"),
        ("steps = 8", "steps = true", "whole number"),
        ("width = 2", "", "smearing.gauss.width is missing"),
        ("width = 2", "width = 4", "[smearing.gauss]: smearing to width 4 in 8 steps amplifies short waves"),
        ("kappa = 0.135", 'kappa = 0.135\naction = "wilsen"', "did you mean 'wilson'?"),
        ("positions", "loose.tol = 1e-3\npositions", "random positions, and no fixed ones"),
        ("positions = [0, 1, 2, 3]", "random = 4\nloose.tol = 1e-12", "loose.tol must be above"),
        ("alpha = [0.75, 0.6, 0.3]", "rho = 0.1", "needs alpha"),
        ("step = 0.02", "step = 2", "[flow]: step must be at most"),
        ("4, 8]", "4, 7]", "even"),
        ("[1, 0, -1]", "[0, 0, 0]", "none twice"),
        ("dims", "version = 2\nnovelty = 1\ndims", "reads version 1"),
    ],
)
def test_mistakes_are_explained(path, old, new, message):
    assert message in read(path, JOB.replace(old, new))


SCALARS = st.integers().map(str) | st.floats().map(str) | st.text(max_size=6).map(json.dumps) | st.just("2027-01-01")
VALUES = st.recursive(
    SCALARS | st.sampled_from(["true", "{}", "1" + "0" * 400]),
    lambda inner: (
        st.lists(inner, max_size=4).map(lambda items: f"[{','.join(items)}]") | inner.map("{{a = {}}}".format)
    ),
    max_leaves=6,
)


@fuzz
@given(st.sampled_from([line for line in JOB.splitlines() if "=" in line]), VALUES)
def test_any_value(path, line, value):
    job = read(path, JOB.replace(line, f"{line.partition('=')[0]}= {value}"))
    assert isinstance(job, str) or json.dumps(asdict(job), allow_nan=False)


@fuzz
@given(st.integers(0, len(JOB)), st.integers(0, 30), st.binary(max_size=4) | st.text('[]=."\n a1').map(str.encode))
def test_any_edit(path, at, removed, new):
    job = read(path, JOB.encode()[:at] + new + JOB.encode()[at + removed :])
    assert isinstance(job, str) or job.parameters["quarks"].keys() == job.quarks.keys()


def test_files_are_found_once_and_in_order(tmp_path):
    (tmp_path / "a [é]").mkdir()
    for name in ("conf.10", "conf.9", "conf.h5", "a [é]/x[1]"):
        (tmp_path / name).touch()
    patterns = ["./conf.10", "*", "a [é]\\x[1]"]
    assert ensemble.find(patterns, tmp_path, [tmp_path / "conf.h5"]) == ["a [é]/x[1]", "conf.9", "conf.10"]
    with pytest.raises(qs.InputError, match="no file matches 'cfg"):
        ensemble.find(["cfg*"], tmp_path, [])


def test_a_rerun_recognises_many_listed_files_at_once():
    names = [f"a/conf.{number}" for number in range(20_000)]  # comparing each with each would take an hour
    patterns = [name.replace("/", "\\") for name in names[1:]] + ["b/*", "**/x"]
    assert ensemble.unmatched([*names, "b/1", "b/c/1", "b/c/x"], patterns) == [names[0], "b/c/1"]


def test_smearing_steps_are_chosen(path):
    assert read(path, JOB.replace("steps = 8", "")).parameters["smearing"]["gauss"]["steps"] == 12


@pytest.mark.parametrize("style", ["b6.0/{s}_{n}.lime", "cfg_{n}{s}", "cfg_{n}_s{i}.h5", "r{i}/cfg.{n}", "l48n{n}.{i}"])
def test_chains_follow_the_names(style):
    places = [(s, i, n) for n in (90, 100, 120, 130) for i, s in enumerate("ab")]
    chains, numbers = ensemble.chains([style.format(s=s, i=i, n=n) for s, i, n in places])
    assert chains == chains[:2] * 4 and chains[0] != chains[1] and numbers == [n for *_, n in places]


def test_files_without_a_pattern_are_one_chain():
    assert ensemble.chains(["x", "y_17", "z3"]) == (["all"] * 3, [1, 2, 3])
    assert ensemble.chains(["c.1", "c.50", "c.977"]) == (["c.*"] * 3, [1, 2, 3])
