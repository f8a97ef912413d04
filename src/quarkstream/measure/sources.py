"""Point, wall, momentum and noise sources.

Each takes a lattice, or a gauge field. Given an open field, it keeps off the edges, where quarks vanish. With
`staggered`, a source has no spin: it is a Field of colour vectors, with a column for each colour.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from quarkstream.arguments import require_type, whole_number
from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import where
from quarkstream.kernel.ir import F64, NO_SITE
from quarkstream.kernel.storage import COLOUR_VECTOR, COMPLEX
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField, Lattice, Propagator, Spinor
from quarkstream.lattice.random import Key, RandomNumbers, random_key
from quarkstream.measure.checks import check_momenta, check_site
from quarkstream.measure.projection import plane_wave

# A random sign times one of two values.
_NOISE = {"z2": (1, 1), "z4": (1, 1j), "z2xz2": ((1 + 1j) / 2**0.5, (1 - 1j) / 2**0.5)}


def _boundary(where: Lattice | GaugeField) -> Boundary:
    if isinstance(where, GaugeField):
        return where.boundary
    require_type(where, Lattice, "a source")
    return Boundary(where)


class Profile:
    """A complex function of space, on one time slice or wherever quarks live. `Profile.at(x, arguments)` reads it."""

    def __init__(self, boundary: Boundary, time: int | None, values: np.ndarray) -> None:
        lattice, times = boundary.lattice, boundary.quark_times
        if time is not None:
            time = whole_number("time", time, most=boundary.slices - 1)
            boundary.check_quark_time("the source", time)
            times = range(time, time + 1)
        first, stop = np.clip(np.subtract([times.start, times.stop], lattice.origin[3]), 0, lattice.local_dims[3])
        table = lattice.device.asarray(np.ascontiguousarray(values, complex))
        self.arguments = (
            Buffer.wrap(Sites(lattice.device, values.size), COMPLEX, table),
            lattice.natural_index,
            *(np.uint32(slices * values.size) for slices in (1, first, stop)),
        )

    @staticmethod
    def at(x: Site, arguments: Any) -> Any:
        table, natural_index, slice_volume, first, stop = arguments
        site = natural_index[x]
        return table[where((site >= first) & (site < stop), site % slice_volume, NO_SITE)]


@Kernel
def _diagonal(x: Site, out: Any, profile: Any, first_entry: Any) -> None:
    value, entry = Profile.at(x, profile), x.column + first_entry
    shape = out.element.shape
    out[x] = np.array([where(entry == index, value, 0) for index in range(prod(shape))]).reshape(shape)


def _diagonal_source(
    boundary: Boundary, time: int | None, values: np.ndarray, spin: int | None, colour: int | None, staggered: bool
) -> Field:
    if staggered and spin is not None:
        raise InputError("a staggered source has no spin")
    if not staggered and (spin is None) != (colour is None):
        raise InputError("give both spin and colour for one Spinor, or neither for a Propagator")
    entry = 3 * whole_number("spin", 0 if spin is None else spin, most=3)
    entry += whole_number("colour", 0 if colour is None else colour, most=2)
    profile = Profile(boundary, time, values)
    if staggered:
        source = Field.empty(boundary.lattice, COLOUR_VECTOR, columns=3 if colour is None else 1)
    else:
        source = (Propagator if spin is None else Spinor).empty(boundary.lattice)
    _diagonal(source, profile.arguments, np.uint32(entry))
    return source


def point_source(
    lattice: Lattice | GaugeField,
    position: Sequence[int] | None = None,
    *,
    spin: int | None = None,
    colour: int | None = None,
    staggered: bool = False,
) -> Field:
    """The unit matrix at the site (x, y, z, t), as a Propagator. With `spin` and `colour`, that column as a Spinor.

    By default the site is the origin, or (0, 0, 0, T/2) on an open field.
    """
    boundary = _boundary(lattice)
    lattice = boundary.lattice
    position = check_site("position", (0, 0, 0, boundary.source_time) if position is None else position, lattice)
    x, y, z = (np.arange(lattice.local_dims[mu]) + lattice.origin[mu] == position[mu] for mu in range(3))
    return _diagonal_source(boundary, position[3], z[:, None, None] & y[:, None] & x, spin, colour, staggered)


def wall_source(
    lattice: Lattice | GaugeField,
    time: int,
    *,
    profile: Any = None,
    spin: int | None = None,
    colour: int | None = None,
    staggered: bool = False,
) -> Field:
    """The unit matrix on every site of a time slice, times `profile[z, y, x]` if that is given."""
    boundary = _boundary(lattice)
    lattice = boundary.lattice
    values = np.ones(lattice.shape[1:]) if profile is None else np.asarray(profile)
    if values.shape != lattice.shape[1:] or values.dtype.kind not in "biufc" or not np.isfinite(values).all():
        raise InputError(f"profile must be an array [z, y, x] of finite numbers with shape {lattice.shape[1:]}")
    return _diagonal_source(boundary, time, values[lattice.box[1:]], spin, colour, staggered)


def momentum_source(
    lattice: Lattice | GaugeField,
    time: int | None,
    momentum: Sequence[float],
    *,
    spin: int | None = None,
    colour: int | None = None,
    staggered: bool = False,
) -> Field:
    """A wall times exp(i p·x), with p in units of 2 pi/L. If `time` is None, it fills every time slice."""
    boundary = _boundary(lattice)
    lattice = boundary.lattice
    wave = plane_wave(lattice, check_momenta("momentum", momentum, many=False))
    return _diagonal_source(boundary, time, wave, spin, colour, staggered)


@Kernel
def _noise(x: Site, out: Any, support: Any, site: Any, key: Key, values: Any, spins: int, colours: int) -> None:
    """The columns run over `spins` times `colours` parts; 1 means that the index is not diluted."""
    bits, weight = RandomNumbers(x, key, site[x]).bits(), Profile.at(x, support).real

    def entry(spin: int, colour: int) -> Any:
        # All spins of a diluted source share their noise, which the one-end trick needs.
        mine = bits >> 2 * (colour if spins > 1 else 3 * spin + colour)
        value = where(mine & 1 == 0, *values) * where(mine & 2 == 0, weight, -weight)
        return where(x.column == spin % spins * colours + colour % colours, value, 0)

    entries = [[entry(spin, colour) for colour in range(3)] for spin in range(4)]
    out[x] = entries[0] if out.element == COLOUR_VECTOR else entries


@Kernel
def _keep_parity(x: Site, field: Any, coordinates: Any, parity: Any) -> None:
    field[x] = where(sum(coordinates[x]) & 1 == parity, field[x], 0)


def noise_source(
    lattice: Lattice | GaugeField,
    time: int | None = None,
    *,
    seed: int,
    kind: str = "z4",
    dilution: str | Sequence[str] = ("spin", "colour"),
    parity: int | None = None,
    hit: int = 0,
    staggered: bool = False,
) -> Field:
    """Noise of modulus 1: "z2" is ±1, "z4" is ±1 or ±i, and "z2xz2" is (±1 ± i)/√2.

    Dilution in "spin" and "colour" gives a Propagator; in one or none, a Spinor of 4, 3 or 1 columns. `time` and
    `parity` keep one part of the noise that `seed` and `hit` define, and so dilute it in time and space.
    """
    boundary = _boundary(lattice)
    lattice = boundary.lattice
    if str(kind).lower() not in _NOISE:
        raise InputError(f"kind must be one of {', '.join(_NOISE)}, not {kind!r}")
    diluted = {dilution} if isinstance(dilution, str) else set(dilution or ())
    if not diluted <= {"spin", "colour"}:
        raise InputError(
            f"dilution takes 'spin' and 'colour', not {dilution!r}; time= and parity= dilute in space-time"
        )
    parity = None if parity is None else whole_number("parity", parity, most=1)
    key = random_key(seed, whole_number("hit", hit, most=2**32 - 1))
    support = Profile(boundary, time, np.ones(lattice.local_shape[1:]))
    parts = (4 if "spin" in diluted and not staggered else 1, 3 if "colour" in diluted else 1)
    if staggered:
        source = Field.empty(lattice, COLOUR_VECTOR, columns=parts[1])
    else:
        source = (Propagator if len(diluted) == 2 else Spinor).empty(lattice, columns=prod(parts))
    values = [complex(value) for value in _NOISE[kind.lower()]]
    _noise(source, support.arguments, lattice.global_index, key, values, *parts, precision=F64)
    if parity is not None:
        _keep_parity(source, lattice.coordinates, np.uint32(parity))
    return source
