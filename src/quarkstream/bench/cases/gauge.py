"""Flow, link smearing, the heatbath, gauge fixing and loops."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from quarkstream import gauge
from quarkstream.bench import traffic
from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result


def _timed(
    bench: Bench, name: str, work: Callable[[], Any], describe: Callable[[Any], dict[str, Any]], numbers: float
) -> Result:
    """Time `work`, and describe what it returned, so that other codes' results can be compared."""
    last: dict[str, Any] = {}
    result = bench.time(name, lambda: last.update(value=work()))
    result.details = describe(last["value"]) if last else {}
    return traffic.needing(numbers, bench.lattice, result)


def _plaquette(U: Any) -> dict[str, Any]:
    return {"plaquette": gauge.plaquette(U)}


def _flowed(flow: gauge.Flow) -> dict[str, Any]:
    return _plaquette(flow.U) | {"energy": float(flow.energy[-1]), "charge": float(flow.charge[-1])}


@case
def start(bench: Bench) -> Iterator[Result]:
    yield bench.time("unit gauge field", partial(gauge.unit_gauge, bench.lattice))
    yield bench.time("random gauge field", partial(gauge.random_gauge, bench.lattice, 0.3, 1))


@case
def flow(bench: Bench) -> Iterator[Result]:
    for action, steps in (("Wilson", bench.steps(100, 5)), ("Symanzik", bench.steps(5, 2))):
        work = partial(gauge.gradient_flow, bench.U, 0.02, 0.02 * steps, action.lower(), steps)
        yield _timed(
            bench, f"{action} flow, {steps} steps", work, _flowed, traffic.link_steps(steps, traffic.FLOW_STEP)
        )
    steps = bench.steps(100, 5)
    work, numbers = (
        partial(gauge.gradient_flow, bench.U, 0.02, 0.02 * steps),
        traffic.link_steps(steps, traffic.FLOW_STEP),
    )
    yield _timed(bench, f"Wilson flow, {steps} steps, all measured", work, _flowed, numbers)
    yield _timed(bench, f"Wilson flow, {steps} steps, by slice", partial(work, by_slice=True), _flowed, numbers)
    for name, observable in (
        ("topological charge", gauge.topological_charge),
        ("energy density", gauge.energy_density),
    ):
        yield traffic.needing(traffic.GAUGE_FIELD, bench.lattice, bench.time(name, partial(observable, bench.U)))


@case
def stout(bench: Bench) -> Iterator[Result]:
    steps = bench.steps(20, 6)
    yield _timed(
        bench,
        f"stout, {steps} steps",
        partial(gauge.stout_smear, bench.U, 0.125, steps),
        _plaquette,
        traffic.link_steps(steps, traffic.STOUT_STEP),
    )


@case
def ape(bench: Bench) -> Iterator[Result]:
    yield _timed(
        bench,
        "spatial APE, 10 steps",
        partial(gauge.ape_smear, bench.U, 2.5, 10, "xyz"),
        _plaquette,
        traffic.link_steps(10, traffic.SPATIAL_APE_STEP),
    )


@case
def hyp(bench: Bench) -> Iterator[Result]:
    yield _timed(
        bench, "HYP, 1 step", partial(gauge.hyp_smear, bench.U), _plaquette, traffic.link_steps(1, traffic.HYP_STEP)
    )


@case
def heatbath(bench: Bench) -> Iterator[Result]:
    updates = bench.steps(10, 3)
    name = f"heatbath and 4 overrelaxation sweeps, {updates} updates"
    yield _timed(
        bench,
        name,
        partial(gauge.heatbath, bench.U, bench.beta, updates, seed=1),
        _plaquette,
        traffic.link_steps(5 * updates, traffic.HEATBATH_SWEEP),
    )
    chain = partial(gauge.quenched_ensemble, bench.lattice, bench.beta, 2, 1, thermalisation=1, separation=1)
    yield bench.time("quenched ensemble, 2 fields of 1 update", lambda: list(chain()))


@case
def loops(bench: Bench) -> Iterator[Result]:
    U = bench.U
    yield _timed(
        bench, "plaquette", partial(gauge.plaquette, U), lambda value: {"plaquette": value}, traffic.GAUGE_FIELD
    )
    yield bench.time("plaquette of each plane", partial(gauge.plane_plaquettes, U))
    yield bench.time("link trace", partial(gauge.link_trace, U))
    yield traffic.needing(
        traffic.GAUGE_FIELD / 4, U.lattice, bench.time("Polyakov loop", partial(gauge.polyakov_loop, U))
    )
    size = min(4, *U.lattice.dims)
    yield bench.time(f"Wilson loops up to {size}x{size}", partial(gauge.wilson_loops, U, size, size))


@case
def gauge_fixing(bench: Bench) -> Iterator[Result]:
    U = bench.U
    yield bench.time("Coulomb gauge", partial(gauge.fix_gauge, U, "coulomb"), iterates=True)
    transformation = partial(gauge.fixing_transformation, U, "landau")
    yield bench.time("transformation to Landau gauge", transformation, iterates=True)
    yield bench.time("gauge transformation", partial(gauge.gauge_transform, U), partial(transformation, tol=1.0))
