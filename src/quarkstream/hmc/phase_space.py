"""Links and their momenta, with dU/dτ = P U and the kinetic energy Tr P†P, as in openQCD."""

from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.links import Links, join, split
from quarkstream.gauge.su3 import ALGEBRA, complete, exponential, from_algebra, polished
from quarkstream.kernel.algebra import norm2, real_parts
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import GaugeField, blas
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.random import Key, RandomNumbers, random_key

_SQUARINGS = 2  # exact to rounding for eigenvalues up to 4.4, which a thermal momentum needs a step of 1 to reach


class Draws(NamedTuple):
    """The random numbers of one trajectory. With its name and the site, they are all that a number depends on."""

    seed: int
    trajectory: int

    @property
    def key(self) -> Key:
        return random_key(self.seed, self.trajectory)

    def first_column(self, name: str) -> int:
        """Of 256. They lie between those of noise sources and those of the heatbath."""
        return 2**29 + crc32(name.encode()) % 2**21 * 256

    def uniform(self) -> float:
        """In [0, 1), for the accept step."""
        return (int(np.random.Philox(key=self.seed << 64 | self.trajectory).random_raw()) >> 11) * 2.0**-53


@Kernel
def _draw(x: Site, P: TracedArray, global_index: TracedArray, key: Key, column: Any, exists: SliceWeights) -> None:
    numbers = RandomNumbers(x, key, global_index[x], column)
    *above, diagonal = (numbers.double_gaussian() for _ in range(4))
    p3, p8 = diagonal.real, diagonal.imag / np.sqrt(3)
    P[x] = np.array([*real_parts(above), p8 + p3, p8 - p3]) * (0.5 * exists.at(x))


@Kernel
def _sum_squares(x: Site, P: Any, origin: Any, total: TracedArray) -> None:
    for mu, field in enumerate(P):
        total.accumulate(2 * norm2(from_algebra(field[x] - (origin[mu][x] if origin else 0))))


@Kernel
def _drift(x: Site, U: TracedArray, P: TracedArray, time: Any) -> None:
    U[x] = polished(exponential(P[x] * time, _SQUARINGS)[:2] @ complete(U[x]))


@Kernel
def _set(x: Site, scalars: TracedArray, value: Any) -> None:
    scalars[x] = value


class PhaseSpace:
    """It changes in place, so that recorded programs stay valid. Only `load` and `square` wait for the device."""

    def __init__(self, U: GaugeField) -> None:
        self.lattice, self.device, self.boundary = U.lattice, U.device, U.boundary
        self.links, self.spare_links = split(U, F64), Links(U.lattice, F64)
        self.momenta, self.spare_momenta = (Links(U.lattice, F64, ALGEBRA) for _ in range(2))
        self.step = Scalars(U.device)  # a kick takes this times the force from the momenta
        self.version = 0  # changes with the links
        self.time = 0.0  # along the trajectory
        self._total = Scalars(U.device)

    def load(self, U: GaugeField) -> None:
        copy_all(self.links, split(U, F64))
        self.version += 1

    def gauge_field(self) -> GaugeField:
        return join(GaugeField.empty(self.lattice), self.links)

    def draw_momenta(self, draws: Draws, name: str = "momenta") -> None:
        for mu in ALL_DIRECTIONS:
            column = np.uint32(draws.first_column(name) + mu)
            _draw(self.momenta[mu], self.lattice.global_index, draws.key, column, self.boundary.links(mu))

    def square(self, algebra: Links, origin: Links | None = None) -> float:
        """The sum of p_a² over all links, where `algebra` - `origin` is p_a T_a."""
        _sum_squares(algebra, origin, self._total)
        return float(self._total.get()[0])

    def kinetic_energy(self) -> float:
        return self.square(self.momenta) / 2

    def set_step(self, step: float) -> None:
        _set(self.step, float(step))

    def drift(self, time: float) -> None:
        for U, P in zip(self.links, self.momenta):
            _drift(U, P, float(time))
        self.version += 1

    def set_momenta_aside(self) -> None:
        """They become zero, so that a kick leaves its force alone in them."""
        copy_all(self.spare_momenta, self.momenta)
        for field in self.momenta:
            blas.clear(field)

    def detour(self) -> None:
        """Move the links by the momenta that have built up since the real ones were set aside, and put those back."""
        copy_all(self.spare_links, self.links)
        self.drift(1)
        copy_all(self.momenta, self.spare_momenta)

    def end_detour(self) -> None:
        copy_all(self.links, self.spare_links)
        self.version += 1

    def reverse(self) -> None:
        for field in self.momenta:
            blas.combine(field, [(-1, field)])


def copy_all(out: Links, source: Links) -> None:
    for pair in zip(out, source):
        blas.copy(*pair)
