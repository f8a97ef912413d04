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
from quarkstream.hmc.tolerances import TIGHTEST, find_force, tolerances_of
from quarkstream.kernel.ir import F64
from quarkstream.lattice import blas

_TIME = 0.02  # over which the change of a force is taken
_NUDGE = 0.3  # the norm of a move along which the Hessian is taken
_FLOPS_PER_BYTE = 10


@dataclass(frozen=True)
class Probe:
    name: str
    force: float  # the root of the sum of F_a² over the lattice
    rate: float  # |dF/dτ| / |F|
    stiffness: float  # |S" S" P| for the Hessian S", which is the root of the sum of ω⁸ over the modes that it drives
    frequency: float  # about the highest of those
    cost: float  # of its own part of a kick, but for any solves by multigrid
    shared_cost: float  # of what the terms of a sector do once in a kick
    tol: float | None
    adjoint_tol: float | None
    iterations: int  # of its solves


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
    if term.by_multigrid:  # an earlier probe may have moved the set-up to other links
        dynamics.forget()
    term.draw(draws)
    tol, adjoint_tol = tolerances_of(dynamics, term, first) if term.solves else (None, None)

    def find_finer_force() -> None:
        """A nudge changes a force by little more than the error that its tolerances allow."""
        find_force(dynamics, term, max((tol or 0.0) / 10, TIGHTEST), adjoint_tol and adjoint_tol / 10)

    find_finer_force()
    copy_all(first, space.momenta)
    force = sqrt(space.square(first))
    copy_all(space.spare_links, space.links)

    def response(step: float) -> float:
        """After a move of `step` times the momenta, they become the change of the force. This is its norm."""
        for field, before in zip(space.momenta, first):
            blas.combine(field, [(1 / step, field), (-1 / step, before)])
        space.end_detour()
        return sqrt(space.square(space.momenta))

    space.draw_momenta(draws, "probe")
    space.drift(_TIME)
    term.iterations = 0
    shared_cost = cost_of(dynamics, lambda: term.sector.kick([]))
    cost = cost_of(dynamics, lambda: find_force(dynamics, term, tol or 0.0, adjoint_tol))
    iterations = term.iterations
    if term.by_multigrid:  # count again without the solves, which are now done
        space.set_momenta_aside()
        cost = cost_of(dynamics, lambda: dynamics.kick([term], 1.0))
    cost -= cost_of(dynamics, lambda: term.sector.kick([]))
    powers = [response(_TIME)]
    for _ in range(2):  # powers of the Hessian
        space.drift(step := _NUDGE / (powers[-1] or 1))
        find_finer_force()
        powers.append(response(step))
    rate, frequency = powers[0] / (force or 1), sqrt(powers[2] / (powers[1] or 1))
    return Probe(term.name, force, rate, powers[1], frequency, cost, shared_cost, tol, adjoint_tol, iterations)
