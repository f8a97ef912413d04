"""Gaussian and momentum smearing of quark fields."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.devices import Kernel
from quarkstream.devices.work import least_bytes
from quarkstream.dirac.laplace import check_laplacian, spatial_neighbours, spins_as_columns
from quarkstream.dirac.wilson import QuarkField
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.measure.checks import check_momenta
from quarkstream.measure.projection import AT_REST, reading_once
from quarkstream.measure.slices import TimeSlices, occupied_times

MAX_STEPS = 100_000
_GROUPS = 12  # of time slices, when memory is short; the three fields of a group are then a quarter of the result


@Kernel
def _weigh_links(x: Site, out: Any, U: Any, weights: Any) -> None:
    out[x] = [U[x][i] * weight for i, weight in enumerate(weights)]


@Kernel
def _smearing_step(x: Site, out: Any, links: Any, psi: Any, centre: Any) -> None:
    out[x] = psi[x] * centre + spatial_neighbours(x, links, psi)


def gaussian_smear(
    psi: QuarkField, U: GaugeField, width: float, steps: int, *, momentum: Sequence[float] = AT_REST
) -> QuarkField:
    """[1 + width²/(4 steps) Laplacian]^steps psi, for a source or for the sink of a propagator. Not normalised.

    `momentum`, in units of 2 pi/L and not necessarily whole, centres the smearing on the wave exp(i k·x).
    """
    check_laplacian(psi, U)
    width, steps = real_number("width", width, most=1000), whole_number("steps", steps, most=MAX_STEPS)
    angles = 2 * np.pi * check_momenta("momentum", momentum, many=False) / psi.lattice.dims[:3]
    if not width or not steps:
        return psi.copy()
    hopping = width * width / (4 * steps)
    with reading_once(psi):
        times = occupied_times(psi)
    groups, result = _groups_that_fit(psi, times), None
    for number, slices in enumerate(groups):

        def report(share: float, number: int = number) -> None:
            progress.report("smearing", (number + share) / len(groups))

        result = slices.embed(_smear(psi, U, slices, hopping, angles, steps, report), into=result)
    assert result is not None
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


def _smear(
    psi: QuarkField,
    U: GaugeField,
    slices: TimeSlices,
    hopping: float,
    angles: np.ndarray,
    steps: int,
    report: Callable[[float], None],
) -> QuarkField:
    """The smeared field on `slices`."""
    site_bytes = (2 * psi.columns * psi.element.components + 54) * psi.precision.bytes
    step_bytes = site_bytes * psi.lattice.local_volume * len(slices.times) / psi.lattice.dims[3]
    links = Field.empty(slices.lattice, Element((3, 3, 3)), psi.precision)
    _weigh_links(links, slices.take(U), list(hopping * np.exp(-1j * angles)))

    def step(out: Field, source: Field) -> None:
        traced = _smearing_step.trace(spins_as_columns(out), links, spins_as_columns(source), 1 - 6 * hopping)
        with least_bytes(step_bytes, useful=step_bytes / site_bytes / slices.lattice.local_volume):
            launch_both_parities(*traced)

    source = slices.take(psi)
    step(after_odd := source.like(), source)
    if steps == 1:
        return after_odd
    after_even = source.like()
    with psi.device.record() as two_steps:
        step(after_even, after_odd)
        step(after_odd, after_even)
    for done in range(3, steps + 1, 2):
        two_steps()
        if done % 32 == 31:
            psi.device.synchronize()  # a long queue would not hear Ctrl-C
        report(done / steps)
    if steps % 2 == 0:
        step(after_even, after_odd)
    report(1)
    return after_odd if steps % 2 else after_even
