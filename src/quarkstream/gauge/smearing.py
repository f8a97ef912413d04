"""Stout, APE and HYP smearing. Only links and staples within the chosen directions take part."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from math import perm
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.devices import Kernel
from quarkstream.errors import ConvergenceError, InputError
from quarkstream.gauge.descent import LARGEST_LOOP, plaquette_step
from quarkstream.gauge.directions import Directions, first, launch_along, parse_directions
from quarkstream.gauge.links import Links, check_gauge, join, split
from quarkstream.gauge.paths import staple_sum
from quarkstream.gauge.plaquettes import empty_plaquettes
from quarkstream.gauge.projection import project
from quarkstream.gauge.su3 import complete, squarings_for
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField
from quarkstream.lattice.boundary import SliceWeights


def _repeat(
    task: str, U: GaugeField, steps: int, axes: Sequence[int], step: Callable[[Links, Links], None]
) -> GaugeField:
    """Apply `step(out, links)`."""
    steps = whole_number("steps", steps)
    links, spare = split(U), Links(U.lattice, U.precision)
    for done in range(1, steps + 1):
        step(spare, links)
        links, spare = spare, links
        progress.report(task, done / steps)
    return join(U.like(), links, axes if steps else (), U)


def stout_smear(U: GaugeField, rho: float, steps: int = 1, directions: Directions = "xyzt") -> GaugeField:
    """U -> exp(TA(rho staples U†)) U, `steps` times."""
    rho, axes = real_number("rho", rho, most=100), parse_directions(directions)
    squarings = squarings_for(rho * 2 * (len(axes) - 1) * LARGEST_LOOP)
    check_gauge(U, 216, "stout smearing")
    plaquettes, boundary = empty_plaquettes(U, axes), U.boundary

    def step(out: Links, V: Links) -> None:
        plaquette_step(axes, out, V, plaquettes, boundary, rho, squarings)

    return _repeat("stout smearing", U, steps, axes, step)


@Kernel
def _project_staples(
    x: Site,
    out: Any,
    own: Any,
    pairs: Any,
    own_weight: Any,
    careful: bool,
    sides: tuple[SliceWeights, ...],
    exists: SliceWeights,
) -> None:
    """Project link 0 and its staples, which share the rest of the weight. Those in k + 1 are built from pairs[k]."""
    staples = sum(
        staple_sum((along, *[across] * nu), x, 0, [nu]) * sides[nu - 1].at(x)
        for nu, (along, across) in enumerate(pairs, 1)
    )
    fat = complete(own[x]) * own_weight + staples * ((1 - own_weight) / (2 * len(pairs)))
    out[x] = exists.keep(x, project(fat, careful))


def _fatten(axes: Sequence[int], boundary: Boundary, *arguments: Any) -> None:
    """`_project_staples` for the links along axes[0], with staples along the other `axes`."""
    launch_along(axes, _project_staples, *arguments, [boundary.staples(nu) for nu in axes[1:]], boundary.links(axes[0]))


def _repeat_projecting(
    task: str, U: GaugeField, steps: int, axes: Sequence[int], step: Callable[[bool, Links, Links], None]
) -> GaugeField:
    """A link whose projection fails spoils the result visibly. That is rare, and all is then done again with care."""
    for careful in (False, True):
        smeared = _repeat(task, U, steps, axes, partial(step, careful))
        if np.isfinite(smeared.norm2()).all():
            return smeared
        del smeared
    raise ConvergenceError(f"{task} met singular links, which have no projection to SU(3)")


def ape_smear(U: GaugeField, factor: float, steps: int = 1, directions: Directions = "xyzt") -> GaugeField:
    """U -> Proj(factor U + staples), `steps` times. Proj maximises Re Tr over SU(3)."""
    factor, axes = real_number("factor", factor), parse_directions(directions)
    check_gauge(U, 168, "APE smearing")
    own_weight, boundary = factor / (factor + 2 * (len(axes) - 1)), U.boundary

    def step(careful: bool, out: Links, V: Links) -> None:
        for mu in axes:
            pairs = [(V[mu], V[nu]) for nu in axes if nu != mu]
            _fatten(first(mu, axes), boundary, out[mu], V[mu], pairs, own_weight, careful)

    return _repeat_projecting("APE smearing", U, steps, axes, step)


def hyp_smear(
    U: GaugeField, alpha: Sequence[float] = (0.75, 0.6, 0.3), steps: int = 1, directions: Directions = "xyzt"
) -> GaugeField:
    """Hypercubic smearing. `alpha` runs from the outer level to the inner; three directions use its last two."""
    axes = parse_directions(directions)
    if not hasattr(alpha, "__len__") or not len(axes) - 1 <= len(alpha) <= 3:
        raise InputError(f"alpha must hold {len(axes) - 1} weights for {len(axes)} directions, not {alpha!r}")
    weights = [real_number("alpha", weight, most=1) for weight in alpha][::-1]
    check_gauge(U, 168 + 12 * perm(len(axes), 3), "HYP smearing")  # the decorated links
    boundary = U.boundary

    def step(careful: bool, out: Links, V: Links) -> None:
        # A decorated link is known by its direction, and by the directions in which it has staples.
        inner: dict[tuple[int, frozenset[int]], Field] = {(mu, frozenset()): V[mu] for mu in axes}
        for level, weight in zip(range(1, len(axes)), weights):
            links = [(mu, sides) for mu in axes for sides in combinations(first(mu, axes)[1:], level)]
            outer = {}
            for mu, sides in links:
                used = frozenset(sides)
                fat = outer[mu, used] = out[mu] if level == len(axes) - 1 else V[mu].like()
                pairs = [(inner[mu, used - {nu}], inner[nu, used - {nu}]) for nu in sides]
                _fatten((mu, *sides), boundary, fat, V[mu], pairs, 1 - weight, careful)
            inner = outer

    return _repeat_projecting("HYP smearing", U, steps, axes, step)
