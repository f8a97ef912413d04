"""Polyakov and Wilson loops. Lines grow one link at a time, so kernels read only nearest neighbours."""

from math import prod
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import require_type, whole_number
from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.gauge.directions import launch_along, parse_directions
from quarkstream.gauge.links import check_gauge, split
from quarkstream.gauge.su3 import complete
from quarkstream.kernel.algebra import dagger, inner, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COLOUR_MATRIX, COMPLEX, REAL
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField, Lattice
from quarkstream.lattice.boundary import TIME, Boundary, open_margin
from quarkstream.lattice.ranks import divided


def _two_slices(lattice: Lattice, mu: int) -> tuple[Lattice, Buffer]:
    """A lattice with two slices across mu on each rank, and for its sites, where each half of the box starts."""
    if (key := ("two slices", mu)) not in lattice.derived:
        dims, local = list(lattice.dims), lattice.local_dims
        dims[mu] = 2 * lattice.split.grid[mu]
        with divided(lattice.split.grid, ranks=lattice.ranks):
            thin = Lattice(dims, lattice.device)
        coordinates = list(np.ogrid[tuple(map(slice, thin.local_shape))])
        coordinates[3 - mu] = coordinates[3 - mu] * (local[mu] // 2)
        starts = lattice.device.asarray(np.ravel_multi_index(tuple(coordinates), local[::-1]).astype(np.uint32))
        lattice.derived[key] = thin, Buffer.wrap(thin.sites, REAL, starts.ravel().take(thin.natural_index.data))
    return lattice.derived[key]


@Kernel
def _extend(x: Site, line: Any, U: Any, mu: int, is_first: bool, starts: Any, distance: Any, places: Any) -> None:
    link = U[places[starts[x] + distance]][mu]
    line[x] = link if is_first else line[x] @ link


@Kernel
def _wind(x: Site, line: Any, links: Any, mu: int, is_first: bool, total: Any) -> None:
    line[x] = longer = links[x] if is_first else links[x] @ line[x.step(mu)]
    if total is not None:
        total.accumulate(np.trace(longer))


def polyakov_loop(U: GaugeField, direction: str | int = "t") -> complex:
    """The mean Tr / 3 of the line that winds once round the lattice."""
    (mu,) = parse_directions([direction], 1)
    require_type(U, GaugeField, "the Polyakov loop")
    if mu == TIME and U.boundary.is_open:
        raise InputError("no line winds round time on a field with open boundaries: choose the direction x, y or z")
    lattice, total = U.lattice, Scalars(U.device, element=COMPLEX)
    # Each rank multiplies out its own links, into those of a thin lattice. Only the lines on that cross ranks.
    (thin, starts), stride = _two_slices(lattice, mu), prod(lattice.local_dims[:mu])
    halves, line = (Field.empty(thin, COLOUR_MATRIX, F64) for _ in range(2))
    places, extent = Buffer.wrap(lattice.sites, REAL, lattice.storage_index), thin.dims[mu]
    for step in range(lattice.local_dims[mu] // 2):
        _extend(halves, U, mu, step == 0, starts, np.uint32(step * stride), places)
    for length in range(1, extent + 1):  # the trace is cyclic, so lines that start on one parity suffice
        _wind(line, halves, mu, length == 1, total if length == extent else None, over=thin.parity[length % 2])
    return complex(total.get()[0]) / (1.5 * thin.volume)


@Kernel
def _widen(x: Site, bottom: Any, right: Any, U: Any, last_bottom: Any, last_right: Any) -> None:
    bottom[x] = U[x] if last_bottom is None else U[x] @ complete(last_bottom[x.step(0)])
    right[x] = last_right[x.step(0)]


@Kernel
def _heighten(x: Site, arch: Any, left: Any, last_arch: Any, right: Any, bottom: Any, starts: Any, total: Any) -> None:
    arch[x] = rows = left[x] @ complete(last_arch[x.step(3)]) @ dagger(complete(right[x]))
    loop = inner(complete(bottom[x]), complete(rows)).real
    if starts is not None:
        coordinates, first, stop = starts
        loop = where((coordinates[x][TIME] >= first) & (coordinates[x][TIME] < stop), loop, 0)
    total.accumulate(loop)


def _start_times(boundary: Boundary, duration: int, margin: int | None) -> range:
    """Of the loops that count. The default margin shrinks for loops that would not fit."""
    if not boundary.is_open:
        return range(boundary.slices)
    room, first = (boundary.extent - duration) // 2, open_margin(boundary.slices, margin)
    if margin is not None and first > room:
        raise InputError(f"loops of {duration} links in time do not fit between margins of {first} slices")
    return range(min(first, room), boundary.slices - duration - min(first, room))


def wilson_loops(U: GaugeField, max_distance: int, max_time: int, margin: int | None = None) -> np.ndarray:
    """W[r, t], the mean Re Tr / 3 of r by t rectangles in the three temporal planes. W[0, t] and W[r, 0] are 1.

    On an open field, they keep out of `margin` time slices at each end: by default a quarter of all, or as many as
    leave room for the loop.
    """
    max_distance, max_time = whole_number("max_distance", max_distance, 1), whole_number("max_time", max_time, 1)
    check_gauge(U, 240, "Wilson loops")
    lattice, boundary = U.lattice, U.boundary
    if max_distance > min(lattice.dims[:3]) or max_time > boundary.extent:
        raise InputError(f"loops of {max_distance} by {max_time} do not fit on the {boundary} lattice of {lattice}")
    times = [_start_times(boundary, t + 1, margin) for t in range(max_time)]
    starts = [(lattice.coordinates, *map(np.uint32, (t.start, t.stop))) if boundary.is_open else None for t in times]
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
                _heighten(arches[t % 2], links[3], arches[1 - t % 2] if t else bottom, right, bottom, starts[t], total)
            loops[r] += [total.get()[0] for total in totals]
            progress.report("Wilson loops", (mu * max_distance + r + 1) / (3 * max_distance))
    return np.pad(loops / [9 * prod(lattice.dims[:3]) * len(t) for t in times], (1, 0), constant_values=1)
