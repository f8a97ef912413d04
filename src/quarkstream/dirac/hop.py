"""The Wilson hopping term."""

from itertools import product
from typing import Any

import numpy as np

from quarkstream.dirac.links import SIGNS, HopLinks
from quarkstream.kernel.algebra import GAMMA
from quarkstream.kernel.projected import Projected, projected_sum
from quarkstream.kernel.tracer import Site

HOP_FLOPS = 1320  # the conventional count for one site and column


def _term(x: Site, links: HopLinks, psi: Any, mu: int, sign: int, adjoint: bool) -> Projected:
    projector = np.eye(4) - (-sign if adjoint else sign) * GAMMA[mu]
    return Projected(projector, lambda: links.at(x, mu, sign), lambda: psi[x.step(mu, sign)])


def hop_from(x: Site, links: HopLinks, psi: Any, mu: int, sign: int, adjoint: bool = False) -> Any:
    """(1 - sign gamma_mu) U psi(x + sign mu)."""
    return _term(x, links, psi, mu, sign, adjoint).value()


def hop(x: Site, links: HopLinks, psi: Any, adjoint: bool = False) -> Any:
    """H psi at x: the sum of `hop_from` over all eight neighbours. The Dirac operator is A - H/2."""
    return projected_sum(x, [_term(x, links, psi, mu, sign, adjoint) for mu, sign in product(range(4), SIGNS)])
