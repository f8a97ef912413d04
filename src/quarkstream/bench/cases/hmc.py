"""Forces and hybrid Monte Carlo."""

from collections.abc import Iterator
from functools import partial

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.gauge import GaugeAction, force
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
