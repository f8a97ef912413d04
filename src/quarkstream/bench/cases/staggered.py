"""HISQ quarks. Each solve is timed on an operator whose links are ready, but which has no low modes yet."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from quarkstream.bench.case import Bench, case, with_columns
from quarkstream.bench.result import Result
from quarkstream.devices.work import counting
from quarkstream.dirac import Staggered
from quarkstream.dirac.stencil import apply_hop
from quarkstream.kernel.ir import F32, F64
from quarkstream.lattice import EVEN, ODD, Field
from quarkstream.lattice.random import fill_with_signs
from quarkstream.measure import (
    corner_wall_source,
    noise_source,
    point_source,
    spin_taste_source,
    staggered_meson,
    staggered_nucleon,
)
from quarkstream.solvers import find_low_modes, load_low_modes, save_low_modes

LIGHT, HEAVY = 0.003, 0.02
_QUICK_MASS = 0.1


@case
def hisq_links(bench: Bench) -> Iterator[Result]:
    """With their phases, and copied to both of their ends."""
    yield bench.time("HISQ fat and long links, FP64", lambda: Staggered(bench.U, mass=LIGHT).links(F64, 3))


@case
def hisq_hop(bench: Bench) -> Iterator[Result]:
    """One parity, for each column."""
    D, sites = Staggered(bench.U, mass=LIGHT), bench.lattice.parity
    for columns in (3, 1, 16):
        for precision in dict.fromkeys((bench.device.fastest, F32, F64)):
            odd, even = (Field.empty(sites[parity], D.element, precision, columns) for parity in (ODD, EVEN))
            fill_with_signs(odd, seed=0)
            name = f"{with_columns('HISQ hop', columns)}, FP{8 * precision.bytes}"
            yield bench.time(name, partial(apply_hop, even, D.hopping(precision, columns), odd)).per(columns)


def _timed(bench: Bench, name: str, mass: float, work: Callable[[Staggered], Any]) -> Result:
    """The work is done twice, as the first time compiles its kernels."""
    mass = _QUICK_MASS if bench.quick else mass
    for _ in range(2):
        D = Staggered(bench.U, mass=mass)
        for precision in {F64, F32, bench.device.fastest}:
            D.links(precision, 3)
        bench.device.synchronize()
        with counting() as counted:
            start = time.perf_counter()
            solution = work(D)
            seconds = time.perf_counter() - start
    report = D.last_solve
    assert report
    details: dict[str, Any] = {"solver": report.solver, "iterations": report.iterations}
    if report.setup_seconds:
        details["set-up s"] = report.setup_seconds
    if isinstance(solution, Field) and solution.columns == 3:
        details["pion at T/2"] = staggered_meson(solution, solution)[D.lattice.dims[3] // 2].real
    return Result(f"HISQ, mass {mass:g}, {name}", seconds, counted.flops, counted.bytes, details, counted.single_flops)


@case
def hisq(bench: Bench) -> Iterator[Result]:
    source = point_source(bench.U, staggered=True)
    for mass in LIGHT, HEAVY:
        yield _timed(bench, "propagator", mass, lambda D: D.solve(source))
    yield _timed(bench, "one column", LIGHT, lambda D: D.solve(source[0]))


@case
def hisq_many(bench: Bench) -> Iterator[Result]:
    """The sources come one at a time, so the solver does not know how many there will be."""
    count, times = bench.steps(16, 2), bench.lattice.dims[3]

    def propagators(D: Staggered) -> None:
        for number in range(count):
            D.solve(point_source(bench.lattice, (0, 0, 0, number * times // count), staggered=True))

    yield _timed(bench, f"{count} propagators", LIGHT, propagators)


@case
def hisq_masses(bench: Bench) -> Iterator[Result]:
    noise = noise_source(bench.lattice, seed=1, dilution=(), parity=EVEN, staggered=True)
    name = "and 9 doublings of it, one column"
    yield _timed(bench, name, LIGHT, lambda D: D.solve_masses(noise, [D.mass * 2**k for k in range(10)]))


@case
def staggered(bench: Bench) -> Iterator[Result]:
    """Sources, contractions and low modes."""
    U, path = bench.U, bench.folder / "modes.h5"
    yield bench.time("corner wall source", partial(corner_wall_source, bench.lattice))
    G = noise_source(U, seed=1, staggered=True)
    yield bench.time("source of a one-link meson", partial(spin_taste_source, G, "g5", "gz g5", U))
    yield bench.time("local staggered meson", partial(staggered_meson, G, G))
    yield bench.time("staggered nucleon", partial(staggered_nucleon, G))
    D, count = Staggered(U, mass=LIGHT), bench.steps(64, 16)
    yield bench.time(f"{count} HISQ low modes", partial(find_low_modes, D, count), budget=0)
    yield bench.time("save those modes", partial(save_low_modes, path, D), budget=0)
    yield bench.time("load those modes", partial(load_low_modes, path, D), budget=0)
