"""The plaquette and the link trace."""

from typing import Any

import numpy as np

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel, Scalars
from quarkstream.gauge.paths import PLANES
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField


def plaquette_traces(x: Site, U: Any) -> list[Any]:
    """Inside a kernel: Re Tr of the plaquette in each plane."""
    return [inner(U[x][nu] @ U[x.step(nu)][mu], U[x][mu] @ U[x.step(mu)][nu]).real for mu, nu in PLANES]


def link_traces(x: Site, U: Any) -> Any:
    """Inside a kernel: the sum of Re Tr over the site's links."""
    return sum(np.trace(link).real for link in U[x])


@Kernel
def _plaquettes(x: Site, U: Any, totals: Any) -> None:
    totals.accumulate(plaquette_traces(x, U))


def plane_plaquettes(U: GaugeField) -> np.ndarray:
    """The mean Re Tr / 3 of the plaquette in the planes xy, xz, xt, yz, yt and zt."""
    require_type(U, GaugeField, "the plaquette")
    totals = Scalars(U.device, element=Element((len(PLANES),), False))
    _plaquettes(U, totals, precision=F64)
    return totals.get()[0] / (3 * U.lattice.volume)


def plaquette(U: GaugeField) -> float:
    """The mean Re Tr / 3 of all plaquettes: 1 on a unit field."""
    return float(plane_plaquettes(U).mean())


@Kernel
def _link_trace(x: Site, U: Any, total: Any) -> None:
    total.accumulate(link_traces(x, U))


def link_trace(U: GaugeField) -> float:
    """The mean Re Tr / 3 of all links."""
    require_type(U, GaugeField, "the link trace")
    total = Scalars(U.device)
    _link_trace(U, total, precision=F64)
    return float(total.get()[0]) / (12 * U.lattice.volume)
