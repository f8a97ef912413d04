"""Propagators from a point source, to a residual of 1e-10. Kernels, links and clover term are ready beforehand."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.devices.work import counting
from quarkstream.dirac import WilsonClover
from quarkstream.gauge import heatbath, random_gauge
from quarkstream.kernel.ir import F32, F64
from quarkstream.lattice import Field, GaugeField, Spinor, blas
from quarkstream.measure import meson, point_source
from quarkstream.solvers import Multigrid, multishift_cg


def _prepared(bench: Bench, kappa: float, U: GaugeField | None = None) -> WilsonClover:
    """An operator that has no polynomial and no multigrid set-up yet."""
    D = WilsonClover(bench.U if U is None else U, kappa=kappa, csw=bench.csw)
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
def open_multigrid(bench: Bench) -> Iterator[Result]:
    """The field is opened and then thermalised again. The source is half way along."""
    U, times = bench.U.copy(), bench.lattice.dims[3]
    links = U.to_array()
    if bench.lattice.box[0].stop == times:
        links[3, -1] = 0
    U.read_from(links)
    del links
    U, source = heatbath(U, bench.beta, bench.steps(50, 2), seed=1), point_source(U.lattice, (0, 0, 0, times // 2))
    for kappa in bench.kappas:
        _prepared(bench, kappa, U).solve(source, solver="multigrid")
        yield _timed_solve(bench, "open field, set-up and propagator", _prepared(bench, kappa, U), source, "multigrid")


@case
def refresh(bench: Bench) -> Iterator[Result]:
    """Each link is turned at random, about as far as by 0.03 units of molecular dynamics."""
    kappa, turns = bench.kappas[0], random_gauge(bench.lattice, 0.015, seed=1)
    for mu in range(4):
        turns[mu] = turns[mu] @ bench.U[mu]
    old, new = _prepared(bench, kappa), _prepared(bench, kappa, turns)
    column = point_source(bench.lattice, (0, 0, 0, 0), spin=0, colour=0)

    def with_iterations(result: Result, setup: Multigrid) -> Result:
        new.solve(column, solver=setup)
        result.details["iterations"] = new.last_solve and new.last_solve.iterations
        return result

    yield with_iterations(bench.time("new multigrid set-up", partial(Multigrid, new), budget=0), Multigrid(new))
    result = bench.time("refreshed multigrid set-up", partial(Multigrid.of(old).refresh, old), budget=0)
    Multigrid.of(old).rebuild(old)
    (setup := Multigrid.of(old)).refresh(new)
    yield with_iterations(result, setup)


@case
def shifts(bench: Bench) -> Iterator[Result]:
    """As in a rational approximation: 1e-5 × 4^k on the even-odd M†M, for one column of noise."""
    for kappa in bench.kappas:
        M = _prepared(bench, kappa).even_odd
        M.space.randomise(noise := M.space.vector(), seed=1)
        work = partial(multishift_cg, M, noise, [1e-5 * 4**k for k in range(10)])
        result = bench.time(f"kappa {kappa:.6g}, 10 shifts of the even-odd operator", work, budget=0)
        result.details["iterations"] = M.last_solve and M.last_solve.iterations
        yield result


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
