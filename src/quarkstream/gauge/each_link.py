"""Runs a function of one link and its staples on every link of some directions.

The plain way is a launch for each direction, and each of those reads the whole field from memory twice, once for
each parity. A GPU is bound by that traffic. There, one launch has a thread for each link, and a table puts the links
of all directions and both parities of a small region into one block, so that they share their reads in its cache.
"""

from collections.abc import Sequence
from math import gcd
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.gauge.directions import cyclic, launch_along, pick, turned
from quarkstream.gauge.links import Links
from quarkstream.kernel.ir import U32
from quarkstream.kernel.storage import Element
from quarkstream.kernel.trace import Displacement
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Lattice

_RUN = 8  # sites of one parity that stay together: 16 bytes of each fill a cache line


def _reach(directions: int) -> list[Displacement]:
    """The sites at which link 0 and its staples start."""
    ahead, *aside = np.eye(4, dtype=int)[:directions]
    steps = [0 * ahead, ahead, *(step for side in aside for step in (side, -side, ahead - side))]
    return [tuple(step.tolist()) for step in steps]


@Kernel
def _tabulate(x: Site, half: Any, run: int, tile: int, table: Any, directions: tuple[int, ...]) -> None:
    """A thread's row holds its axes, in two bits each, then the sites of `_reach`."""
    place = x.index % half
    place = (place // run * 2 + x.index // half) * run + place % run
    for k, mu in enumerate(directions):
        axes = cyclic(mu, directions)
        sites = (Site(x.index.graph, turned(step, axes)) for step in _reach(len(directions)))
        code = sum(axis << 2 * i for i, axis in enumerate(axes))
        table[(place // tile * len(directions) + k) * tile + place % tile] = [code, *(site.index for site in sites)]


class _Direction:
    """Inside a kernel: one direction of a buffer that holds all four end to end, as a thread's link sees it."""

    def __init__(self, whole: Any, start: Any, sites: dict[Displacement, Any]) -> None:
        self.whole, self.start, self.sites = whole, start, sites

    def __getitem__(self, x: Site) -> Any:
        return self.whole[self.start + self.sites[x.displacement]]

    def __setitem__(self, x: Site, value: Any) -> None:
        self.whole[self.start + self.sites[x.displacement]] = value


@Kernel
def _link_by_link(
    x: Site, table: Any, volume: Any, directions: int, function: Any, U: Any, own: Any, arguments: Any
) -> None:
    code, *indices = table[x]
    sites = dict(zip(_reach(directions), indices))
    starts = [volume * (code >> 2 * i & 3) for i in range(directions)]
    links = tuple(_Direction(U, start, sites) for start in starts)
    function(x, links, *(field and _Direction(field, starts[0], sites) for field in own), *arguments)


class EachLink:
    """Calling it runs `kernel(x, U, *own, *arguments)`, which is written for direction 0, on each link."""

    def __init__(self, lattice: Lattice, directions: Sequence[int]) -> None:
        self.directions, self.volume, self.table = tuple(directions), lattice.local_volume, None
        if lattice.device.is_gpu and not lattice.split.cut:
            row, tile = Element((1 + len(_reach(len(directions))),), False), lattice.sites.tile
            self.table = Buffer(Sites(lattice.device, len(directions) * self.volume), row, U32)
            half = np.uint32(self.volume // 2)
            _tabulate(half, gcd(_RUN, tile), tile, self.table, self.directions, over=lattice.sites)

    def __call__(self, kernel: Kernel, U: Links, own: Sequence[Links | None], *arguments: Any) -> None:
        """The kernel sees U around its link in `cyclic` order, and that link's entry in each of `own`."""
        if self.table is not None:
            wholes = [fields and fields.whole for fields in own]
            _link_by_link(
                self.table, np.uint32(self.volume), len(self.directions), kernel.function, U.whole, wholes, arguments
            )
            return
        for mu in self.directions:
            axes = cyclic(mu, self.directions)
            launch_along(axes, kernel, pick(U, axes), *(fields and fields[mu] for fields in own), *arguments)
