"""Propagators from a point source, to a residual of 1e-10. Kernels, links and clover term are ready beforehand."""

import time
from collections.abc import Iterator
from typing import Any

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.devices.work import counting
from quarkstream.dirac import WilsonClover
from quarkstream.kernel.ir import F32, F64
from quarkstream.lattice import Field, Spinor, blas
from quarkstream.measure import meson, point_source


def _prepared(bench: Bench, kappa: float) -> WilsonClover:
    """An operator that has no polynomial and no multigrid set-up yet."""
    D = WilsonClover(bench.U, kappa=kappa, csw=bench.csw)
    for precision in {F64, F32, bench.device.fastest}:
        D.links(precision, 12)
        D.site_inverse(precision)
    return D


def _timed_solve(bench: Bench, name: str, D: WilsonClover, source: Field, solver: str) -> Result:
    bench.device.synchronize()
    with counting() as work:
        start = time.perf_counter()
        solution = D.solve(source, solver=solver)
        seconds = time.perf_counter() - start
    report = D.last_solve
    assert report
    details: dict[str, Any] = {"solver": report.solver, "iterations": report.iterations}
    if report.setup_seconds > 1e-3:
        details["set-up s"] = report.setup_seconds
    if source.columns == 12:
        details["pion at T/2"] = meson(solution, solution)[D.lattice.dims[3] // 2].real  # type: ignore[arg-type]
    return Result(f"kappa {D.kappa:.6g}, {name}", seconds, work.flops, work.bytes, details, work.single_flops)


def _first_propagator(bench: Bench, kappa: float, source: Field, solver: str) -> tuple[WilsonClover, Result]:
    """A solve on another operator compiles the kernels first."""
    _prepared(bench, kappa).solve(source, tol=1e-2 if solver == "bicgstab" else 1e-10, solver=solver)
    D = _prepared(bench, kappa)
    return D, _timed_solve(bench, f"set-up and propagator by {solver}", D, source, solver)


def _each_kappa(bench: Bench, solver: str) -> Iterator[Result]:
    source = point_source(bench.U.lattice, (0, 0, 0, 0))
    for kappa in bench.kappas:
        yield _first_propagator(bench, kappa, source, solver)[1]


@case
def bicgstab(bench: Bench) -> Iterator[Result]:
    yield from _each_kappa(bench, "bicgstab")


@case
def auto(bench: Bench) -> Iterator[Result]:
    yield from _each_kappa(bench, "auto")


@case
def multigrid(bench: Bench) -> Iterator[Result]:
    source = point_source(bench.U.lattice, (0, 0, 0, 0))
    column = Spinor.empty(source.lattice)
    blas.copy_columns(column, 0, source, 0, 1)
    for kappa in bench.kappas:
        D, first = _first_propagator(bench, kappa, source, "multigrid")
        yield first
        yield _timed_solve(bench, "each further propagator", D, source, "multigrid")
        D.solve(column, solver="multigrid")
        yield _timed_solve(bench, "one column, set-up done", D, column, "multigrid")
        del D


@case
def memory(bench: Bench) -> Iterator[Result]:
    """What a GPU's allocator takes from the card for a multigrid propagator, besides its source and solution."""
    if not bench.device.is_gpu:
        return
    pool, source = bench.device.xp.get_default_memory_pool(), point_source(bench.U.lattice, (0, 0, 0, 0))
    pool.free_all_blocks()
    D = WilsonClover(bench.U, kappa=bench.kappas[0], csw=bench.csw)
    result = _timed_solve(bench, "memory of a multigrid propagator", D, source, "multigrid")
    is_pooled = isinstance(source.data.data.mem, bench.device.xp.cuda.memory.PooledMemory)  # the largest fields are not
    result.details["GB"] = (pool.total_bytes() - 2 * source.nbytes * is_pooled) / 1e9
    yield result
