"""Polyakov and Wilson loops. Lines grow one link at a time, so kernels read only nearest neighbours."""

from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import whole_number
from quarkstream.devices import Kernel, Scalars
from quarkstream.devices.work import least_bytes
from quarkstream.errors import InputError
from quarkstream.gauge.directions import launch_along, parse_directions
from quarkstream.gauge.links import check_gauge, split
from quarkstream.gauge.su3 import complete
from quarkstream.kernel.algebra import dagger, inner
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COLOUR_MATRIX, COMPLEX
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField


@Kernel
def _wind(x: Site, line: Any, U: Any, mu: int, is_first: bool, total: Any) -> None:
    line[x] = longer = U[x][mu] if is_first else U[x][mu] @ line[x.step(mu)]
    if total is not None:
        total.accumulate(np.trace(longer))


def polyakov_loop(U: GaugeField, direction: str | int = "t") -> complex:
    """The mean Tr / 3 of the line that winds once round the lattice."""
    (mu,) = parse_directions([direction], 1)
    check_gauge(U, 36, "the Polyakov loop")
    lattice, extent = U.lattice, U.lattice.dims[mu]
    line, total = Field.empty(lattice, COLOUR_MATRIX, F64), Scalars(U.device, element=COMPLEX)
    with least_bytes(U.nbytes / 4, useful=2 / extent):  # lines from one slice would do, but not on a split lattice
        for length in range(1, extent + 1):  # the trace is cyclic, so lines that start on one parity suffice
            _wind(line, U, mu, length == 1, total if length == extent else None, over=lattice.parity[length % 2])
    return complex(total.get()[0]) / (1.5 * lattice.volume)


@Kernel
def _widen(x: Site, bottom: Any, right: Any, U: Any, last_bottom: Any, last_right: Any) -> None:
    bottom[x] = U[x] if last_bottom is None else U[x] @ complete(last_bottom[x.step(0)])
    right[x] = last_right[x.step(0)]


@Kernel
def _heighten(x: Site, arch: Any, left: Any, last_arch: Any, right: Any, bottom: Any, total: Any) -> None:
    arch[x] = rows = left[x] @ complete(last_arch[x.step(3)]) @ dagger(complete(right[x]))
    total.accumulate(inner(complete(bottom[x]), complete(rows)).real)


def wilson_loops(U: GaugeField, max_distance: int, max_time: int) -> np.ndarray:
    """W[r, t], the mean Re Tr / 3 of r by t rectangles in the three temporal planes. W[0, t] and W[r, 0] are 1."""
    max_distance, max_time = whole_number("max_distance", max_distance, 1), whole_number("max_time", max_time, 1)
    check_gauge(U, 240, "Wilson loops")
    lattice = U.lattice
    if max_distance > min(lattice.dims[:3]) or max_time > lattice.dims[3]:
        raise InputError(f"loops of {max_distance} by {max_time} do not fit on a lattice of {lattice}")
    links = split(U, F64)
    bottoms, rights, arches = ([links[0].like(), links[0].like()] for _ in range(3))
    totals = [Scalars(U.device) for _ in range(max_time)]
    loops = np.zeros((max_distance, max_time))
    for mu in range(3):
        bottom, right = None, links[3]
        for r in range(max_distance):
            launch_along([mu], _widen, bottoms[r % 2], rights[r % 2], links[mu], bottom, right)
            bottom, right = bottoms[r % 2], rights[r % 2]
            for t, total in enumerate(totals):
                _heighten(arches[t % 2], links[3], arches[1 - t % 2] if t else bottom, right, bottom, total)
            loops[r] += [total.get()[0] for total in totals]
            progress.report("Wilson loops", (mu * max_distance + r + 1) / (3 * max_distance))
    return np.pad(loops / (9 * lattice.volume), (1, 0), constant_values=1)
