"""The Wilson hopping term."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.dirac.links import SIGNS, HopLinks
from quarkstream.kernel.algebra import GAMMA
from quarkstream.kernel.tracer import Site

HOP_FLOPS = 1320  # the conventional count for one site and column
_STEPS = tuple(product(range(4), SIGNS))


def _projector(mu: int, sign: int, adjoint: bool) -> np.ndarray:
    """1 - sign gamma_mu. It has rank two, and equals its first two columns times its first two rows."""
    return np.eye(4) - (-sign if adjoint else sign) * GAMMA[mu]


def hop_from(x: Site, links: HopLinks, psi: Any, mu: int, sign: int, adjoint: bool = False) -> Any:
    """(1 - sign gamma_mu) U psi(x + sign mu). Only two spins meet the link."""
    projector = _projector(mu, sign, adjoint)
    half = projector[:2] @ psi[x.step(mu, sign)]
    transported = (links.at(x, mu, sign) @ half.T).T
    return projector[:, :2] @ transported


def _hop_by_parts(x: Site, links: HopLinks, psi: Any, adjoint: bool) -> Any:
    """The sum of `hop_from` over the steps, summed by parts so that it fits few registers.

    With t_n the two spins that step n transports, the sum of P_n t_n is that of (P_n - P_n+1) (t_0 + ... + t_n).
    Each product then goes straight into one running sum, which is also the result's two upper spins.
    """
    projectors = [*(_projector(mu, sign, adjoint) for mu, sign in _STEPS), np.zeros((4, 4))]
    groups = [[0, 1]]
    matrices: Iterable[Any] = (links.at(x, *step) for step in _STEPS)
    if x.registers < 32:  # one spin at a time, and any work on the links before either
        groups, matrices = [[0], [1]], list(matrices)
    running, total = np.zeros((2, 3), object), 0
    for spins in groups:
        for n, U in enumerate(matrices):
            neighbour = psi[x.step(*_STEPS[n])]
            for colour in range(3):
                running[spins] += np.outer(projectors[n][spins] @ neighbour[:, colour], U[:, colour])
            total = total + (projectors[n] - projectors[n + 1])[:, spins] @ running[spins]
    return total


def hop(x: Site, links: HopLinks, psi: Any, adjoint: bool = False) -> Any:
    """H psi at x: the sum over all eight neighbours. The Dirac operator is A - H/2."""
    if x.registers <= 32:
        return _hop_by_parts(x, links, psi, adjoint)
    return sum(hop_from(x, links, psi, mu, sign, adjoint) for mu, sign in _STEPS)


@Kernel
def apply_hop(x: Site, out: Any, links: HopLinks, psi: Any, adjoint: bool = False, then: Any = None) -> None:
    """out = H psi, times the site matrix `then` if there is one."""
    result = hop(x, links, psi, adjoint)
    out[x] = result if then is None else then.apply(x, result, adjoint)


Finish = Callable[..., None]  # finish(x, value, *arguments) consumes an operator's result inside its kernel


def store(x: Site, value: Any, out: Any) -> None:
    """The simplest Finish."""
    out[x] = value
