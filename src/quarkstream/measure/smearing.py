"""Gaussian and momentum smearing of quark fields."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.devices import Kernel
from quarkstream.dirac.laplace import (
    NO_PHASES,
    check_laplacian,
    spatial_neighbours,
    spatial_phases,
    spins_as_columns,
)
from quarkstream.errors import InputError
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField
from quarkstream.lattice.boundary import Phases
from quarkstream.lattice.field import SomeField
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.measure.checks import check_momenta
from quarkstream.measure.projection import AT_REST
from quarkstream.measure.slices import TimeSlices, occupied_times

MAX_STEPS = 100_000
_FEW_STEPS = 10  # fewer are a poor Gaussian, however narrow
_GROUPS = 12  # of time slices, when memory is short; the three fields of a group are then a quarter of the result


@Kernel
def _weigh_links(x: Site, out: Any, U: Any, weights: Any, phases: Phases) -> None:
    out[x] = [U[x][i] * (weight * phases.at(x, i)) for i, weight in enumerate(weights)]


@Kernel
def _smearing_step(x: Site, out: Any, links: Any, psi: Any, centre: Any) -> None:
    out[x] = psi[x] * centre + spatial_neighbours(x, links, psi)


def smearing_steps(width: float, steps: int | None = None, allow_unstable: bool = False) -> int:
    """The number of steps that `gaussian_smear` takes, if it accepts these arguments.

    The Laplacian's eigenvalues reach -12, so a step multiplies the shortest wave by 1 - 3 width²/steps. The default
    keeps that from changing sign. With under half as many steps, the wave grows.
    """
    width = real_number("width", width, most=1000)
    smooth, least = (ceil(round(factor * width**2, 9)) for factor in (3, 1.5))
    smooth = max(smooth, _FEW_STEPS)
    if steps is None:
        if smooth > MAX_STEPS:
            raise InputError(f"width {width:g} needs {smooth} steps, but at most {MAX_STEPS} are taken")
        return smooth
    steps = whole_number("steps", steps, most=MAX_STEPS)
    if 0 < steps < least and not allow_unstable:
        raise InputError(
            f"smearing to width {width:g} in {steps} steps amplifies short waves: "
            f"leave steps out to take {smooth}, or give at least {least}"
        )
    return steps


def gaussian_smear(
    psi: SomeField,
    U: GaugeField,
    width: float,
    steps: int | None = None,
    *,
    momentum: Sequence[float] = AT_REST,
    boundary: Sequence[complex] = NO_PHASES,
    allow_unstable: bool = False,
) -> SomeField:
    """[1 + width²/(4 steps) Laplacian]^steps psi, for a source or for the sink of a propagator. Not normalised.

    `steps` is 3 width² by default, and at least 10. Under 1.5 width² is refused, unless `allow_unstable` is set to
    repeat another code's run. `momentum`, in units of 2 pi/L and not necessarily whole, centres the smearing on the
    wave exp(i k·x). `boundary` holds the quarks' phases, as for the Dirac operator.
    """
    check_laplacian(psi, U)
    width, steps = real_number("width", width, most=1000), smearing_steps(width, steps, allow_unstable)
    spatial_phases(U.lattice, boundary)
    angles = 2 * np.pi * check_momenta("momentum", momentum, many=False) / psi.lattice.dims[:3]
    if not width or not steps:
        return psi.copy()
    hopping = width * width / (4 * steps)
    weights = list(hopping * np.exp(-1j * angles))
    groups, result = _groups_that_fit(psi, occupied_times(psi)), None
    for number, slices in enumerate(groups):

        def report(share: float, number: int = number) -> None:
            progress.report("smearing", (number + share) / len(groups))

        links = Field.empty(slices.lattice, Element((3, 3, 3)), psi.precision)
        _weigh_links(links, slices.take(U), weights, spatial_phases(slices.lattice, boundary))
        result = slices.embed(_smear(slices.take(psi), links, 1 - 6 * hopping, steps, report), into=result)
    assert result is not None
    result.from_open_field = psi.from_open_field
    if allow_unstable and not np.isfinite(result.norm2()).all():
        raise InputError(f"smearing to width {width:g} in {steps} steps overflowed: take more steps")
    return result


def _groups_that_fit(psi: Field, times: list[int]) -> list[TimeSlices]:
    """Smearing all slices at once takes two more fields. A few at a time takes little more than the result.

    Each rank chooses for itself, as whole time slices need no halos.
    """
    lattice = psi.lattice
    together, mine = TimeSlices(lattice, times), [t for t in times if t in range(lattice.dims[3])[lattice.box[0]]]
    can_group = together.lattice is lattice and lattice.local_dims[:3] == lattice.dims[:3] and len(mine) >= 8
    if not can_group or lattice.device.room_for(2.5 * psi.nbytes) > 2.5 * psi.nbytes:
        return [together]
    size = 2 * ceil(len(mine) / (2 * _GROUPS))
    return [TimeSlices(lattice, mine[first : first + size]) for first in range(0, len(mine), size)]


def _smear(source: SomeField, links: Field, centre: float, steps: int, report: Callable[[float], None]) -> SomeField:
    def step(out: Field, psi: Field) -> None:
        launch_both_parities(*_smearing_step.trace(spins_as_columns(out), links, spins_as_columns(psi), centre))

    step(after_odd := source.like(), source)
    if steps == 1:
        return after_odd
    after_even = source.like()
    with source.device.record() as two_steps:
        step(after_even, after_odd)
        step(after_odd, after_even)
    for done in range(3, steps + 1, 2):
        two_steps()
        if done % 32 == 31:
            source.device.synchronize()  # a long queue would not hear Ctrl-C
        report(done / steps)
    if steps % 2 == 0:
        step(after_even, after_odd)
    report(1)
    return after_odd if steps % 2 else after_even
