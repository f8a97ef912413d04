"""The plaquette and the link trace."""

from math import prod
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
from quarkstream.lattice.boundary import TIME, SliceWeights


def plaquette_traces(x: Site, U: Any) -> list[Any]:
    """Inside a kernel: Re Tr of the plaquette in each plane."""
    return [inner(U[x][nu] @ U[x.step(nu)][mu], U[x][mu] @ U[x.step(mu)][nu]).real for mu, nu in PLANES]


def link_traces(x: Site, U: Any) -> Any:
    """Inside a kernel: the sum of Re Tr over the site's links."""
    return sum(np.trace(link).real for link in U[x])


@Kernel
def _plaquettes(x: Site, U: Any, spatial: SliceWeights, totals: Any) -> None:
    traces = zip(PLANES, plaquette_traces(x, U))
    totals.accumulate([trace if TIME in plane else trace * spatial.at(x) for plane, trace in traces])


def plane_plaquettes(U: GaugeField) -> np.ndarray:
    """The mean Re Tr / 3 of the plaquette in the planes xy, xz, xt, yz, yt and zt. Open edges weigh half."""
    require_type(U, GaugeField, "the plaquette")
    totals = Scalars(U.device, element=Element((len(PLANES),), False))
    boundary = U.boundary
    _plaquettes(U, boundary.loops(0), totals, precision=F64)
    return totals.get()[0] / (3 * prod(U.lattice.dims[:3]) * boundary.extent)


def plaquette(U: GaugeField) -> float:
    """The mean Re Tr / 3 of all plaquettes: 1 on a unit field."""
    return float(plane_plaquettes(U).mean())


@Kernel
def _link_trace(x: Site, U: Any, total: Any) -> None:
    total.accumulate(link_traces(x, U))


def link_trace(U: GaugeField) -> float:
    """The mean Re Tr / 3 of all links that exist."""
    require_type(U, GaugeField, "the link trace")
    total = Scalars(U.device)
    _link_trace(U, total, precision=F64)
    links = 3 * U.lattice.volume + prod(U.lattice.dims[:3]) * U.boundary.extent
    return float(total.get()[0]) / (3 * links)
