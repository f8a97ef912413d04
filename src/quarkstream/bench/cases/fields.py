"""Arithmetic on quark fields, and the operators that act on them once."""

from collections.abc import Iterator
from functools import partial

from quarkstream import io
from quarkstream.bench.case import Bench, case, with_columns
from quarkstream.bench.result import Result
from quarkstream.dirac import WilsonClover, laplacian
from quarkstream.kernel.ir import F64
from quarkstream.lattice import Field


@case
def fields(bench: Bench) -> Iterator[Result]:
    yield from bench.by_columns("zeros", lambda psi: psi.zeros(psi.lattice, columns=psi.columns))
    yield from bench.by_columns("copy", Field.copy)
    yield from bench.by_columns("field + field", lambda psi: psi + psi)
    yield from bench.by_columns("number * field", lambda psi: 0.5j * psi)
    yield from bench.by_columns("norm2", Field.norm2)
    yield from bench.by_columns("inner", lambda psi: psi.inner(psi))
    yield from bench.by_columns("to_array", Field.to_array)
    yield bench.time(with_columns("to_pyquda", 12), io.to_pyquda, bench.quark)
    read = partial(io.from_pyquda, lattice=bench.lattice)
    yield bench.time(with_columns("from_pyquda", 12), read, lambda: io.to_pyquda(bench.quark()))


@case
def operators(bench: Bench) -> Iterator[Result]:
    def prepare() -> None:
        D = WilsonClover(bench.U, kappa=bench.kappas[0], csw=bench.csw)
        D.links(F64, 12)
        D.site_inverse(F64)

    yield bench.time("WilsonClover: links, clover term and its inverse", prepare)
    D = bench.operator()
    yield from bench.by_columns("D @ psi", D.__matmul__)
    yield from bench.by_columns("D.hop", D.hop)
    yield from bench.by_columns("laplacian", partial(laplacian, U=bench.U))
