"""The hop and the Schur product, for each column."""

from collections.abc import Iterator
from functools import partial

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dirac import WilsonClover
from quarkstream.dirac.hop import HOP_FLOPS
from quarkstream.dirac.schur import SchurOperator
from quarkstream.dirac.stencil import apply_hop
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.lattice.random import fill_with_signs
from quarkstream.solvers.operator import store


def _operators(bench: Bench) -> Iterator[tuple[str, SchurOperator]]:
    D = WilsonClover(bench.U, kappa=bench.kappas[0], csw=bench.csw)
    precisions: dict[Type, None] = dict.fromkeys((bench.device.fastest, F32, F64))
    for columns in (12, 1):
        for precision in precisions:
            name = f"{columns} column{'s' * (columns > 1)}, FP{8 * precision.bytes}"
            yield name, D.even_odd.bind(precision, columns)


@case
def hop(bench: Bench) -> Iterator[Result]:
    for name, M in _operators(bench):
        odd = M.vector()
        fill_with_signs(odd, seed=0)
        result = bench.time(f"hop, {name}", partial(apply_hop, M.scratch, M.hop, odd)).per(M.columns)
        result.flops = HOP_FLOPS * odd.sites.count
        yield result


@case
def schur(bench: Bench) -> Iterator[Result]:
    for name, M in _operators(bench):
        odd = M.vector()
        fill_with_signs(odd, seed=0)
        yield bench.time(f"Schur product, {name}", partial(M.apply, odd, store, M.vector())).per(M.columns)
