"""Möbius quarks with Ls = 12, M5 = 1.8, b = 1.5 and c = 0.5, from a point source to a residual of 1e-10."""

from collections.abc import Iterator
from dataclasses import replace

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dirac import Mobius
from quarkstream.lattice import Field
from quarkstream.measure import point_source, ward_identity


def _timed(bench: Bench, name: str, mass: float, source: Field) -> Result:
    """On a new operator, so the links' copies and the polynomial count. A rough solve has compiled the kernels."""
    reports = []

    def solve(source: Field, tol: float = 1e-10) -> None:
        D = Mobius(bench.U, mass=mass, m5=1.8, ls=12)
        D.solve(source, tol)
        reports.append(D.last_solve)

    solve(source[0], 0.5)
    result = replace(bench, once=True).time(f"Möbius, mass {mass:g}, {name}", solve, lambda: source, iterates=True)
    if len(reports) > 1 and reports[-1]:
        result.details["iterations"] = reports[-1].iterations
    return result


@case
def mobius_column(bench: Bench) -> Iterator[Result]:
    source = point_source(bench.lattice, (0, 0, 0, 0), spin=0, colour=0)
    for mass in (0.01, 0.05):
        yield _timed(bench, "one column", mass, source)


@case
def mobius_propagator(bench: Bench) -> Iterator[Result]:
    yield _timed(bench, "propagator", 0.01, point_source(bench.lattice, (0, 0, 0, 0)))


@case
def mobius_ward(bench: Bench) -> Iterator[Result]:
    D = Mobius(bench.U, mass=0.1, m5=1.8, ls=12)
    yield bench.time(
        "Möbius column with its Ward identity", ward_identity, lambda: D, lambda: bench.quark(1), iterates=True
    )
