"""Measures what the tuner must know of a term: how large its force is, how fast that changes, and what it costs."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

from quarkstream.devices.work import counting
from quarkstream.gauge.links import Links
from quarkstream.gauge.su3 import ALGEBRA
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import Draws, copy_all
from quarkstream.hmc.terms import Term
from quarkstream.kernel.ir import F64

_TIME = 0.02  # over which the change of a force is taken
_ROUGH_TOL, _FINE_TOL = 1e-3, 1e-7
_FORCE_ERROR = 0.01  # in the norm over the lattice. A third of it reaches dH, and less its reversibility.
_LOOSEST_TOL, _TIGHTEST_TOL = 1e-4, 1e-10
_FLOPS_PER_BYTE = 10


@dataclass(frozen=True)
class Probe:
    name: str
    force: float  # the root of the sum of F_a² over the lattice
    rate: float  # |dF/dτ| / |F|
    cost: float  # of its own part of a kick
    shared_cost: float  # of what the terms of a sector do once in a kick
    tol: float | None


def cost_of(dynamics: Dynamics, work: Callable[[], object]) -> float:
    """In bytes for each site. It is counted and not timed, so that the same run is always tuned alike."""
    lattice = dynamics.space.lattice
    with counting() as counted:
        work()
    return float(lattice.ranks.sum(counted.bytes + counted.single_flops / _FLOPS_PER_BYTE)) / lattice.volume


def probe(dynamics: Dynamics, term: Term, draws: Draws) -> Probe:
    """It leaves the links as they were."""
    space = dynamics.space
    first = Links(space.lattice, F64, ALGEBRA)

    def find_force(tol: float) -> None:
        term.tol, term.residual = tol, 0.0
        space.set_momenta_aside()
        dynamics.kick([term], 1.0)

    term.draw(draws)
    term.forget()
    find_force(_ROUGH_TOL)
    tol = None
    if term.solves:
        residual = term.residual
        copy_all(first, space.momenta)
        find_force(min(_FINE_TOL, max(1e-2 * residual, _TIGHTEST_TOL)))
        error = sqrt(space.square(space.momenta, first)) + 1e-300
        tol = float(f"{min(max(residual * _FORCE_ERROR / error, _TIGHTEST_TOL), _LOOSEST_TOL):.0e}")
    copy_all(first, space.momenta)
    force = sqrt(space.square(first))
    copy_all(space.spare_links, space.links)
    space.draw_momenta(draws, "probe")
    space.drift(_TIME)
    term.forget()
    shared_cost = cost_of(dynamics, lambda: term.sector.kick([]))
    cost = cost_of(dynamics, lambda: find_force(tol or 0.0)) - cost_of(dynamics, lambda: term.sector.kick([]))
    change = sqrt(space.square(space.momenta, first))
    space.end_detour()
    return Probe(term.name, force, change / (_TIME * force) if force else 0.0, cost, shared_cost, tol)
