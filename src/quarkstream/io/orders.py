"""The orders in which files store links, and the kernels that turn each into a field and back."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel
from quarkstream.kernel.algebra import third_row
from quarkstream.kernel.storage import LINKS, REAL, Element, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, ODD, Field, GaugeField, Lattice


class Order:
    """A file is a C array of sites with four axes, and a site holds an `element`. By default: x fastest, t slowest."""

    element = LINKS
    layout = Layout.dense(LINKS)

    def axes(self, xyzt: Sequence[int]) -> tuple[int, ...]:
        """Extents or coordinates, along the axes of the file."""
        return tuple(xyzt)[::-1]

    def numbers(self, dims: Sequence[int]) -> int:
        return prod(self.axes(dims)) * self.element.components

    def unpack(self, array: Any, lattice: Lattice) -> Field:
        """Copy this rank's part of the file into the device's layout."""
        field = (GaugeField if self.element == LINKS else Field).empty(lattice, self.element)
        field.read_from(array, self.layout)
        return field

    def links(self, unpacked: Any) -> GaugeField:
        """The gauge field. This is a second step so that the array can be freed before it."""
        return unpacked

    def pack(self, U: GaugeField, array: Any) -> None:
        U.write_to(array, self.layout)


class TimeFirst(Order):
    """The links of a site are in the order t, z, y, x."""

    layout = Layout(tuple(np.arange(72).reshape(4, 18)[::-1].ravel().tolist()), 72, 72)


@Kernel
def _complete(x: Site, U: Any, rows: Any) -> None:
    U[x] = [[first, second, third_row(first, second)] for first, second in rows[x]]


class TwoRows(Order):
    """The third row of each link is left out."""

    element = Element((4, 2, 3))
    layout = Layout.dense(element)

    def links(self, unpacked: Any) -> GaugeField:
        U = GaugeField.empty(unpacked.lattice)
        _complete(U, unpacked)
        return U


@Kernel
def _leave_stars(x: Site, U: Any, stars: Any, parity: int) -> None:
    U[x] = [stars[x][(mu + 1) % 4, 0] if parity == ODD else stars[x.step(mu)][(mu + 1) % 4, 1] for mu in range(4)]


@Kernel
def _form_stars(x: Site, stars: Any, U: Any) -> None:
    stars[x] = [[U[x][mu], U[x.step(mu, -1)][mu]] for mu in (3, 0, 1, 2)]


class OddStars(Order):
    """The odd sites, with axes t, x, y, z. Each holds the eight links that touch it, those along t first."""

    element = Element((4, 2, 3, 3))
    layout = Layout.dense(element)

    def axes(self, xyzt: Sequence[int]) -> tuple[int, ...]:
        x, y, z, t = xyzt
        return t, x, y, z // 2

    def _index(self, lattice: Lattice) -> Buffer:
        lx, ly, lz, lt = lattice.local_dims
        places = lattice.device.xp.arange(lattice.local_volume, dtype=np.uint32).reshape(lt, lx, ly, lz) // 2
        return Buffer.wrap(lattice.sites, REAL, places.transpose(0, 3, 2, 1).ravel().take(lattice.natural_index.data))

    def unpack(self, array: Any, lattice: Lattice) -> Field:
        stars = Field.empty(lattice.parity[ODD], self.element)
        stars.read_from(array, self.layout, self._index(lattice))
        return stars

    def links(self, unpacked: Any) -> GaugeField:
        U = GaugeField.empty(unpacked.lattice)
        for parity in (EVEN, ODD):
            _leave_stars(U, unpacked, parity, over=U.lattice.parity[parity])
        return U

    def pack(self, U: GaugeField, array: Any) -> None:
        stars = Field.empty(U.lattice.parity[ODD], self.element)
        _form_stars(stars, U)
        stars.write_to(array, self.layout, self._index(U.lattice))


PROPAGATOR_SITE = (4, 4, 3, 3)


class PropagatorSites(Order):
    element = Element(PROPAGATOR_SITE)


class QluaSites(PropagatorSites):
    """x is slowest, and t fastest."""

    def axes(self, xyzt: Sequence[int]) -> tuple[int, ...]:
        return tuple(xyzt)


PROPAGATOR_SITES, QLUA_SITES = PropagatorSites(), QluaSites()
NATURAL, TIME_FIRST, TWO_ROWS, ODD_STARS = Order(), TimeFirst(), TwoRows(), OddStars()
