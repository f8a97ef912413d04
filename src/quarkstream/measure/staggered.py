"""Mesons of any spin and taste, and the nucleon, from staggered quarks."""

from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.dirac.action import ANTIPERIODIC
from quarkstream.dirac.staggered.hop import PHASE_ORDER
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import GAMMA, inner, third_row, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COLOUR_VECTOR, COMPLEX
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField, Lattice, covariant_shift
from quarkstream.measure.checks import check_site
from quarkstream.measure.gammas import NUMBERED, Gamma, gamma_matrix
from quarkstream.measure.projection import AT_REST, ORIGIN, Momenta, SliceSums
from quarkstream.measure.sources import wall_source


def _bits(gamma: Gamma) -> np.ndarray:
    """Which of gx, gy, gz and gt a product has."""
    numbers = np.flatnonzero(abs(np.einsum("nab,ab->n", NUMBERED.conj(), gamma_matrix(gamma))) > 1e-9)
    if len(numbers) != 1:
        raise InputError(f"a spin or taste is one product of gamma matrices, not {gamma!r:.60}")
    return np.asarray(numbers[0] >> np.arange(4) & 1)


def _product(bits: np.ndarray) -> np.ndarray:
    return reduce(np.matmul, (GAMMA[mu] for mu in PHASE_ORDER if bits[mu] % 2), np.eye(4, dtype=complex))


class SpinTaste(NamedTuple):
    """A meson's operator times (-1)^(x+y+z+t): symmetric shifts along `shifts`, then -1 to the coordinates `signs`."""

    shifts: tuple[int, ...]
    signs: tuple[int, ...]

    @classmethod
    def of(cls, spin: Gamma, taste: Gamma | None) -> "SpinTaste":
        spins = _bits(spin)
        tastes = spins if taste is None else _bits(taste)

        def phase(site: np.ndarray) -> complex:
            there = _product(site + (spins ^ tastes))
            return complex(np.vdot(_product(site) @ _product(tastes), _product(spins) @ there))

        keeps = [(phase(step) / phase(0 * step)).real > 0 for step in np.eye(4, dtype=int)]
        return cls(tuple(np.flatnonzero(spins ^ tastes).tolist()), tuple(np.flatnonzero(keeps).tolist()))

    def sign(self, lattice: Lattice, origin: Sequence[int]) -> "_Sign":
        offset = sum(check_site("origin", origin, lattice)[mu] for mu in self.signs)
        return _Sign(lattice.coordinates, [np.uint32(mu in self.signs) for mu in range(4)], np.uint32(offset))

    def shifted(self, field: Field, U: GaugeField | None, boundary: Sequence[complex]) -> Field:
        if not self.shifts:
            return field
        if U is None:
            raise InputError("a meson whose spin and taste differ has links: give the gauge field as U")

        def symmetric(part: Field, mu: int) -> Field:
            ahead, behind = (covariant_shift(part, U, mu, step, boundary=boundary) for step in (1, -1))
            return (ahead + behind) * 0.5

        orders = list(permutations(self.shifts))
        return reduce(Field.__add__, (reduce(symmetric, order, field) for order in orders)) / len(orders)


class _Sign(NamedTuple):
    """Its numbers are given at run time, so that all mesons share a kernel."""

    coordinates: Any
    weights: Any
    offset: Any

    def at(self, x: Site) -> Any:
        total = sum(place * weight for place, weight in zip(self.coordinates[x], self.weights)) + self.offset
        return where(total & 1 == 0, 1.0, -1.0)


def _check(*fields: Field, columns: int | None = None) -> None:
    for field in fields:
        if not isinstance(field, Field) or field.element != COLOUR_VECTOR or columns not in (None, field.columns):
            found = repr(field) if isinstance(field, Field) else type(field).__name__
            raise InputError(f"this needs staggered quarks{f' of {columns} columns' * bool(columns)}, not {found}")
        if field.sites is not fields[0].lattice.sites or field.columns != fields[0].columns:
            raise InputError(f"{fields[0]!r} and {field!r} must have the same columns, on all sites of one lattice")


def corner_wall_source(lattice: Lattice, position: Sequence[int] = ORIGIN) -> Field:
    """The unit matrix on those sites of a time slice that are an even number of steps from `position` in x, y and z."""
    lattice = lattice.lattice if isinstance(lattice, GaugeField) else lattice
    if not isinstance(lattice, Lattice):
        raise InputError(f"a source needs a Lattice, not {type(lattice).__name__}")
    x, y, z, t = check_site("position", position, lattice)
    profile = np.zeros(lattice.shape[1:])
    profile[z % 2 :: 2, y % 2 :: 2, x % 2 :: 2] = 1
    return wall_source(lattice, t, profile=profile, staggered=True)


@Kernel
def _signed(x: Site, out: Any, field: Any, sign: _Sign) -> None:
    out[x] = field[x] * sign.at(x)


def spin_taste_source(
    source: Field,
    spin: Gamma,
    taste: Gamma | None = None,
    U: GaugeField | None = None,
    *,
    origin: Sequence[int] = ORIGIN,
    boundary: Sequence[complex] = ANTIPERIODIC,
) -> Field:
    """The source of a meson's second quark. If spin and taste agree, a point or corner wall at `origin` is its own."""
    _check(source)
    operator, signed = SpinTaste.of(spin, taste), source.like()
    _signed(signed, source, operator.sign(source.lattice, origin))
    return operator.shifted(signed, U, boundary)


@Kernel
def _meson(x: Site, out: Any, index: Any, first: Any, second: Any, sign: _Sign) -> None:
    out[index[x]] = inner(first[x], second[x]) * sign.at(x)


def staggered_meson(
    first: Field,
    second: Field,
    spin: Gamma = "g5",
    taste: Gamma | None = None,
    U: GaugeField | None = None,
    *,
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
    boundary: Sequence[complex] = ANTIPERIODIC,
) -> np.ndarray:
    """Tr first† (spin ⊗ taste) second, summed over each time slice with exp(i p·x). Complex, with time last.

    `second` solves for the `spin_taste_source` of the source of `first`. `taste` defaults to `spin`, which gives the
    local mesons; all others need the links U. Space and time count from `origin`.
    """
    _check(first, second)
    lattice, operator = first.lattice, SpinTaste.of(spin, taste)
    sums, sign = SliceSums(lattice, COMPLEX, first.columns, momenta, origin), operator.sign(lattice, origin)
    _meson(sums.values, lattice.natural_index, first, operator.shifted(second, U, boundary), sign, precision=F64)
    return np.asarray(sums.project(Boundary(lattice)).sum(axis=0))


@Kernel
def _determinant(x: Site, out: Any, index: Any, quarks: Any, coordinates: Any, origin: Any) -> None:
    orders = list(dict.fromkeys(permutations(quarks)))
    total = sum(np.conj(third_row(a[x, 0], b[x, 1])) @ c[x, 2] for a, b, c in orders)
    is_odd = reduce(lambda a, b: a | b, (place + start for place, start in zip(coordinates[x], origin))) & 1
    out[index[x]] = total * where(is_odd == 0, 1 / len(orders), 0)


def staggered_nucleon(
    up: Field,
    down: Field | None = None,
    *,
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
    time_boundary: complex = -1,
) -> np.ndarray:
    """The determinant of a propagator in colour, summed over the corners that `corner_wall_source(origin)` has.

    With `down`, one of the three quarks is that. Time counts from `origin`, and slices that are reached across the
    boundary get `time_boundary` once for each quark.
    """
    quarks = (up, up, up if down is None else down)
    _check(*quarks, columns=3)
    lattice = up.lattice
    sums = SliceSums(lattice, COMPLEX, 1, momenta, origin)
    corner = list(map(np.uint32, sums.origin[:3]))
    _determinant(sums.values, lattice.natural_index, quarks, lattice.coordinates, corner, precision=F64, columns=1)
    result: np.ndarray = sums.project(Boundary(lattice))[0]
    result[..., lattice.dims[3] - sums.start :] *= time_boundary**3
    return result
