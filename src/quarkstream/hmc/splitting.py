"""Chooses how a quark's determinant is split, and which of its masses multigrid solves."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from math import inf, log10

from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.plan import Splitting
from quarkstream.hmc.probing import Probe, cost_of, probe
from quarkstream.hmc.pseudofermions import Ratio
from quarkstream.hmc.quarks import Flavours
from quarkstream.hmc.solves import by_krylov
from quarkstream.hmc.terms import Term
from quarkstream.solvers.choice import device_costs
from quarkstream.solvers.krylov.polynomial import relax

_GAIN = 0.97  # a further mass must bring the cost below this share
# In a unit of time, a term has about so many solves, and multigrid so many set-ups, between which it slows down.
_SOLVES, _SET_UPS, _STALENESS = 40, 3, 1.3
_TRIAL_TOL = 1e-5
_ITERATIONS_PER_DECADE = 2.0  # of multigrid, in the solvers' model of their costs


def best_splitting(
    dynamics: Dynamics, flavours: Flavours, draws: Draws, merit: Callable[[list[Probe]], float]
) -> tuple[Splitting, list[Probe]]:
    """With more masses for as long as that lowers the `merit` of the probes."""
    known: dict[Term, Probe] = {}
    least, best = inf, None
    for splitting in flavours.splittings():
        ratios = (term for term in flavours.split(splitting) if isinstance(term, Ratio))
        count = len(list(takewhile(lambda ratio: _needs_multigrid(ratio, draws), ratios)))
        terms = flavours.split(splitting := replace(splitting, multigrid=count))
        known |= {term: _probe(dynamics, term, draws) for term in terms if term not in known}
        probes = [known[term] for term in terms]
        if best and not merit(probes) < _GAIN * least:
            break
        plain = tuple(one.tol for one in probes if one.tol)
        adjoint = tuple(one.adjoint_tol for one in probes if one.adjoint_tol)
        least, best = merit(probes), (replace(splitting, tolerances=plain, adjoint_tolerances=adjoint), probes)
    assert best
    return best


def _multigrid_products(term: Ratio, decades: float, solves: int) -> float:
    """BiCGStab's products that take as long, by the solvers' model. The lightest mass pays for the set-ups."""
    lattice = term.quark.operator().lattice
    costs, set_ups = device_costs(lattice), 0 if term.rung else solves * _SET_UPS / _SOLVES
    time = _STALENESS * decades * costs.decade.of(lattice, term.columns) + set_ups * costs.setup.of(lattice)
    return time / costs.product.of(lattice, term.columns)


def _needs_multigrid(term: Ratio, draws: Draws) -> bool:
    """Whether BiCGStab fails to solve for noise in the time that multigrid would take."""
    D = term.quark.operator(term.mass)
    if not (D.coarsenable and D.lattice.device.has_block_product):
        return False
    most = _multigrid_products(term, -log10(_TRIAL_TOL), solves=1)
    return by_krylov(D, term.noise(draws, term.columns), _TRIAL_TOL, most=most) is None


def _probe(dynamics: Dynamics, term: Term, draws: Draws) -> Probe:
    """Counts of work miss multigrid's latency, so its solves cost what so many of BiCGStab's products would."""
    one = probe(dynamics, term, draws)
    if not (isinstance(term, Ratio) and term.by_multigrid):
        return one
    M = term.quark.operator(term.mass).even_odd
    bound = M.bind(M.fastest, term.columns)
    product = cost_of(dynamics, lambda: relax(bound, (1.0, 1.0), bound.vector(), bound.vector())) / 2
    products = _multigrid_products(term, one.iterations / _ITERATIONS_PER_DECADE, solves=2)
    return replace(one, cost=one.cost + products * product)
