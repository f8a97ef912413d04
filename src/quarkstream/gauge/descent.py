"""Steps U -> exp(Z) U down the gradient of a gauge action, which stout smearing and the flow are made of."""

from collections.abc import Sequence
from typing import Any

from quarkstream.devices import Kernel
from quarkstream.gauge.directions import ALL_DIRECTIONS, launch_along, pick
from quarkstream.gauge.links import Links
from quarkstream.gauge.paths import PLANES, link, staple
from quarkstream.gauge.plaquettes import carried, find_plaquettes, planes
from quarkstream.gauge.su3 import complete, exponential, polished, to_algebra
from quarkstream.kernel.algebra import dagger
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field

SYMANZIK_C1 = -1 / 12
LARGEST_LOOP = 4 / 3  # bounds the eigenvalues of the traceless anti-Hermitian part of a unitary matrix


def _moved(x: Site, U: Any, Z: Any, squarings: int) -> Any:
    return exponential(Z, squarings)[:2] @ complete(U[x])


@Kernel
def _plaquette_step(
    x: Site, out: Any, U: Any, plaquettes: Any, last: Any, memory: Any, weight: Any, keep: Any, squarings: int
) -> None:
    # TA(staple U†) for link mu is minus the plaquette (mu, nu) at x, or, on the other side, the one at x - nu.
    forces = [0] * len(U)
    for P, (mu, nu) in zip(plaquettes, planes(U)):
        forces[mu], forces[nu] = forces[mu] - P[x], forces[nu] + P[x]
    for nu in range(len(U)):  # in this order each link is used up before the next is read
        for P, plane in zip(plaquettes, planes(U)):
            if nu in plane:
                mu = sum(plane) - nu
                forces[mu] += carried(P[x.step(nu, -1)], U, x, nu) * (1 if mu < nu else -1)
    for mu, force in enumerate(forces):
        Z = force * weight + (last[mu][x] * keep if last else 0)
        if memory:  # a later stage follows, and removes the rounding
            memory[mu][x] = Z
        rows = _moved(x, U[mu], Z, squarings)
        out[mu][x] = rows if memory else polished(rows)


def plaquette_step(
    axes: Sequence[int],
    out: Links,
    U: Links,
    plaquettes: Sequence[Field],
    weight: float,
    squarings: int,
    last: Links | None = None,
    keep: float = 0.0,
    memory: Links | None = None,
) -> None:
    """out = exp(Z) U with Z = weight TA(staples U†) + keep last. `memory` gets Z, and `plaquettes` those of U."""
    find_plaquettes(plaquettes, U, axes)
    launch_along(
        axes, _plaquette_step, pick(out, axes), pick(U, axes), plaquettes, last, memory, weight, keep, squarings
    )


@Kernel
def _plane_staples(x: Site, out: Any, U: Any) -> None:
    for field, side in zip(out, (1, -1)):
        field[x] = staple(U, x, 0, 1, side)[:2]


@Kernel
def _symanzik_force(x: Site, Z: Any, U: Any, along: Any, across: Any, weight: Any, keep: Any) -> None:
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
    Z[x] = to_algebra(total @ dagger(link(U, x, 0))) * (weight * SYMANZIK_C1) + Z[x] * keep


@Kernel
def _move(x: Site, out: Any, U: Any, Z: Any, squarings: int) -> None:
    out[x] = polished(_moved(x, U, Z[x], squarings))


def symanzik_step(out: Links, U: Links, weight: float, squarings: int, memory: Links, keep: float) -> None:
    """`plaquette_step` for the tree-level Symanzik action. `memory` holds the last Z, and gets the new one."""
    keeps = dict.fromkeys(ALL_DIRECTIONS, keep)
    for mu, nu in PLANES:
        staples = {mu: out[:2], nu: out[2:]}  # `out` is free until the end
        for axes in ((mu, nu), (nu, mu)):
            launch_along(axes, _plane_staples, staples[axes[0]], pick(U, axes))
        for a, b in ((mu, nu), (nu, mu)):
            factor = keeps.pop(a, 1.0)
            launch_along((a, b), _symanzik_force, memory[a], (U[a], U[b]), staples[a], staples[b], weight, factor)
    for mu in ALL_DIRECTIONS:
        _move(out[mu], U[mu], memory[mu], squarings)
