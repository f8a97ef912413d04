"""Sources, quark smearing and contractions, on random propagators."""

from collections.abc import Iterator
from functools import partial

from quarkstream import measure
from quarkstream.bench import traffic
from quarkstream.bench.case import Bench, case, with_columns
from quarkstream.bench.result import Result
from quarkstream.lattice import Field

WIDTH, STEPS = 4.0, 50
MOMENTA = [(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)]
_AT = f"at {len(MOMENTA)} momenta"


def _reading(propagators: int, bench: Bench, result: Result) -> Result:
    """A contraction need only read its fields."""
    return traffic.needing(propagators * 12 * traffic.SPINOR, bench.lattice, result)


@case
def sources(bench: Bench) -> Iterator[Result]:
    lattice = bench.lattice
    for columns in (1, 12):
        entry, named = 0 if columns == 1 else None, partial(with_columns, columns=columns)
        for name, work in {
            "point": partial(measure.point_source, lattice),
            "wall": partial(measure.wall_source, lattice, 0),
            "momentum": partial(measure.momentum_source, lattice, 0, (1, 0, 0)),
        }.items():
            yield bench.time(named(f"{name} source"), partial(work, spin=entry, colour=entry))
        dilution = () if columns == 1 else ("spin", "colour")
        yield bench.time(named("noise source"), partial(measure.noise_source, lattice, seed=1, dilution=dilution))


@case
def smearing(bench: Bench) -> Iterator[Result]:
    steps = bench.steps(STEPS, 10)
    smear = partial(measure.gaussian_smear, U=bench.U, width=WIDTH * (steps / STEPS) ** 0.5, steps=steps)
    for columns, result in zip(bench.columns, bench.by_columns(f"Gaussian smearing, {steps} steps", smear)):
        yield traffic.needing(traffic.quark_smearing(steps, columns), bench.lattice, result)


@case
def hadrons(bench: Bench) -> Iterator[Result]:
    """Everything around the solve in a measurement of smeared mesons and the nucleon."""
    smear, S = partial(measure.gaussian_smear, U=bench.U, width=WIDTH, steps=STEPS), bench.quark
    results = [
        bench.time(f"smear a source, {STEPS} steps", smear, partial(measure.point_source, bench.lattice)),
        _reading(1, bench, bench.time(f"16 mesons {_AT}", partial(measure.mesons, momenta=MOMENTA), S, S)),
        _reading(1, bench, bench.time(f"nucleon {_AT}", partial(measure.nucleon, momenta=MOMENTA), S, S)),
    ]
    yield from results
    if not bench.quick:
        sink = bench.time(f"smear a sink, {STEPS} steps", smear, S)
        yield (sink := traffic.needing(traffic.quark_smearing(STEPS, 12), bench.lattice, sink))
        seconds, flops, moved = map(sum, zip(*((part.seconds, part.flops, part.bytes) for part in (*results, sink))))
        yield Result("smearing and contractions together", seconds, flops, moved)
    yield _reading(1, bench, bench.time("pion", measure.meson, S, S))


@case
def baryons(bench: Bench) -> Iterator[Result]:
    S = bench.quark
    yield _reading(1, bench, bench.time("Omega", partial(measure.baryon, "omega", None, None), S))

    def multiplets(light: Field, strange: Field) -> None:
        measure.baryon(measure.OCTET + measure.DECUPLET, light, light, strange)

    yield _reading(2, bench, bench.time("octet and decuplet, 2+1 flavours", multiplets, lambda: S().copy(), S))


@case
def quark_loops(bench: Bench) -> Iterator[Result]:
    yield bench.time("16 loops from 24 columns", partial(measure.quark_loops, seed=1), bench.operator, iterates=True)


@case
def three_point(bench: Bench) -> Iterator[Result]:
    S = bench.quark
    yield bench.time("meson sequential source", partial(measure.meson_sequential_source, time=1), S)
    work = partial(measure.nucleon_sequential_source, time=1, flavour="up")
    yield bench.time("nucleon sequential source", work, S, S)
    yield _reading(
        2, bench, bench.time(f"16 currents {_AT}", partial(measure.three_point, momenta=MOMENTA), lambda: S().copy(), S)
    )
    conserved = partial(measure.conserved_current, mu=3, momenta=MOMENTA)
    yield _reading(2, bench, bench.time(f"conserved current {_AT}", conserved, lambda: S().copy(), S, bench.operator))
