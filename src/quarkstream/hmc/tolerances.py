"""The loosest tolerances at which a term's force is still right.

The error is measured at the tolerance itself, with the solver that will be used. It cannot be extrapolated from a rough
solve: a near-zero mode drives much of a light quark's force, and is missed until the residual is below its eigenvalue.
"""

from collections.abc import Callable
from math import sqrt

from quarkstream.gauge.links import Links
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import copy_all
from quarkstream.hmc.terms import Term

_FORCE_ERROR = 0.05  # in the norm over the lattice. About a fifth of it reaches dH, and 2% its reversibility.
# Multigrid's error depends on the age of its set-up, and so acts like friction: nearly all of it is irreversible.
_MULTIGRID_ERROR = 0.002
_LOOSEST, TIGHTEST = 1e-4, 1e-10


def find_force(dynamics: Dynamics, term: Term, tol: float, adjoint_tol: float | None) -> None:
    """From no guess, into the momenta."""
    term.forget()
    term.tol, term.adjoint_tol, term.residual, term.adjoint_residual = tol, adjoint_tol, 0.0, 0.0
    dynamics.space.set_momenta_aside()
    dynamics.kick([term], 1.0)


def tolerances_of(dynamics: Dynamics, term: Term, scratch: Links) -> tuple[float, float | None]:
    """For its solves, and for those with the adjoint if it has any."""
    space, allowed = dynamics.space, _MULTIGRID_ERROR if term.by_multigrid else _FORCE_ERROR

    def set_standard(tol: float) -> None:
        find_force(dynamics, term, tol, None)
        copy_all(scratch, space.momenta)

    def error(tol: float, adjoint_tol: float | None = None) -> float:
        """As if the solve had only just reached its tolerance."""
        find_force(dynamics, term, tol, adjoint_tol)
        overshoot = adjoint_tol / (term.adjoint_residual or 1) if adjoint_tol else tol / (term.residual or 1)
        return sqrt(space.square(space.momenta, scratch)) * overshoot

    set_standard(TIGHTEST)
    tol = _loosest(error, allowed, TIGHTEST)
    if not term.adjoint_residual:
        return tol, None
    # The adjoint's source is the first solution, in which low modes stand out. So it needs far fewer digits.
    set_standard(tol)
    return tol, _loosest(lambda adjoint_tol: error(tol, adjoint_tol), allowed, tol)


def _loosest(error_at: Callable[[float], float], allowed: float, least: float) -> float:
    tol = _LOOSEST
    while tol > least and not (error := error_at(tol)) <= allowed:
        tol = max(float(f"{tol * max(0.01, 0.7 * allowed / error):.0e}"), least)
    return tol
