"""Quenched gauge fields with the Wilson action, by heatbath and overrelaxation."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, require_type, whole_number
from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.gauge.directions import ALL_DIRECTIONS, first, launch_along, pick
from quarkstream.gauge.links import Links, check_gauge, join, split
from quarkstream.gauge.paths import link, staple
from quarkstream.gauge.start import unit_gauge
from quarkstream.gauge.su3 import SU2, polished, su2_product, subgroup_sweep
from quarkstream.kernel.algebra import dagger, where
from quarkstream.kernel.ir import F32
from quarkstream.kernel.numbers import Complex
from quarkstream.kernel.storage import REAL, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.lattice.boundary import TIME, Boundary, SliceWeights
from quarkstream.lattice.random import Key, RandomNumbers, random_key, single_log

_TRIALS = 2  # each succeeds with a probability of 0.65 or more, and of 0.97 at beta 6
_MOST_UPDATES, _MOST_OVERRELAXATION = 10**7, 1000
_FIRST_COLUMN = 2**30  # keeps these random numbers apart from those of noise sources with the same seed


def _trial(numbers: RandomNumbers, alpha: Any) -> tuple[Any, Any]:
    """A candidate for d = 1 - cos(angle), and whether it stands. Those that do follow sqrt(d (2 - d)) exp(-alpha d)."""
    # Creutz proposes exp(-alpha d), cut off anywhere past d = 2. Kennedy and Pendleton propose sqrt(d) exp(-alpha d).
    creutz = alpha < 1.7
    y = numbers.uniform() * where(alpha < 1, 2 * alpha / (1 + alpha), 1)
    exponential = where(y < 0.02, y * (1 + y * (1 / 2 + y * (1 / 3 + y / 4))), -single_log(1 - y))
    half_gamma = -single_log(numbers.uniform()) * numbers.phase().real ** 2
    d = (exponential + where(creutz, 0, half_gamma)) / alpha
    return d, numbers.uniform() ** 2 < (1 - d / 2) * where(creutz, 2 * d, 1)


def thermal_rotation(numbers: RandomNumbers, alpha: Any) -> tuple[SU2, Any]:
    """An SU(2) matrix with weight exp(alpha Tr / 2), and whether one was found."""
    alpha = alpha + 1e-20
    d, found = _trial(numbers, alpha)
    for _ in range(_TRIALS - 1):
        candidate, stands = _trial(numbers, alpha)
        d, found = where(found, d, candidate), found | stands
    sine, height = abs(d * (2 - d)).sqrt(), 2 * numbers.uniform() - 1
    return (Complex(1 - d, sine * height), numbers.phase() * (sine * (1 - height * height).sqrt())), found


class _Weights(NamedTuple):
    """Whether the link in a kernel's direction 0 exists, and the weights of its plaquettes with directions 1 to 3."""

    exists: SliceWeights
    planes: tuple[SliceWeights, ...]

    @classmethod
    def of(cls, boundary: Boundary, cG: float, axes: Sequence[int]) -> Self:
        # A plaquette through a missing link is zero already.
        planes = (SliceWeights() if TIME in (axes[0], nu) else boundary.loops(0, cG) for nu in axes[1:])
        return cls(boundary.links(axes[0]), tuple(planes))


def _update(x: Site, U: Any, weights: _Weights, choose: Any) -> None:
    own, planes = link(U, x, 0), enumerate(weights.planes, 1)
    staples = sum(staple(U, x, 0, nu, side) * weight.at(x) for nu, weight in planes for side in (1, -1))
    U[0][x] = weights.exists.keep(x, polished(subgroup_sweep(own, own @ dagger(staples), choose)[0]))


@Kernel
def _heat(
    x: Site, U: Links, weights: _Weights, beta: Any, global_index: Any, key: Key, update: Any, column: Any
) -> None:
    numbers = RandomNumbers(x, (key[0], key[1], update[x]), global_index[x], column)

    def choose(best: SU2, size: Any) -> SU2:
        # The chance that all trials fail is the same along the subgroup, so keeping the link then is exact.
        thermal, found = thermal_rotation(numbers, beta * size / 3)
        a, b = su2_product(thermal, best)
        return where(found, a, 1), where(found, b, 0)

    _update(x, U, weights, choose)


@Kernel
def _overrelax(x: Site, U: Links, weights: _Weights) -> None:
    _update(x, U, weights, lambda best, _: su2_product(best, best))


@Kernel
def _count(x: Site, update: Any) -> None:
    update[x] = update[x] + 1


def _sweep(links: Links, boundary: Boundary, cG: float, *thermal: Any) -> None:
    """Heatbath with the arguments of `_heat` before its column, overrelaxation without."""
    for mu in ALL_DIRECTIONS:
        axes = first(mu)
        kernel, arguments = (_heat, (*thermal, np.uint32(_FIRST_COLUMN + mu))) if thermal else (_overrelax, ())
        for sites in links[0].lattice.parity:
            launch_along(axes, kernel, pick(links, axes), _Weights.of(boundary, cG, axes), *arguments, over=sites)


def heatbath(
    U: GaugeField,
    beta: float,
    updates: int = 1,
    seed: int | None = None,
    overrelaxation: int = 4,
    done: int = 0,
    *,
    cG: float = 1.0,
) -> GaugeField:
    """The field after `updates` of one heatbath sweep and `overrelaxation` sweeps that keep the action.

    The random numbers follow from `seed` and the update's number. To continue a chain with the same seed, say how
    many updates are `done`. Without a seed, each call draws a new one. On an open field, the plaquettes within
    the edges weigh cG/2.
    """
    beta, updates, done = real_number("beta", beta), whole_number("updates", updates), whole_number("done", done)
    overrelaxation = whole_number("overrelaxation", overrelaxation, 0, _MOST_OVERRELAXATION)
    check_gauge(U, 120, "the heatbath")
    action = U.boundary, real_number("cG", cG, most=100)
    seed = U.lattice.ranks.broadcast(secrets.randbits(64)) if seed is None else seed
    links, device, key = split(U, F32), U.device, random_key(seed, done)
    # The update's number is kept on the device, so that one recording serves them all.
    for_all_sites = Layout.strided(REAL, (), site=0, column=1)
    number = Buffer.wrap(Sites(device, 1), REAL, device.asarray(np.array(key[2:])), layout=for_all_sites)
    with device.record() as heat:
        _sweep(links, *action, beta, U.lattice.global_index, key, number)
        _count(number)
    with device.record() as overrelax:
        if overrelaxation:
            _sweep(links, *action)
    for update in range(updates):
        heat()
        device.synchronize()  # so that progress is true and Ctrl-C is prompt
        for _ in range(overrelaxation):
            overrelax()
        progress.report("Heatbath", (update + 1) / updates)
    return join(U.like(), links, ALL_DIRECTIONS if updates else (), U)


def quenched_ensemble(
    lattice: Lattice,
    beta: float,
    count: int,
    seed: int,
    thermalisation: int = 200,
    separation: int = 20,
    overrelaxation: int = 4,
    *,
    boundary: str = "periodic",
    cG: float = 1.0,
) -> Iterator[GaugeField]:
    """`count` fields of one chain from a cold start: after `thermalisation` updates, then every `separation`."""
    require_type(lattice, Lattice, "an ensemble")
    whole_number("count", count, 1, 10**6)
    whole_number("thermalisation", thermalisation, 1, _MOST_UPDATES)
    whole_number("separation", separation, 1, _MOST_UPDATES)
    whole_number("overrelaxation", overrelaxation, 0, _MOST_OVERRELAXATION)
    real_number("beta", beta)
    real_number("cG", cG, most=100)
    Boundary(lattice, boundary)
    random_key(seed)
    lattice.device.require(1800 * lattice.local_volume, f"an ensemble on {lattice}")

    def chain() -> Iterator[GaugeField]:
        U, done = unit_gauge(lattice, boundary=boundary), 0
        for total in range(thermalisation, thermalisation + count * separation, separation):
            U, done = heatbath(U, beta, total - done, seed, overrelaxation, done, cG=cG), total
            yield U

    return chain()
