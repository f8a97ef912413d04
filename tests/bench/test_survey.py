import ast
import inspect
import json
import sys

import pytest
import typer
from typer.testing import CliRunner

import quarkstream as qs
from quarkstream.bench.case import Bench, all_cases
from quarkstream.bench.survey import SURVEY
from quarkstream.cli.app import build_app

NO_LATTICE_WORK = {"alone", "analyse", "divided", "fit_mass", "flow_scales", "gamma_matrix", "get_device", "world"}
NO_LATTICE_WORK |= {"gradient", "with_rule"}  # they only record
NO_LATTICE_WORK |= {"analyse_hmc", "fit_levels", "linear_map", "merge_results"}
THROUGH_A_COMMAND = {"run_hmc", "run_job"}
OTHER_COMMANDS = {"analyse", "bench", "merge", "simulate", "validation"}


def survey_source():
    modules = {sys.modules[all_cases()[name].__module__] for name in SURVEY}
    return [node for module in modules for node in ast.walk(ast.parse(inspect.getsource(module)))]


def bench(*arguments):
    result = CliRunner().invoke(build_app(), ["bench", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


def rows(*arguments):
    return json.loads(bench(*arguments, "--quick", "--dims", "4,4,4,4", "--device", "cpu", "--json"))


def test_the_survey_calls_every_public_function_that_does_lattice_work():
    used = {getattr(node, "attr", None) or getattr(node, "id", None) for node in survey_source()}
    functions = {name for name in qs.__all__ if inspect.isfunction(getattr(qs, name))}
    assert functions - used - NO_LATTICE_WORK == THROUGH_A_COMMAND
    assert {"WilsonClover", "Multigrid", "solve", "hop"} <= used


def test_the_survey_runs_every_command_that_does_lattice_work():
    calls = [node for node in survey_source() if isinstance(node, ast.Call)]
    invoked = {call.args[2].value for call in calls if getattr(call.func, "id", "") == "_command"}
    assert set(typer.main.get_command(build_app()).commands) - OTHER_COMMANDS == invoked


def test_a_job_is_split_into_parts_that_add_up_and_make_a_table(tmp_path):
    report = rows("file-commands")
    whole, *parts = (row for row in report["cases"] if row["name"].startswith("convert"))
    assert [part["name"].split(": ")[1] for part in parts] == ["load and verify", "save", "the rest"]
    assert all(part["seconds"] > 0 for part in parts)
    assert sum(part["seconds"] for part in parts) == pytest.approx(whole["seconds"])
    assert sum(part["GB/s"] * part["seconds"] for part in parts) == pytest.approx(whole["GB/s"] * whole["seconds"])
    (tmp_path / "a.json").write_text(json.dumps(report))
    table = bench("--tables", tmp_path / "a.json")
    assert "| Part of a job | 4x4x4x4 |" in table and "| convert to NERSC: save | " in table
    (tmp_path / "a.json").write_text("[]")
    with pytest.raises(qs.InputError, match="not the output"):
        bench("--tables", tmp_path / "a.json")


def test_a_job_has_its_solve_among_its_parts():
    assert "spectrum: solve" in [row["name"] for row in rows("spectrum")["cases"]]


def test_what_does_not_fit_is_listed_and_the_rest_is_timed(monkeypatch):
    monkeypatch.setattr(type(qs.get_device("cpu")), "free_bytes", lambda self: 2**28)
    huge, small = rows("smearing", "--columns", 10_000, "--columns", 1)["cases"]
    assert (huge["note"], huge["seconds"], huge["roofline_share"]) == ("does not fit", None, None)
    assert small["name"].endswith("1 column") and small["roofline_share"] > 0 and small["first_seconds"] > 0


def test_cold_calls_compile_in_their_own_process():
    unit, random = rows("start", "--cold", 1)["cases"]
    assert unit["cold_seconds"] > 0 and random["cold_seconds"] > random["seconds"]


def test_a_split_lattice_is_compared_with_an_unsplit_one(tmp_path):
    def make_gauge():
        return qs.unit_gauge(qs.Lattice((4, 4, 4, 4), "cpu"))

    given = Bench(qs.get_device("cpu"), make_gauge, (0.1,), 0.0, 6.0, tmp_path, print, quick=True, once=True)
    assert next(all_cases()["halo"](given)).details["unsplit_seconds"] > 0
    assert not given.lattice.split.cut
