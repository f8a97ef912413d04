"""Three-point functions: a current between a sequential propagator and a quark line."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from quarkstream.arguments import require_type, whole_number
from quarkstream.devices import Kernel
from quarkstream.dirac import WilsonClover
from quarkstream.dirac.hop import hop_from
from quarkstream.dirac.links import HopLinks
from quarkstream.kernel.algebra import GAMMA5, inner
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COMPLEX
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.measure.checks import check_propagators
from quarkstream.measure.gammas import Gamma, gamma_list
from quarkstream.measure.projection import AT_REST, ORIGIN, Momenta, SliceSums
from quarkstream.measure.two_point import mesons


def three_point(
    sequential: Field,
    S: Field,
    gammas: Iterable[Gamma] = range(16),
    *,
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
) -> np.ndarray:
    """The local currents `gammas` on the line S, times exp(i q·x). The axes are [gamma, momentum, current's time].

    `sequential` is the solution for a sequential source. Only a list of `momenta` gives the second axis.
    """
    return mesons(sequential, S, [(gamma, "g5") for gamma in gamma_list(gammas)], momenta=momenta, origin=origin)


@Kernel
def _point_split(x: Site, out: Any, index: Any, links: HopLinks, sequential: Any, S: Any, mu: int) -> None:
    arriving = inner(GAMMA5 @ hop_from(x, links, sequential, mu, 1), S[x])
    leaving = inner(GAMMA5 @ sequential[x], hop_from(x, links, S, mu, 1))
    out[index[x]] = (arriving - leaving) * 0.5


def conserved_current(
    sequential: Field, S: Field, D: WilsonClover, mu: int, *, momenta: Momenta = AT_REST, origin: Sequence[int] = ORIGIN
) -> np.ndarray:
    """As `three_point`, for the vector current of D on the link from x to x + mu, with the phase of x."""
    check_propagators(sequential, S, columns=(12, 4))
    require_type(D, WilsonClover, "the conserved current")
    D.check(S)
    mu, sums = whole_number("mu", mu, most=3), SliceSums(S.lattice, COMPLEX, S.columns, momenta, origin)
    links = D.links(F64, S.columns)
    _point_split(sums.values, S.lattice.natural_index, links, sequential, S, mu, precision=F64)
    return sums.project(D.U.boundary).sum(axis=0)
