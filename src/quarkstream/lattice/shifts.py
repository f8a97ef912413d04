"""Operations on fields that know where a site is: shifts, plain and covariant, and momentum phases."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.arguments import check_phases, real_number, require_type, whole_number
from quarkstream.devices import Kernel
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import dagger
from quarkstream.kernel.storage import COLOUR_MATRIX, COLOUR_VECTOR, COMPLEX, SPINOR
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice.boundary import Phases, SliceWeights
from quarkstream.lattice.field import Field
from quarkstream.lattice.geometry import Lattice
from quarkstream.lattice.products import arithmetic, describe
from quarkstream.lattice.qcd_fields import GaugeField

_FARTHEST = 2**20


def _step(mu: int | str, distance: int) -> tuple[int, int]:
    if isinstance(mu, str) and mu not in tuple("xyzt"):
        raise InputError(f'a direction is 0 to 3, or "x", "y", "z" or "t", not {mu!r:.40}')
    axis = "xyzt".index(mu) if isinstance(mu, str) else whole_number("the direction", mu, most=3)
    return axis, whole_number("distance", distance, -_FARTHEST, _FARTHEST)


def _room_for_shifted(field: Field, distance: int) -> Field:
    parity = field.sites.parity
    sites = field.sites if parity is None else field.lattice.parity[(parity + distance) % 2]
    out = field.empty(sites, field.element, field.precision, field.columns)
    out.from_open_field = field.from_open_field
    return out


@Kernel
def _shift(x: Site, out: TracedArray, field: TracedArray, mu: int, distance: int) -> None:
    out[x] = field[x.step(mu, distance)]


def shift(field: Field, mu: int | str, distance: int = 1) -> Field:
    """At x, the field at x + distance mu. It only moves numbers, around the lattice, with no link and no phase."""
    require_type(field, Field, "shift")
    mu, distance = _step(mu, distance)
    extent, out = field.lattice.dims[mu], _room_for_shifted(field, distance)
    _shift(out, field, mu, (distance + extent // 2) % extent - extent // 2)
    return out


@Kernel
def _transport(
    x: Site,
    out: TracedArray,
    U: TracedArray,
    field: TracedArray,
    mu: int,
    sign: int,
    phases: Phases,
    mask: SliceWeights,
) -> None:
    there = x.step(mu, sign)
    link = U[x][mu] if sign > 0 else dagger(U[there][mu])
    moved = field[there] @ link.T if field.element == SPINOR else link @ field[there]
    out[x] = moved * (phases.at(x, mu, sign) * mask.at(x))


def covariant_shift(
    field: Field, U: GaugeField, mu: int | str, distance: int = 1, *, boundary: Sequence[complex] | None = None
) -> Field:
    """At x, the straight line of links from x to x + distance mu, times the field there.

    Quarks get the Dirac operator's `boundary` phases, by default (1, 1, 1, -1), and vanish on the edges of an open
    field. Colour matrices get no phase by default. Nothing crosses an open boundary.
    """
    require_type(field, Field, "covariant_shift")
    require_type(U, GaugeField, "covariant_shift")
    if field.element not in (SPINOR, COLOUR_VECTOR, COLOUR_MATRIX):
        raise InputError(f"covariant_shift needs complex quarks or colour matrices, not {describe(field)}")
    mu, distance = _step(mu, distance)
    edges, is_quark, sign = U.boundary, field.element != COLOUR_MATRIX, 1 if distance > 0 else -1
    if boundary is None:
        boundary = (1, 1, 1, -1 if is_quark else 1)
    phases = edges.phases(check_phases(boundary))
    mask = edges.hops(mu, sign) if is_quark else SliceWeights()
    for _ in range(abs(distance)):
        field, before = _room_for_shifted(field, sign), field
        _transport(field, U, before, mu, sign, phases, mask, precision=arithmetic(before))
        field.from_open_field = edges.is_open
    return field if distance else field.copy()


@Kernel
def _plane_wave(x: Site, out: TracedArray, coordinates: TracedArray, steps: Any, origin: Any) -> None:
    out[x] = np.exp(1j * np.dot(steps, coordinates[x] - np.array(origin)))


def momentum_phase(lattice: Lattice, momentum: Sequence[float], origin: Sequence[float] = (0, 0, 0, 0)) -> Field:
    """The field exp(i p·(x - origin)). `momentum` is (px, py, pz) or (px, py, pz, pt), in units of 2 pi/L."""
    require_type(lattice, Lattice, "momentum_phase")
    if np.shape(np.asarray(momentum, object)) not in ((3,), (4,)) or np.shape(np.asarray(origin, object)) != (4,):
        raise InputError(f"a momentum has three or four numbers and an origin four, not {momentum!r} and {origin!r}")
    steps = [2 * np.pi * real_number("a momentum", p, -1e6) / n for p, n in zip((*momentum, 0), lattice.dims)]
    out = Field.empty(lattice, COMPLEX)
    _plane_wave(out, lattice.coordinates, steps, [real_number("the origin", place, -1e6) for place in origin])
    return out
