import json
import os
from pathlib import Path

import oracle
import pytest

import quarkstream as qs
from quarkstream.cli import main


def pytest_addoption(parser):
    parser.addoption("--exact-allocations", action="store_true", help="let compute-sanitizer see where each array ends")


def pytest_configure(config):
    if config.getoption("--exact-allocations"):
        import cupy

        cupy.cuda.set_allocator(cupy.cuda.malloc_async)


def pytest_collection_modifyitems(items):
    needing_card = [item for item in items if item.get_closest_marker("gpu")]
    if needing_card and qs.get_device("auto").name == "cpu":
        for item in needing_card:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA card"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. It gives the output, parsed if it is JSON, or with `fails` the one error line."""

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, error = capsys.readouterr()
        assert stop.value.code == fails, error
        if fails:
            assert not out and error.startswith("error: ") and error.count("\n") == 1
            return error
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def two_fields(request, tmp_path, monkeypatch):
    """A working folder with the gauge files c.0 and c.1, of the test module's DIMS."""
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        qs.save_gauge(f"c.{seed}", qs.GaugeField.from_numpy(oracle.links(request.module.DIMS, seed, 0.3), "cpu"))


@pytest.fixture
def solves(monkeypatch):
    """The mass and tolerance of each solve of a Wilson quark."""
    calls, solve = [], qs.WilsonClover.solve

    def counted(D, source, tol=1e-10, *given, **options):
        calls.append((D.mass, tol))
        return solve(D, source, tol, *given, **options)

    monkeypatch.setattr(qs.WilsonClover, "solve", counted)
    return calls


@pytest.fixture(scope="session")
def data():
    """The folder of files written by other codes."""
    if not os.environ.get("QUARKSTREAM_TEST_DATA"):
        pytest.skip("QUARKSTREAM_TEST_DATA is not set")
    return Path(os.environ["QUARKSTREAM_TEST_DATA"])


@pytest.fixture(scope="session")
def references(data):
    """Published results of other codes, by id."""
    return {entry["id"]: entry for entry in json.loads((data / "references.json").read_text())["references"]}
