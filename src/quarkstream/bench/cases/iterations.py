"""The iterative solvers, for each number of columns. Sources are random, and tolerances the default."""

from collections.abc import Iterator
from functools import partial

import quarkstream as qs
from quarkstream.bench.case import Bench, case, with_columns
from quarkstream.bench.result import Result


@case
def solves(bench: Bench) -> Iterator[Result]:
    D = bench.operator()
    yield from bench.by_columns("solve by BiCGStab", partial(qs.bicgstab, D), iterates=True)
    yield from bench.by_columns("solve by CG", partial(qs.cg, D), iterates=True)


@case
def multigrid_solves(bench: Bench) -> Iterator[Result]:
    D = bench.operator()
    latest: list[qs.Multigrid] = []

    def set_up() -> None:
        latest.clear()  # so that two are never held
        latest.append(qs.Multigrid(D))

    yield (made := bench.time("multigrid set-up", set_up, budget=0))
    for columns in bench.columns:
        name, source = with_columns("solve by multigrid, set-up done", columns), partial(bench.quark, columns)
        if made.note:
            yield Result(name, made.seconds, note=made.note)
        else:
            yield bench.time(name, partial(D.solve, solver=latest[0]), source, iterates=True)


@case
def multishift(bench: Bench) -> Iterator[Result]:
    shifts = [0.1 * 2**power for power in range(8)]
    work = partial(qs.multishift_cg, bench.operator(), shifts=shifts)
    yield from bench.by_columns(f"CG with {len(shifts)} shifts", work, iterates=True)


@case
def low_modes(bench: Bench) -> Iterator[Result]:
    """The columns are the modes."""
    for count in bench.columns:
        laplacian = partial(qs.laplacian_eigenpairs, bench.U, count)
        yield bench.time(with_columns("Laplacian modes", count), laplacian, iterates=True)
        normal = partial(qs.normal_eigenpairs, count=count)
        yield bench.time(with_columns("modes of D†D", count), normal, bench.operator, iterates=True)
        even_odd = partial(qs.eigenpairs, bench.operator().even_odd.normal, count)
        yield bench.time(with_columns("modes of the even-odd M†M", count), even_odd, iterates=True)
