import numpy as np
import pytest

import quarkstream as qs

GENERATE = ["generate", "--dims", "4,4,4,4", "--beta", "5.5", "--count", "2", "--thermalisation", "20", "--seed", "3"]


def test_generate_then_flow(cli, tmp_path):
    made = cli(*GENERATE, "--out", tmp_path / "é 1" / "new", "--json")
    fields = [qs.load_gauge(file) for file in made["files"]]
    assert [qs.plaquette(U) for U in fields] == pytest.approx(made["plaquettes"], abs=1e-14)
    assert len(set(made["plaquettes"])) == 2
    result = cli("flow", made["files"][0], "--step", 0.05, "--until", 1, "--action", "symanzik", "--json")
    flow = qs.gradient_flow(fields[0], 0.05, 1, "symanzik")
    assert (result["time"][0], len(result["time"]), result["t0"], result["w0"]) == (0, 21, flow.t0, flow.w0)
    assert np.array_equal([result["energy"], result["charge"]], [flow.energy, flow.charge])
    assert "t0 is not reached" in cli("flow", made["files"][0], "--until", 0)


def test_generate_replaces_files_only_when_told(cli, tmp_path):
    precious = tmp_path / "conf_0001.ildg"
    precious.write_text("mine")
    assert "conf_0001.ildg: the file exists" in cli(*GENERATE, "--out", tmp_path, fails=True)
    assert (list(tmp_path.iterdir()), precious.read_text()) == ([precious], "mine")
    assert "conf_0001.ildg" in cli(*GENERATE, "--out", tmp_path, "--force")
    assert qs.load_gauge(precious).lattice.dims == (4, 4, 4, 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*GENERATE, "--beta", "nan"], "--beta must be"),
        ([*GENERATE, "--count", "0"], "--count must be"),
        ([*GENERATE, "--seed", "-1"], "--seed must be"),
        ([*GENERATE, "--dims", "4,4,4,5"], "--dims"),
        ([*GENERATE, "--dims", "200,200,200,200"], "GB of memory"),
        (["flow", "absent", "--until", "1", "--step", "0"], "--step must be"),
        (["flow", "absent", "--until", "-1"], "--until must be"),
        (["flow", "absent", "--until", "1"], "absent"),
    ],
)
def test_bad_options_give_one_line_and_write_nothing(cli, tmp_path, arguments, cause):
    error = cli(*arguments, *["--out", tmp_path / "new"] * (arguments[0] == "generate"), fails=True)
    assert cause in error
    assert not list(tmp_path.iterdir())


def test_version(cli):
    assert cli("--version") == f"quarkstream {qs.__version__}\n"


def test_generate_extends_its_own_chain_and_no_other(cli, tmp_path):
    options = ["generate", "--dims", "4,4,4,4", "--beta", 5.5, "--thermalisation", 3, "--separation", 2, "--json"]
    whole = cli(*options, "--count", 4, "--out", tmp_path / "whole")
    cli(*options, "--count", 2, "--out", tmp_path / "parts")
    first = (tmp_path / "parts" / "conf_0000.ildg").stat()
    assert "seed was 1 and is now 2" in cli(
        *options, "--count", 4, "--seed", 2, "--out", tmp_path / "parts", fails=True
    )
    assert cli(*options, "--count", 4, "--out", tmp_path / "parts")["plaquettes"] == whole["plaquettes"]
    assert (tmp_path / "parts" / "conf_0000.ildg").stat().st_ino == first.st_ino


def test_force_leaves_no_field_of_the_old_ensemble(cli, tmp_path):
    old = cli(*GENERATE, "--count", 3, "--format", "nersc", "--out", tmp_path, "--json")["files"]
    (tmp_path / "conf_0007.ildg").write_text("notes")
    (tmp_path / "best.nersc").write_bytes((tmp_path / old[0]).read_bytes())
    (tmp_path / ".generate.json").unlink()
    assert "conf_0000.nersc: the file exists" in cli(*GENERATE, "--out", tmp_path, fails=True)
    cli(*GENERATE, "--out", tmp_path, "--force")
    names = ["best.nersc", "conf_0000.ildg", "conf_0001.ildg", "conf_0007.ildg"]
    assert sorted(file.name for file in tmp_path.glob("[!.]*")) == names


def test_an_open_chain_keeps_its_boundary_coefficient_when_it_is_extended(cli, tmp_path):
    command = (
        "generate",
        "--dims",
        "2,2,2,4",
        "--beta",
        6,
        "--thermalisation",
        2,
        "--separation",
        1,
        "--device",
        "cpu",
    )
    command += ("--out", tmp_path, "--json")
    assert "--boundary open" in cli(*command, "--cg", 1.5, fails=True)
    for count in (1, 2):
        files = cli(*command, "--boundary", "open", "--cg", 1.5, "--count", count)["files"]
    expected = qs.heatbath(qs.unit_gauge(qs.Lattice((2, 2, 2, 4), "cpu"), boundary="open"), 6, 2, seed=1, cG=1.5)
    expected = qs.heatbath(expected, 6, 1, seed=1, done=2, cG=1.5)
    assert (qs.load_gauge(files[1], "cpu").to_numpy() == expected.to_numpy()).all()
    assert "cg was 1.5" in cli(*command, "--boundary", "open", "--count", 3, fails=True)


def test_a_chain_goes_on_only_from_its_own_field(cli, tmp_path):
    command = (
        "generate",
        "--dims",
        "2,2,2,4",
        "--beta",
        6,
        "--thermalisation",
        2,
        "--separation",
        1,
        "--device",
        "cpu",
    )
    command += ("--boundary", "open", "--out", tmp_path, "--json")
    made = cli(*command, "--count", 3)
    first, _, last = sorted(tmp_path.glob("conf_*"))
    converted = cli("convert", first, last, "--force", "--json")
    assert converted["plaquette"] == pytest.approx(made["plaquettes"][0], abs=1e-14)
    assert "not the field that this chain wrote" in cli(*command, "--count", 4, fails=True)
    first.unlink(), last.unlink()
    again = cli(*command, "--count", 4)
    assert len(again["files"]) == 3 and again["plaquettes"][:2] == made["plaquettes"][1:]
