"""Stout smearing in launches whose adjoints are small, for quark actions. `stout_smear` gives the same links."""

from collections.abc import Sequence
from typing import Any

from quarkstream.devices import Kernel
from quarkstream.gauge.descent import LARGEST_LOOP
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along
from quarkstream.gauge.links import Links
from quarkstream.gauge.plaquettes import by_link, carried, find_plaquettes, planes
from quarkstream.gauge.su3 import ALGEBRA, complete, exponential, squarings_for
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field
from quarkstream.lattice.boundary import TIME, Boundary, SliceWeights


@Kernel
def _exponents(
    x: Site, out: Sequence[TracedArray], U: Any, plaquettes: Any, rho: Any, time_staples: SliceWeights
) -> None:
    staples = [0] * len(U)
    for nu, mu, P in by_link(U, plaquettes):
        weight = (time_staples.at(x) if nu == TIME else 1) * (1 if mu < nu else -1)
        staples[mu] += (carried(P[x.step(nu, -1)], U, x, nu) - P[x]) * weight
    for field, total in zip(out, staples):
        field[x] = total * rho


@Kernel
def _rotate(x: Site, out: TracedArray, U: TracedArray, Z: TracedArray, squarings: int) -> None:
    out[x] = exponential(Z[x], squarings)[:2] @ complete(U[x])


def stout_links(U: Links, boundary: Boundary, rho: float, steps: int) -> Links:
    """Each step keeps its own links. The gradient finds the plaquettes and exponents again."""
    if not steps:
        return U
    lattice, squarings = boundary.lattice, squarings_for(6 * rho * LARGEST_LOOP)
    plaquettes, exponents = [Field.empty(lattice, ALGEBRA) for _ in planes(U)], Links(lattice, F64, ALGEBRA)
    for _ in range(steps):
        find_plaquettes(plaquettes, U)
        launch_along(ALL_DIRECTIONS, _exponents, exponents, U, plaquettes, float(rho), boundary.staples(TIME))
        U, before = Links(lattice, F64), U
        for fields in zip(U, before, exponents):
            _rotate(*fields, squarings)
    return U
