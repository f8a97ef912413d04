"""The cost of splitting: one rank sends the halos of all four directions to itself."""

from collections.abc import Callable, Iterator

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dirac import WilsonClover
from quarkstream.lattice import GaugeField, Lattice, divided
from quarkstream.lattice.random import fill_with_signs
from quarkstream.measure import point_source
from quarkstream.solvers.operator import store


def _compare(bench: Bench, name: str, prepare: Callable[[GaugeField], Callable[[], object]]) -> Result:
    whole = bench.U  # made on first use, which must not be inside `divided`
    with divided(loopback=True):
        split = GaugeField.from_numpy(whole.to_array(), lattice=Lattice(whole.lattice.dims, bench.device))
    unsplit, result = (bench.time(name, prepare(U)) for U in (whole, split))
    result.details = {
        "unsplit_seconds": unsplit.seconds,
        "overhead": result.seconds / unsplit.seconds - 1,
        "transport": split.lattice.halos.transport.name,
    }
    return result


@case
def halo(bench: Bench) -> Iterator[Result]:
    def schur_product(U: GaugeField) -> Callable[[], object]:
        M = WilsonClover(U, kappa=bench.kappas[0], csw=bench.csw).even_odd.bind(bench.device.fastest, 12)
        v, out = M.vector(), M.vector()
        fill_with_signs(v, seed=1)
        with M.device.record() as product:
            M.apply(v, store, out)
        return product

    def propagator(solver: str, kappa: float) -> Callable[[GaugeField], Callable[[], object]]:
        def prepare(U: GaugeField) -> Callable[[], object]:
            source = point_source(U.lattice, (0, 0, 0, 0))
            return lambda: WilsonClover(U, kappa=kappa, csw=bench.csw).solve(source, solver=solver)

        return prepare

    yield _compare(bench, "split Schur product, 12 columns", schur_product).per(12)
    yield _compare(bench, "split propagator, BiCGStab", propagator("bicgstab", min(bench.kappas)))
    yield _compare(bench, "split set-up + propagator, multigrid", propagator("multigrid", max(bench.kappas)))
