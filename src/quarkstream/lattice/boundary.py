"""The one owner of boundaries. Everything else asks `U.boundary`.

Space is periodic. Time, with slices 0 to N - 1, is periodic or open (Lüscher and Schaefer, arXiv:1105.4749). On an
open field:

- The time links that leave slice N - 1 do not exist, nor do loops through them. The field holds them as zero
  matrices, and that alone makes it open. Whatever makes a new field from an open one keeps them zero.
- Slices 0 and N - 1 are the edges. A loop that lies within one weighs cG/2, and all other loops weigh 1.
- Quarks, the field strength, E and the charge density vanish on the edges.
- The Dirac operator gains cF - 1 on its diagonal in slices 1 and N - 2, and the quarks' phase in time has no effect.

Weights and phases are arguments for kernels. Where they do not vary they hold no array and `at` gives a constant, so
a kernel on a periodic field compiles to the code that it would have without them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices import Buffer, Kernel, Scalars, Sites
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice.geometry import Lattice

TIME = 3


def open_margin(slices: int, margin: int | None, least: int = 0) -> int:
    """How many time slices an average on an open field leaves out at each end: by default a quarter of all."""
    return max(slices // 4, 1) if margin is None else whole_number("margin", margin, least, slices // 2 - 1)


class SliceWeights(NamedTuple):
    """A number for each time slice: `bulk`, but for the `exceptions` (time, value). By default it is 1 everywhere."""

    bulk: int = 1
    exceptions: tuple[tuple[Any, Any], ...] = ()
    coordinates: Any = None

    def at(self, x: Site) -> Any:
        """Inside a kernel: the number on the slice of x."""
        weight = self.bulk
        for time, value in self.exceptions:
            weight = where(self.coordinates[x][TIME] == time, value, weight)
        return weight

    def keep(self, x: Site, value: Any) -> Any:
        """Inside a kernel: `value`, but zero where the number is, even if `value` is not finite there."""
        return where(self.at(x) == 0, 0, value)

    def by_time(self, slices: int) -> np.ndarray:
        """On the host: the numbers of all `slices` of the lattice."""
        weights = np.full(slices, float(self.bulk))
        for time, value in self.exceptions:
            weights[time] = value
        return weights


class Phases(NamedTuple):
    """The quarks' phase on the links that leave the `last` slice of each direction. By default there is none."""

    values: tuple[Any, ...] = (None,) * 4
    last: tuple[Any, ...] = ()
    coordinates: Any = None

    def at(self, x: Site, mu: int, sign: int = 1) -> Any:
        """Inside a kernel: the factor on the link from x to x + sign mu."""
        phase = self.values[mu]
        if phase is None:
            return 1
        crosses = self.coordinates[x][mu] == (self.last[mu] if sign > 0 else 0)
        return where(crosses, phase if sign > 0 else phase.conjugate(), 1)


@dataclass(frozen=True)
class Boundary:
    """How time ends on a lattice. It describes a gauge field as it was when asked, and holds nothing of it."""

    lattice: Lattice
    name: str = "periodic"

    def __post_init__(self) -> None:
        if self.name not in ("periodic", "open"):
            raise InputError(f'boundary must be "periodic" or "open", not {self.name!r:.60}')
        if self.is_open and self.slices < 4:
            raise InputError(f"boundary 'open' needs at least 4 time slices, not {self.slices}")

    @classmethod
    def of_quarks(cls, lattice: Lattice, times: Collection[int], fields: Sequence[Any] = ()) -> Boundary:
        """From the `times` at which a propagator or correlator is not zero: open if they stop just at both edges.

        Quarks that were shifted in time stop sooner, so the `fields` that gave it remember their origin.
        """
        last = lattice.dims[TIME] - 1
        is_confined = (1 in times and last - 1 in times) or any(field.from_open_field for field in fields)
        return cls(lattice, "open" if is_confined and 0 not in times and last not in times else "periodic")

    def __str__(self) -> str:
        return self.name

    @property
    def is_open(self) -> bool:
        return self.name == "open"

    @property
    def slices(self) -> int:
        """N."""
        return self.lattice.dims[TIME]

    @property
    def extent(self) -> int:
        """The length of time in links: N, or N - 1 if it is open."""
        return self.slices - self.is_open

    @property
    def quark_times(self) -> range:
        """The slices on which quarks live."""
        return range(1, self.slices - 1) if self.is_open else range(self.slices)

    @property
    def source_time(self) -> int:
        """Where a source goes by default: on slice 0, or as far from the edges as it can."""
        return self.slices // 2 if self.is_open else 0

    def links(self, mu: int) -> SliceWeights:
        """1 where the link from x to x + mu exists, else 0."""
        return self.loops(1) if mu == TIME else SliceWeights()

    def loops(self, duration: int, cG: float = 1.0) -> SliceWeights:
        """The weight in a gauge action of a loop that spans `duration` links in time. x is on its earliest slice."""
        if duration == 0:
            return self._on_edges(cG / 2)
        return self._weights(dict.fromkeys(range(max(self.slices - duration, 0), self.slices), 0))

    def staples(self, nu: int) -> SliceWeights:
        """In smearing and the flow, the weight of a link's staples in direction nu.

        A link on an edge has only one in time, which counts twice. That is the force of `loops`, doubled there.
        """
        return self._on_edges(2) if nu == TIME else SliceWeights()

    def interior(self) -> SliceWeights:
        """The mask of quarks, the field strength and its densities: 0 on the edges."""
        return self._on_edges(0)

    def hops(self, mu: int, sign: int = 1) -> SliceWeights:
        """1 where quarks live on both x and x + sign mu, else 0."""
        if mu != TIME:
            return self.interior()
        return self._weights(dict.fromkeys((0, self.slices - 1, self.slices - 2 if sign > 0 else 1), 0))

    def quark_diagonal(self, cF: float) -> SliceWeights:
        """What the Dirac operator gains on its diagonal: cF - 1 next to the edges, else 0."""
        return self._weights({} if cF == 1 else {1: cF - 1, self.slices - 2: cF - 1}, bulk=0)

    def phases(self, values: Sequence[complex]) -> Phases:
        """The quarks' phases, from one number for each of x, y, z and t."""
        kept = [None if phase == 1 or (mu == TIME and self.is_open) else phase for mu, phase in enumerate(values)]
        if all(phase is None for phase in kept):
            return Phases()
        last = tuple(np.uint32(extent - 1) for extent in self.lattice.dims)
        return Phases(
            tuple(None if phase is None else complex(phase) for phase in kept), last, self.lattice.coordinates
        )

    def check_quark_time(self, name: str, time: int) -> None:
        """Refuse a source or sink on an edge."""
        if time not in self.quark_times:
            raise InputError(
                f"{name} is on time slice {time}, but quarks on this open field live on 1 to {self.slices - 2}"
            )

    def _on_edges(self, value: float) -> SliceWeights:
        return self._weights({0: value, self.slices - 1: value})

    def _weights(self, exceptions: dict[int, float], bulk: int = 1) -> SliceWeights:
        if not (self.is_open and exceptions):
            return SliceWeights(bulk)
        pairs = tuple((np.uint32(time), float(value)) for time, value in exceptions.items())
        return SliceWeights(bulk, pairs, self.lattice.coordinates)


@Kernel
def _count_time_links(x: Site, places: Any, U: Any, counts: Any) -> None:
    counts.accumulate([where(norm2(U[place][TIME]) == 0, 0, 1) for place in places[x]])


def _last_two_slices(lattice: Lattice) -> Buffer:
    """For each point of space in this rank's box, where its last two sites are stored."""
    if (key := "last two slices") not in lattice.derived:
        places = lattice.device.xp.ascontiguousarray(lattice.storage_index[-2:].reshape(2, -1).T)
        lattice.derived[key] = Buffer.wrap(Sites(lattice.device, len(places)), Element((2,), False), places)
    return lattice.derived[key]


def recognise(U: Buffer, lattice: Lattice) -> Boundary:
    """Open if the time links are zero on the whole last slice, and not on the one before. All ranks ask together."""
    counts = np.zeros(2)
    if lattice.box[0].stop == lattice.dims[TIME]:
        totals = Scalars(lattice.device, element=Element((2,), False))
        with lattice.device.immediately():
            _count_time_links(_last_two_slices(lattice), U, totals, precision=F64)
        counts = totals.get()[0]
    before, last = lattice.ranks.sum(counts)
    return Boundary(lattice, "open" if before and not last and lattice.dims[TIME] > 2 else "periodic")
