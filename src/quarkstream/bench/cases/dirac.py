"""The hop and the Schur product, for each column."""

from collections.abc import Iterator
from functools import partial

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dirac import WilsonClover
from quarkstream.dirac.hop import HOP_FLOPS, apply_hop, store
from quarkstream.dirac.schur import SchurOperator
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.lattice.random import fill_with_signs


def _operators(bench: Bench) -> Iterator[tuple[str, SchurOperator]]:
    D = WilsonClover(bench.U, kappa=bench.kappas[0], csw=bench.csw)
    precisions: dict[Type, None] = dict.fromkeys((bench.device.fastest, F32, F64))
    for columns in (12, 1):
        for precision in precisions:
            name = f"{columns} column{'s' * (columns > 1)}, FP{8 * precision.bytes}"
            yield name, SchurOperator(D, precision, columns)


@case
def hop(bench: Bench) -> Iterator[Result]:
    for name, M in _operators(bench):
        odd = M.vector()
        fill_with_signs(odd, seed=0)
        result = bench.time(f"hop, {name}", partial(apply_hop, M.even, M.links, odd)).per(M.columns)
        result.flops = HOP_FLOPS * odd.sites.count
        yield result


@case
def schur(bench: Bench) -> Iterator[Result]:
    for name, M in _operators(bench):
        odd = M.vector()
        fill_with_signs(odd, seed=0)
        yield bench.time(f"Schur product, {name}", partial(M.apply, odd, store, M.vector())).per(M.columns)
