"""Damaged caches, racing processes, interrupts, memory caps and leaks."""

import gc
import json
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import oracle
import pytest

import quarkstream as qs

NORM = "import numpy, quarkstream as qs; print(qs.Field.from_numpy(numpy.full((2, 2, 2, 2), 3.0), 'cpu').norm2()[0])"


def start(*arguments, cache=None, **options):
    environment = os.environ | ({"QUARKSTREAM_CACHE": str(cache)} if cache else {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, text=True, **pipes, **options)


def test_kernel_cache_survives_races_damage_and_being_unwritable(tmp_path):
    cache = tmp_path / "cache"
    racing = [start("-c", NORM, cache=cache) for _ in range(3)]
    assert [process.communicate() for process in racing] == [("144.0\n", "")] * 3
    stored = {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}
    assert len(stored) == 9  # a trace, source and machine code for two kernels, and three loops of the team
    for i, (path, code) in enumerate(stored.items()):
        path.write_bytes(code[:-9] if i % 2 else code[:99] + code[:98:-1])
    assert start("-c", NORM, cache=cache).communicate() == ("144.0\n", "")
    assert {path: path.read_bytes() for path in stored} == stored
    (tmp_path / "file").touch()
    assert start("-c", NORM, cache=tmp_path / "file" / "cache").communicate() == ("144.0\n", "")


@pytest.fixture(scope="module")
def gauge_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gauge") / "conf.ildg"
    qs.save_gauge(path, qs.GaugeField.from_numpy(oracle.links((8, 8, 8, 8), roughness=0.4), "cpu"))
    return path


def test_interrupt_stops_a_solve_and_keeps_the_old_output(gauge_file, tmp_path):
    out = tmp_path / "pion.h5"
    spectrum = ["spectrum", gauge_file, "--device", "cpu", "--solver", "cg", "--out", out, "--mass"]
    assert start("-m", "quarkstream", *spectrum, 1.0).wait() == 0
    before = out.read_bytes()
    announcing = """import signal, sys; from quarkstream import cli, progress
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits an ignored one
progress.report = lambda task, fraction: print(task, flush=True)
cli.main(sys.argv[1:])"""
    process = start("-c", announcing, *spectrum, -2.0)
    assert "solving\n" in process.stdout
    process.send_signal(signal.SIGINT)
    rest, errors = process.communicate()
    assert process.returncode != 0
    assert rest.count("solving") < 20  # of the hundreds that the solve would take
    assert "Traceback" not in errors
    assert out.read_bytes() == before
    assert list(tmp_path.iterdir()) == [out]


INTERRUPTED_IMPORT = """import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def plainly():
    signal.raise_signal(signal.SIGINT)
def disguised():
    try: plainly()
    except KeyboardInterrupt: raise ImportError("as NumPy's extension does") from None
def in_a_finaliser():
    type("Doomed", (), dict(__del__=lambda _: plainly()))()
    for _ in range(3000): time.sleep(0.01)
sys.addaudithook(lambda event, details: event == "import" and details[0] == {module!r} and {how}())
from quarkstream.cli import main
main(["info", "absent"])"""


@pytest.mark.parametrize(("module", "how"), [("typer", "plainly"), ("numpy", "disguised"), ("typer", "in_a_finaliser")])
def test_interrupt_during_an_import_is_quiet(module, how):
    process = start("-c", INTERRUPTED_IMPORT.format(module=module, how=how))
    assert (process.communicate(timeout=20), process.returncode) == (("", ""), 130)


def test_a_name_that_the_terminal_cannot_show(gauge_file, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    out, errors = start(
        "-m", "quarkstream", "convert", gauge_file, tmp_path / "é.nersc", "--device", "cpu"
    ).communicate()
    assert "\\xe9.nersc" in out and not errors


@pytest.mark.parametrize("solver", ["bicgstab", "multigrid"])
def test_repeated_solves_give_the_same_bits_and_leak_nothing(device, solver):
    dims, device = (4, 4, 2, 4), qs.get_device(device)
    U = qs.GaugeField.from_numpy(oracle.links(dims, roughness=0.2), device)
    source = qs.Spinor.from_numpy(oracle.spinor(dims, columns=2), device)

    def solve(count):
        D = qs.WilsonClover(U, mass=2.0)
        return {D.solve(source, tol=1e-4, solver=solver).to_numpy().tobytes() for _ in range(count)}

    def held():
        on_card = device.xp.get_default_memory_pool().used_bytes() if device.is_gpu else 0
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        return sum(trace.size for trace in arrays.traces) + on_card

    first = solve(2)
    gc.collect()
    gc.disable()  # a GPU's memory must not wait for the cycle collector
    tracemalloc.start()
    try:
        before = held()
        assert all(solve(50) == first for _ in range(4))
        assert held() - before < source.nbytes
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.gpu
def test_the_largest_fields_give_their_memory_back():
    device = qs.get_device("cuda")
    size, pool = device.xp.cuda.runtime.memGetInfo()[1] // 20, device.xp.get_default_memory_pool()
    if device.free_bytes() < 10 * size:
        pytest.skip("the card is busy")
    pooled = pool.total_bytes()
    for turn in range(30):  # more than the card holds
        array = device.empty(size + turn, np.uint8)
        array.fill(turn)
        assert array[-1].get() == turn
    assert pool.total_bytes() - pooled < size


@pytest.mark.gpu
def test_spare_memory_goes_back_only_when_room_is_short():
    device, size = qs.get_device("cuda"), 2**30
    pool = device.xp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.malloc(size)
    held = pool.total_bytes()
    assert device.room_for(1) > 0
    assert pool.total_bytes() == held
    assert device.room_for(2**50) < 2**50
    assert pool.total_bytes() <= held - size / 2


def test_help_and_import_load_no_engine_or_extra():
    report = "import sys, json; print(json.dumps(sorted(sys.modules)))"
    code = (
        f"from quarkstream.cli.app import build_app; build_app(); {report}; import quarkstream as qs; dir(qs); {report}"
    )
    for_help, for_all = map(json.loads, start("-c", code).communicate()[0].splitlines())
    assert "numpy" not in for_help
    assert not {"cupy", "mpi4py", "torch", "pyerrors", "numba", "matplotlib"} & set(for_all)


def test_bench_reports_rates_and_roofline_shares():
    arguments = ["-m", "quarkstream", "bench", "hop", "--dims", "4,4,4,4", "--device", "cpu", "--json"]
    report = json.loads(start(*arguments).communicate()[0])
    for case in report["cases"]:
        assert case["Gflop/s"] * case["seconds"] == pytest.approx(1320 * 128 / 1e9)
        assert np.isfinite(case["roofline_share"])
    assert "hop, 12 columns, FP32" in [case["name"] for case in report["cases"]]
