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
from quarkstream.lattice import blas

_TIME = 0.02  # over which the change of a force is taken
_ROUGH_TOL, _FINE_TOL = 1e-3, 1e-7
_FORCE_ERROR = 0.05  # in the norm over the lattice. About a fifth of it reaches dH, and 2% its reversibility.
_NUDGE = 0.3  # the norm of a move along which the Hessian is taken
_LOOSEST_TOL, _TIGHTEST_TOL = 1e-4, 1e-10
_FLOPS_PER_BYTE = 10


@dataclass(frozen=True)
class Probe:
    name: str
    force: float  # the root of the sum of F_a² over the lattice
    rate: float  # |dF/dτ| / |F|
    stiffness: float  # |S" S" P| for the Hessian S", which is the root of the sum of ω⁸ over the modes that it drives
    frequency: float  # about the highest of those
    cost: float  # of its own part of a kick
    shared_cost: float  # of what the terms of a sector do once in a kick
    tol: float | None
    pace: float = 0.0  # the products that its solves take for a decade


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

    def response(step: float) -> float:
        """After a move of `step` times the momenta, they become the change of the force. This is its norm."""
        for field, before in zip(space.momenta, first):
            blas.combine(field, [(1 / step, field), (-1 / step, before)])
        space.end_detour()
        return sqrt(space.square(space.momenta))

    space.draw_momenta(draws, "probe")
    space.drift(_TIME)
    term.forget()
    term.iterations, term.decades = 0, 0.0
    shared_cost = cost_of(dynamics, lambda: term.sector.kick([]))
    cost = cost_of(dynamics, lambda: find_force(tol or 0.0)) - cost_of(dynamics, lambda: term.sector.kick([]))
    pace, powers = term.iterations / term.decades if term.decades > 0 else 0.0, [response(_TIME)]
    for _ in range(2):  # powers of the Hessian
        space.drift(step := _NUDGE / (powers[-1] or 1))
        find_force(max((tol or 0.0) / 10, _TIGHTEST_TOL))
        powers.append(response(step))
    rate, frequency = powers[0] / (force or 1), sqrt(powers[2] / (powers[1] or 1))
    return Probe(term.name, force, rate, powers[1], frequency, cost, shared_cost, tol, pace)
