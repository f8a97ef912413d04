"""Whole commands, run in this process, each followed by its parts. Under MPI they are left out."""

import io
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory

import quarkstream.workflow.demo
import quarkstream.workflow.runner
import quarkstream.workflow.spectrum  # noqa: F401 (a module must be loaded before its calls are timed)
from quarkstream.bench.case import Bench, case
from quarkstream.bench.cases.files import NOT_RUN, too_large
from quarkstream.bench.cases.measure import MOMENTA, STEPS, WIDTH
from quarkstream.bench.host import host_rates
from quarkstream.bench.parts import LOAD, SAVE, timed_parts
from quarkstream.bench.result import Result

_ADDITIVE = ("seconds", "flops", "bytes", "single_flops")
_JOB = """
configurations = '{file}'
action.csw = {csw}
quarks.light.kappa = {kappa}
smearing.gauss = {{ width = {width}, steps = {steps}, links = {{ method = "ape", factor = 2.5, steps = 20 }} }}
sources.shell = {{ smearing = "gauss", sinks = ["point", "gauss"] }}
measure = {{ hadrons = ["pion", "rho", "a0", "a1", "b1", "nucleon", "nucleon_minus"], momenta = {momenta} }}
"""


def _command(bench: Bench, name: str, *arguments: object, job: str = "") -> Iterator[Result]:
    """A Path without a folder names a file in a new one. A `job` is written there as job.toml."""
    parts: dict[str, Result] = {}
    seconds = nan

    def work() -> None:
        nonlocal parts, seconds
        with TemporaryDirectory(dir=bench.folder) as folder, timed_parts(bench.device) as parts:
            Path(folder, "job.toml").write_text(job)
            words = [str(folder / word if isinstance(word, Path) else word) for word in arguments]
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                start = time.perf_counter()
                bench.invoke([*words, "--device", bench.device.name, "--json"])
                seconds = time.perf_counter() - start

    if bench.lattice.ranks.size > 1:
        return
    bench.release(gauge=True)  # a job may need all the memory
    whole = bench.time(name, work, budget=0)
    whole.seconds = nan if whole.note else seconds  # without the making and removal of the folder
    for part, how in ((LOAD, "read"), (SAVE, "write")):
        if part in parts:
            parts[part].host_seconds = 576 * bench.lattice.volume / host_rates(bench.device)[how]
    yield replace(whole, host_seconds=sum(part.host_seconds for part in parts.values()))
    left = {key: getattr(whole, key) - sum(getattr(part, key) for part in parts.values()) for key in _ADDITIVE}
    rest = Result("the rest", **left)
    for result in () if whole.note else (*parts.values(), rest):
        yield replace(result, name=f"{name}: {result.name}", details={"of the job": result.seconds / whole.seconds})


@case
def file_commands(bench: Bench) -> Iterator[Result]:
    convert = "convert to NERSC"
    if too_large(bench, 576):  # the other jobs load and save too
        yield from (Result(name, nan, note=NOT_RUN) for name in ("info", convert))
        return
    yield from _command(bench, "info", "info", bench.gauge_file)
    yield from _command(bench, convert, "convert", bench.gauge_file, Path("links.nersc"))


@case
def gauge_commands(bench: Bench) -> Iterator[Result]:
    steps = 100 if bench.device.is_gpu else 10
    yield from _command(bench, f"flow, {steps} steps", "flow", bench.gauge_file, "--until", 0.02 * steps)
    options = ("--dims", bench.lattice, "--beta", bench.beta, "--thermalisation", 20, "--out", Path("fields"))
    yield from _command(bench, "generate, 1 field of 20 updates", "generate", *options)


@case
def spectrum(bench: Bench) -> Iterator[Result]:
    yield from _command(bench, "spectrum", "spectrum", bench.gauge_file, "--kappa", bench.kappas[0], "--csw", bench.csw)


@case
def job(bench: Bench) -> Iterator[Result]:
    """Mesons and nucleons from a smeared source, at point and smeared sinks."""
    values = {"file": bench.gauge_file, "csw": bench.csw, "kappa": bench.kappas[0], "width": WIDTH, "steps": STEPS}
    text = _JOB.format(**values, momenta=list(map(list, MOMENTA)))
    yield from _command(bench, "run", "run", Path("job.toml"), job=text)


@case
def demo(bench: Bench) -> Iterator[Result]:
    """It has its own lattice."""
    yield from _command(bench, "demo", "demo", "--plot", Path("demo.png"))


@case
def hmc_command(bench: Bench) -> Iterator[Result]:
    """Without thermalisation, so the tuner probes once."""
    run = f"dims = {list(bench.lattice.dims)}\ntrajectories = 1\nthermalisation = 0\nseed = 1\n"
    run += f"start = '{bench.gauge_file}'\ngauge.beta = {bench.beta}\n"
    run += f"quarks.light = {{ flavours = 2, kappa = {0.97 * bench.kappas[0]}, csw = {bench.csw} }}\n"
    yield from _command(bench, "hmc, tuning and 1 trajectory", "hmc", Path("job.toml"), job=run)
