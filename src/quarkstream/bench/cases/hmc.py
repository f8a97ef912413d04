"""Forces and hybrid Monte Carlo."""

from collections.abc import Iterator
from functools import partial
from math import gcd
from statistics import fmean
from typing import NamedTuple

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.devices.work import counting
from quarkstream.dirac import WilsonClover
from quarkstream.gauge import GaugeAction, force, unit_gauge
from quarkstream.hmc import HMC, SeaQuark
from quarkstream.hmc.phase_space import Draws, PhaseSpace
from quarkstream.hmc.terms import GaugeTerm
from quarkstream.lattice import GaugeField, Lattice, alone
from quarkstream.workflow.hmc_run import repeated


@case
def gauge_force(bench: Bench) -> Iterator[Result]:
    """The kick that HMC replays: the force in double precision, added to the momenta."""

    def term(action: GaugeAction) -> GaugeTerm:
        space = PhaseSpace(bench.U)
        space.draw_momenta(Draws(1, 0))
        space.set_step(1e-3)
        return GaugeTerm(space, action)

    for name, loops in (("wilson", "plaquettes"), ("symanzik", "plaquettes and rectangles")):
        action = GaugeAction.named(name, bench.beta)
        yield bench.time(f"gauge force, {loops}", lambda term: term.kick([term]), partial(term, action))
    yield bench.time("force of plaquettes as a new field", partial(force, GaugeAction(bench.beta), bench.U))


class _Ensemble(NamedTuple):
    beta: float
    kappa: float
    csw: float
    dims: tuple[int, ...] = ()
    tile: tuple[int, ...] = ()

    def chain(self, U: GaugeField, thermalisation: int, length: float = 1.0) -> HMC:
        light = SeaQuark(2, partial(WilsonClover, kappa=self.kappa, csw=self.csw))
        return HMC(U, GaugeAction(self.beta), {"light": light}, seed=1, length=length, thermalisation=thermalisation)


_ON_A_CPU = _Ensemble(5.3, 0.1355, 1.90952, (8, 8, 8, 8), (8, 8, 8, 8))
_ON_A_GPU = _Ensemble(5.6, 0.15825, 0.0, (24, 24, 24, 32), (12, 12, 12, 32))


def _thermalised(bench: Bench, ensemble: _Ensemble) -> GaugeField:
    lattice = Lattice(bench.asked_dims or ensemble.dims, bench.device)
    with alone():
        tile = Lattice(list(map(gcd, lattice.dims, ensemble.tile)), bench.device)
        chain = ensemble.chain(unit_gauge(tile), bench.steps(150 if bench.device.is_gpu else 40, 2), 2.0)
        chain.thermalise()
    return repeated(chain.U.to_numpy(), lattice)


@case
def hmc(bench: Bench) -> Iterator[Result]:
    """Where the time of a trajectory goes, with two flavours, the Wilson action and the tuner's own plan.

    It goes on from --gauge with --beta, --kappa and --csw. Without a file it thermalises an ensemble of its own.
    """
    if bench.from_file:
        ensemble, U = _Ensemble(bench.beta, bench.kappas[0], bench.csw), bench.U
    else:
        ensemble = _ON_A_GPU if bench.device.is_gpu else _ON_A_CPU
        U = _thermalised(bench, ensemble)
    chain = ensemble.chain(U, bench.steps(30, 2))
    tuning = sum(one.seconds for one in chain.thermalise())
    chain.dynamics.seconds.clear()
    with counting() as work:
        made = list(chain.run(bench.steps(20, 2)))
    seconds = sum(one.seconds for one in made)
    details: dict[str, object] = {"acceptance": fmean(one.accepted for one in made), "plaquette": made[-1].plaquette}
    details |= {"plan": str(chain.plan), "seconds of thermalisation": tuning}
    yield Result(f"HMC trajectory on {U.lattice}", seconds, work.flops, work.bytes, details, work.single_flops).per(
        len(made)
    )
    parts = chain.dynamics.seconds | {"the rest": seconds - sum(chain.dynamics.seconds.values())}
    for name, part in sorted(parts.items(), key=lambda item: -item[1]):
        yield Result(f"HMC trajectory: {name}", part / len(made), details={"of the job": part / seconds})
