"""Input past each limit in the docs is refused by name, in a process with caps on its memory and CPU time.

Run as a script, this file is that process. It prints what was not refused so.
"""

import contextlib
import io
import json
import os
import resource
import signal
import subprocess
import sys
from functools import partial

import quarkstream as qs
from quarkstream.cli import main
from quarkstream.dataflow import Program
from quarkstream.dataflow.machine import machine_path
from quarkstream.devices.cuda.shape import launch_shape
from quarkstream.io import lime
from quarkstream.lattice import blas

MEMORY_CAP, SECONDS_EACH = 3 * 2**30, 10
GENERATE, HUGE = "generate --beta 6 --out new --device cpu --dims", 10**400

COMMANDS = {
    f"{GENERATE} 4,4,4,3": "must be even",
    f"{GENERATE} 256,256,256,256": "2^31 sites",
    f"{GENERATE} 2,2,2,{'2' * 5000}": "--dims must be",
    f"{GENERATE} 64,64,64,64": "GB of memory",
    f"{GENERATE} 4,4,4,4 --count 1000001": "--count must be",
    f"{GENERATE} 24,24,24,24 --count 1000000": "--count 1000000 needs 1.91e+05 GB",
    f"{GENERATE} 4,4,4,4 --thermalisation {HUGE}": "--thermalisation must be",
    f"{GENERATE} 4,4,4,4 --overrelaxation 1001": "--overrelaxation must be",
    f"demo --json --device cpu --seed {2**64}": "seed must be",
    "info large.oqcd --device cpu": "GB of memory",
    "info records.lime": "more than 10000 LIME records",
    "convert large.oqcd new.ildg --device cpu": "GB of memory",
    "flow large.oqcd --until 1 --device cpu": "GB of memory",
    "flow small.ildg --until 1e5": "more than 1,000,000 steps",
    "flow small.ildg --until 1 --step 0.16": "at most 0.15",
    "flow small.ildg --until 1 --step 0.12 --action symanzik": "at most 0.11",
    "spectrum large.oqcd --mass 0 --device cpu": "GB of memory",
    "spectrum small.ildg --mass 0 --tol 9e-16": "--tol must lie",
    "bench hop --dims 200,200,200,200 --device cpu": "GB of memory",
    "run large.oqcd": "too large to be a job file",
    "run large.toml": "GB of memory",
    "run steps.toml": "steps must be from 0 to 100000",
    "analyse large.oqcd": "not HDF5",
    "simulate large.oqcd describe": "at most 1048576 bytes",
    "simulate cores.toml describe": "the limit is 4096",
    "simulate groups.toml describe": "chip.groups must be",
    "simulate tray.toml collective": "at most 512 chips",
    f"simulate sunway dma --bytes {HUGE}": "fits a scratchpad",
    "simulate sunway rma --window 4097": "--window must be",
    "simulate sunway hop --columns 4097": "--columns must be",
    "simulate sunway hop --dims 128,128,128,256": "sunway has 96 GB",
    "simulate sunway hop --dims 32,32,32,128 --whole": "the limit is 4,000,000",
    "simulate sunway gemm --m 1000000 --n 1000000": "has 96 GB",
    "simulate sunway gemm --m 32768 --n 32768 --k 32768 --full": "up to 1,000,000 tile products",
    "simulate maia200 gemm --check": "up to 4,194,304 numbers",
    "simulate maia200 collective --chips 6145": "1 to 6,144 chips",
    f"simulate maia200 collective --bytes {HUGE}": "number of bytes",
    "simulate maia200 collective --packets --bytes 10000000000": "up to 1,000,000 packets",
    "simulate maia200 collective --packets --chips 257 --bytes 1000": "on 256 chips",
    "simulate maia200 llm --config large.oqcd": "too large for a config.json",
    f"simulate maia200 llm --config config.json --batch {HUGE}": "the batch must be",
    "simulate maia200 llm --config config.json --context 2000000000": "does not fit",
    "simulate sunway scaling --chips 107521": "1 to 107,520 chips",
    "simulate sunway scaling --columns 1025": "columns must be",
    "simulate sunway scaling --dims 2,2,2,32770": "from 2 to 32768",
}


def write_inputs(folder):
    qs.save_gauge(folder / "small.ildg", qs.unit_gauge(qs.Lattice((4, 4, 8, 4), "cpu")))
    (folder / "large.oqcd").write_bytes(b"@\0\0\0" * 4 + bytes(8))  # the header of 64^4 sites
    os.truncate(folder / "large.oqcd", 24 + 576 * 64**4)
    (folder / "records.lime").write_bytes(lime.record_head("empty", 0) * 10_001)
    job, sunway = 'device = "cpu"\nquarks.light.mass = 0\n', machine_path("sunway").read_text()
    sizes = dict.fromkeys(("num_hidden_layers", "hidden_size", "intermediate_size", "n_head", "vocab_size"), 64)
    texts = {
        "large.toml": f'{job}configurations = "large.oqcd"',
        "steps.toml": f'{job}configurations = "small.ildg"\nsmearing.a = {{ width = 1, steps = 100001 }}',
        "cores.toml": sunway.replace("rows = { published = 8 }", "rows = 86"),
        "groups.toml": sunway.replace("groups = { published = 6 }", "groups = 65"),
        "tray.toml": sunway.replace("[network] ", "[network]\ntorus = [9, 8, 8] "),
        "config.json": json.dumps(sizes),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)


def check_many_strided_blocks():
    program = Program("maia200")
    tile, rows = program.cores[0], program.memory.alloc((101, 500_000, 8))
    near = tile.scratchpad.array(bytearray(2_000_000))
    for row in rows:
        tile.put(row[:, :4], near)
    program.run()


def calls():
    U = qs.load_gauge("small.ildg", "cpu")
    D, source = qs.WilsonClover(U, mass=0.1), qs.point_source(U.lattice, spin=0, colour=0)
    wide = qs.Spinor.empty(U.lattice, columns=1025)
    return {
        "at least 2": lambda: qs.Lattice((0, 2, 2, 2), "cpu"),
        "2^31 sites": lambda: qs.Lattice((2, 2, 2, 2**28 + 2), "cpu"),
        "a field needs": lambda: qs.Spinor.zeros(U.lattice, columns=10**9),
        "at most 1024 columns": lambda: launch_shape(blas.clear.trace(wide)[0]),
        "tol must": lambda: D.solve(source, tol=9e-16),
        "above 1e100": lambda: D.solve(source * 2e100),
        "below 1e-100": lambda: D.solve(source * 5e-101),
        "levels must": lambda: qs.Multigrid(D, levels=5),
        "smoothing must": lambda: qs.Multigrid(D, vectors=8, smoothing=129),
        "setup_iterations must": lambda: qs.Multigrid(D, vectors=8, setup_iterations=100_001),
        "iterations must": lambda: qs.Multigrid(D, vectors=8, iterations=33),
        "100000 shifts on": lambda: qs.multishift_cg(D, source, [1.0] * 10**5),
        "from 1 to 1024": lambda: qs.normal_eigenpairs(D, 1025),
        "steps must": lambda: qs.gaussian_smear(source, U, 1.0, 100_001),
        "at most 50,000,000 blocks": check_many_strided_blocks,
    }


def refusal(attempt):
    """The one line with which `attempt` is refused, or nothing."""
    errors = io.StringIO()
    signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)  # its signal ends the process
    try:
        with contextlib.redirect_stderr(errors):
            attempt()
    except qs.QuarkstreamError as error:
        return str(error)
    except SystemExit as stop:
        return errors.getvalue() if stop.code == 1 and errors.getvalue().count("\n") == 1 else ""
    return ""


def test_input_past_each_limit_is_refused_under_caps(tmp_path):
    write_inputs(tmp_path)
    before = sorted(tmp_path.iterdir())
    one_thread = {"OPENBLAS_NUM_THREADS": "1", "QUARKSTREAM_THREADS": "1"}  # each thread reserves address space
    capped = subprocess.run(
        [sys.executable, __file__], cwd=tmp_path, env=os.environ | one_thread, capture_output=True, text=True
    )
    assert (capped.returncode, capped.stdout) == (0, ""), capped.stderr[-2000:]
    assert sorted(tmp_path.iterdir()) == before


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    attempts = [(line[:80], partial(main, line.split()), cause) for line, cause in COMMANDS.items()]
    attempts += [(cause, call, cause) for cause, call in calls().items()]
    for name, attempt, cause in attempts:
        print(name, file=sys.stderr)
        if cause not in (said := refusal(attempt)):
            print(f"{name}: {said!r}")
