"""Chooses how a quark's determinant is split, and which of its masses multigrid solves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, log10

from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.plan import Splitting
from quarkstream.hmc.probing import Probe, probe
from quarkstream.hmc.pseudofermions import Ratio
from quarkstream.hmc.quarks import Flavours
from quarkstream.hmc.terms import Term
from quarkstream.solvers.choice import device_costs

_GAIN = 0.97  # a further mass must bring the cost below this share
# In a unit of time, a term has about so many solves, and multigrid so many set-ups, between which it slows down.
_SOLVES, _SET_UPS, _STALENESS = 40, 3, 1.3


def best_splitting(
    dynamics: Dynamics, flavours: Flavours, draws: Draws, merit: Callable[[list[Probe]], float]
) -> tuple[Splitting, list[Probe]]:
    """With more masses for as long as that lowers the `merit` of the probes."""
    known: dict[Term, Probe] = {}
    least, best = inf, None
    for splitting in flavours.splittings():
        terms = flavours.split(splitting)
        known |= {term: probe(dynamics, term, draws) for term in terms if term not in known}
        count, probes = _with_multigrid(flavours, terms, [known[term] for term in terms])
        if best and not merit(probes) < _GAIN * least:
            break
        tolerances = tuple(one.tol for one in probes if one.tol)
        least, best = merit(probes), (replace(splitting, tolerances=tolerances, multigrid=count), probes)
    assert best
    return best


def _with_multigrid(flavours: Flavours, terms: Sequence[Term], probes: list[Probe]) -> tuple[int, list[Probe]]:
    """The ratios that it makes cheaper by the solvers' model of their costs, and the probes with those costs."""
    D, count = flavours.operator(), 0
    costs, lattice = device_costs(D.lattice), D.lattice
    for term, one in zip(terms, probes) if D.coarsenable and lattice.device.has_block_product else ():
        if not isinstance(term, Ratio) or not one.tol:
            break
        krylov = one.pace * costs.product.of(lattice, term.columns)
        upkeep = 0 if count else _SET_UPS * costs.setup.of(lattice) / (_SOLVES * -log10(one.tol))
        multigrid = _STALENESS * costs.decade.of(lattice, term.columns) + upkeep
        if multigrid >= krylov:
            break
        probes[count], count = replace(one, cost=one.cost * multigrid / krylov), count + 1
    return count, probes
