"""Forces and hybrid Monte Carlo."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.devices.work import counting
from quarkstream.dirac import WilsonClover
from quarkstream.gauge import GaugeAction, force
from quarkstream.hmc import HMC, SeaQuark
from quarkstream.hmc.phase_space import Draws, PhaseSpace
from quarkstream.hmc.terms import GaugeTerm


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


@case
def hmc(bench: Bench) -> Iterator[Result]:
    """Where the time of a trajectory goes, with two flavours and the Wilson action, and the tuner's own plan.

    Give it a thermalised field, with its beta, kappa and csw. Any other is far from equilibrium after so short a run.
    """
    light = SeaQuark(2, partial(WilsonClover, kappa=bench.kappas[0], csw=bench.csw))
    chain = HMC(bench.U, GaugeAction(bench.beta), {"light": light}, seed=1, thermalisation=bench.steps(30, 2))
    tuning = sum(one.seconds for one in chain.thermalise())
    chain.dynamics.seconds.clear()
    with counting() as work:
        made = list(chain.run(bench.steps(20, 2)))
    seconds = sum(one.seconds for one in made)
    details: dict[str, object] = {"acceptance": fmean(one.accepted for one in made), "plaquette": made[-1].plaquette}
    details |= {"plan": str(chain.plan), "seconds of thermalisation": tuning}
    yield Result("HMC trajectory", seconds, work.flops, work.bytes, details, work.single_flops).per(len(made))
    parts = chain.dynamics.seconds | {"the rest": seconds - sum(chain.dynamics.seconds.values())}
    for name, part in sorted(parts.items(), key=lambda item: -item[1]):
        yield Result(f"HMC trajectory: {name}", part / len(made), details={"of the job": part / seconds})
