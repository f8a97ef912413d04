"""Runs benchmarks by name."""

import gc
from collections.abc import Callable, Iterator, Sequence
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from quarkstream import progress
from quarkstream.arguments import real_number
from quarkstream.bench.case import NO_ROOM, Bench, Case, all_cases
from quarkstream.bench.result import Result
from quarkstream.bench.roofline import Roofline
from quarkstream.bench.survey import SURVEY, cold_seconds
from quarkstream.devices import get_device
from quarkstream.dirac.wilson import bare_mass
from quarkstream.errors import InputError
from quarkstream.gauge import heatbath, unit_gauge
from quarkstream.io.load import GaugeReader, load_gauge
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.lattice.ranks import world

_UPDATES, _QUICK_UPDATES = 100, 30
_LEAST_BYTES_PER_SITE = 3 * 576
_ITERATION_SECONDS = {True: 0.2, False: 0.5}  # at the speed of a copy, on a GPU and elsewhere


def run_benchmarks(
    names: Sequence[str],
    *,
    device_name: str,
    gauge_file: Path | None,
    dims: tuple[int, int, int, int] | None,
    beta: float | None,
    kappas: Sequence[float],
    csw: float,
    columns: Sequence[int],
    quick: bool,
    cold: int,
    invoke: Callable[[list[str]], None],
) -> dict[str, Any]:
    """`cold` is the number of processes that first time the cases with no kernel compiled."""
    cases, quick = all_cases(), quick or bool(cold) or "survey" in names
    groups = {"all": tuple(cases), "survey": SURVEY}
    names = list(dict.fromkeys(member for name in names for member in groups.get(name, [name])))
    if unknown := [name for name in names if name not in cases]:
        raise InputError(f"unknown benchmark {unknown[0]!r}: choose all, survey, {', '.join(sorted(cases))}")
    if cold and world().size > 1:
        raise InputError("--cold starts its own processes, so it cannot run under MPI")
    device = get_device(device_name)
    usual_dims, usual_beta = ((32, 32, 32, 64), 6.2) if device.is_gpu else ((16, 16, 16, 32), 6.0)
    beta = real_number("--beta", usual_beta if beta is None else beta)
    for kappa in kappas:
        bare_mass(kappa, None)
    if gauge_file:
        extents = GaugeReader(gauge_file, device, dims).headers[0].dims
    else:
        lattice = Lattice(extents := dims or usual_dims, device)
        device.require(_LEAST_BYTES_PER_SITE * lattice.local_volume, f"a benchmark on {lattice}")

    def make_gauge() -> GaugeField:
        if gauge_file:
            return load_gauge(gauge_file, device, dims)
        return heatbath(unit_gauge(lattice), beta, _QUICK_UPDATES if quick else _UPDATES, seed=1)

    with TemporaryDirectory() as folder:
        shared = Path(world().broadcast(folder))
        bench = Bench(device, make_gauge, tuple(kappas), csw, beta, shared, invoke, tuple(columns), quick)
        bench.from_file, bench.asked_dims = gauge_file is not None, dims
        roofline, rows = Roofline.measure(bench), []
        if quick:
            bench.most_bytes = _ITERATION_SECONDS[device.is_gpu] * world().broadcast(roofline.bandwidth)
        colds = cold_seconds(bench, names, cold) if cold else {}
        for done, name in enumerate(names):
            progress.report("benchmarks", done / len(names))
            rows += [_row(result, roofline, colds) for result in _results(bench, name, cases[name])]
        world().barrier()
    progress.report("benchmarks", 1)
    peaks = {"GB/s": roofline.bandwidth / 1e9, "Gflop/s": roofline.single_flops / 1e9}
    return {"device": device.describe(), "dims": extents, "roofline": peaks, "cases": rows}


def _results(bench: Bench, name: str, case: Case) -> Iterator[Result]:
    try:
        yield from case(bench)
    except MemoryError:
        yield Result(name, nan, note=NO_ROOM)
    bench.release()
    gc.collect()  # a stopped iteration leaves its fields in cycles


def _row(result: Result, roofline: Roofline, colds: dict[str, float]) -> dict[str, Any]:
    return {
        "name": result.name,
        "seconds": result.seconds,
        "first_seconds": result.first_seconds,
        "cold_seconds": colds.get(result.name),
        "Gflop/s": result.flops / result.seconds / 1e9,
        "GB/s": result.bytes / result.seconds / 1e9,
        "roofline_share": roofline.share(result),
        "note": result.note,
        "details": result.details,
    }
