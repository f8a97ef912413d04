"""Steps U -> exp(Z) U down the gradient of a gauge action, which stout smearing and the flow are made of."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from quarkstream.devices import Kernel
from quarkstream.gauge.clover_density import Clovers, Meter
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along, pick
from quarkstream.gauge.links import Links
from quarkstream.gauge.paths import PLANES, link, staple
from quarkstream.gauge.plaquettes import by_link, carried, find_plaquettes
from quarkstream.gauge.su3 import complete, exponential, polished, to_algebra
from quarkstream.kernel.algebra import dagger
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field
from quarkstream.lattice.boundary import SliceWeights

SYMANZIK_C1 = -1 / 12
LARGEST_LOOP = 4 / 3  # bounds the eigenvalues of the traceless anti-Hermitian part of a unitary matrix


def _moved(x: Site, U: Any, Z: Any, squarings: int) -> Any:
    return exponential(Z, squarings)[:2] @ complete(U[x])


class Memory(NamedTuple):
    """A stage of an integrator adds `keep` times the exponent `last` to its own, and leaves that in `next`."""

    last: Any = None
    keep: Any = 0.0
    next: Any = None


@Kernel
def _plaquette_step(
    x: Site,
    out: Any,
    U: Any,
    plaquettes: Any,
    weight: Any,
    sides: tuple[SliceWeights, ...],
    squarings: int,
    memory: Memory,
    totals: Any,
) -> None:
    # TA(staple U†) for link mu is minus the plaquette (mu, nu) at x, or, on the other side, the one at x - nu.
    forces, clovers = [0] * len(U), Clovers(x, U, totals)
    for nu, mu, P in by_link(U, plaquettes):
        forces[mu] += (carried(P[x.step(nu, -1)], U, x, nu) - P[x]) * (sides[nu].at(x) * (1 if mu < nu else -1))
        if totals:
            clovers.add(nu, mu, P)
    for mu, force in enumerate(forces):
        Z = force * weight + (memory.last[mu][x] * memory.keep if memory.last else 0)
        if memory.next:  # a later stage follows, and removes the rounding
            memory.next[mu][x] = Z
        rows = _moved(x, U[mu], Z, squarings)
        out[mu][x] = rows if memory.next else polished(rows)


def plaquette_step(
    axes: Sequence[int],
    out: Links,
    U: Links,
    plaquettes: Sequence[Field],
    boundary: Boundary,
    weight: float,
    squarings: int,
    memory: Memory | None = None,
    meter: Meter | None = None,
) -> None:
    """out = exp(Z) U with Z = weight TA(staples U†). The `meter` gets the densities of U, which share that work."""
    find_plaquettes(plaquettes, U, axes, meter.traces if meter else None)
    fields = (pick(out, axes), pick(U, axes), plaquettes)
    sides, totals = [boundary.staples(nu) for nu in axes], meter.clovers if meter else None
    launch_along(axes, _plaquette_step, *fields, weight, sides, squarings, memory or Memory(), totals)


@Kernel
def _plane_staples(x: Site, out: Any, U: Any) -> None:
    for field, side in zip(out, (1, -1)):
        field[x] = staple(U, x, 0, 1, side)[:2]


@Kernel
def _symanzik_force(
    x: Site, Z: Any, U: Any, along: Any, across: Any, weight: Any, plane: SliceWeights, keep: Any
) -> None:
    """Adds the loops of one plane. A 1x2 staple is a plain one with a link replaced by that link's own staple."""

    def detour(y: Site, side: int, end: int) -> Any:
        """From y to y + side in direction 1, round the back (end 1) or the front (end 0) in direction 0."""
        return complete(across[end][y]) if side > 0 else dagger(complete(across[end][y.step(1, -1)]))

    total = 0
    for field, side in zip(along, (1, -1)):
        aside, ahead = x.step(1, side), x.step(0)
        up, middle, down = link(U, x, 1, side), link(U, aside, 0), dagger(link(U, ahead, 1, side))
        tall = up @ (middle * (1 / SYMANZIK_C1 - 8) + complete(field[aside]))
        total += (tall + complete(detour(x, side, 1) @ middle)) @ down
        total += complete(up @ middle @ dagger(detour(ahead, side, 0)))
    Z[x] = to_algebra(total @ dagger(link(U, x, 0))) * (weight * SYMANZIK_C1 * plane.at(x)) + Z[x] * keep


@Kernel
def _move(x: Site, out: Any, U: Any, Z: Any, squarings: int) -> None:
    out[x] = polished(_moved(x, U, Z[x], squarings))


def symanzik_step(
    out: Links, U: Links, boundary: Boundary, weight: float, squarings: int, memory: Links, keep: float
) -> None:
    """`plaquette_step` for the tree-level Symanzik action. `memory` holds the last Z, and gets the new one."""
    keeps = dict.fromkeys(ALL_DIRECTIONS, keep)
    for mu, nu in PLANES:
        staples = {mu: out[:2], nu: out[2:]}  # `out` is free until the end
        for axes in ((mu, nu), (nu, mu)):
            launch_along(axes, _plane_staples, staples[axes[0]], pick(U, axes))
        for a, b in ((mu, nu), (nu, mu)):
            weights = weight, boundary.staples(b), keeps.pop(a, 1.0)
            launch_along((a, b), _symanzik_force, memory[a], (U[a], U[b]), staples[a], staples[b], *weights)
    for mu in ALL_DIRECTIONS:
        _move(out[mu], U[mu], memory[mu], squarings)
