"""A four-dimensional periodic lattice on a device."""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from functools import cached_property
from math import gcd, prod
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.devices import Buffer, Device, get_device
from quarkstream.errors import InputError, KernelError
from quarkstream.kernel.ir import U32
from quarkstream.kernel.storage import REAL, Element, Layout
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.lattice.halo import Halos, SharedSites
from quarkstream.lattice.ordering import lane_translations, storage_order
from quarkstream.lattice.ranks import Ranks, division
from quarkstream.lattice.split import Split, choose_split, grid_from_environment

EVEN, ODD = 0, 1
MAX_SITES = 2**31
Blocking = tuple[tuple[int, int, int, int], ...]


def check_dims(dims: Sequence[int]) -> tuple[int, int, int, int]:
    """The extents x, y, z, t as a tuple, if a lattice can have them."""
    try:
        x, y, z, t = map(operator.index, dims)
    except (TypeError, ValueError):
        raise InputError(f"dims must be four whole numbers x, y, z, t, not {dims!r}") from None
    if any(extent < 2 or extent % 2 for extent in (x, y, z, t)):
        raise InputError(f"lattice extents must be even and at least 2, not {x}x{y}x{z}x{t}")
    if x * y * z * t > MAX_SITES:
        raise InputError(f"a lattice of {x}x{y}x{z}x{t} has more than 2^31 sites")
    return x, y, z, t


class Lattice:
    """Extents (x, y, z, t) on a device. Equal extents on the same device give the same object.

    This rank holds the box of `local_dims` that starts at `origin`. With one rank, that is everything.
    """

    NEVER_CHANGES = True  # for kernels: see devices/surroundings.py
    _alive: ClassVar[WeakValueDictionary[Any, Lattice]] = WeakValueDictionary()
    _lock = threading.Lock()

    dims: tuple[int, int, int, int]
    device: Device
    volume: int
    ranks: Ranks
    split: Split
    halos: Halos
    local_dims: tuple[int, int, int, int]
    origin: tuple[int, int, int, int]
    sites: LatticeSites  # all of them
    parity: tuple[LatticeSites, LatticeSites]  # by EVEN and ODD
    whole_arrays = False  # whether the script has passed whole arrays on every rank, and so expects them back
    derived: dict[Any, Any]  # for higher layers: tables that follow from the geometry alone
    _blocking: Blocking | None
    _tables: dict[Displacement, Any]

    def __new__(cls, dims: Sequence[int], device: str | Device = "auto", blocking: Blocking | None = None) -> Lattice:
        """`blocking` replaces the device's own order of sites."""
        dims, (ranks, grid, loopback) = check_dims(dims), division()
        grid = grid or (grid_from_environment() if ranks.size > 1 else None)
        key = (dims, get_device(device), ranks, choose_split(dims, ranks.size, grid, loopback), blocking)
        with cls._lock:
            self = cls._alive.get(key)
            if self is None:
                self = cls._alive[key] = super().__new__(cls)
                self.dims, self.device, self.ranks, self.split, self._blocking = key
                self.volume, self._tables, self.derived = prod(self.dims), {}, {}
                self.origin, self.local_dims = self.split.box(ranks.rank)
                self.halos = Halos(self)
                self.sites, self.parity = LatticeSites(self, None), (LatticeSites(self, EVEN), LatticeSites(self, ODD))
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The site axes of arrays: t, z, y, x."""
        return self.dims[::-1]

    @property
    def local_shape(self) -> tuple[int, ...]:
        return self.local_dims[::-1]

    @property
    def local_volume(self) -> int:
        return prod(self.local_dims)

    @property
    def box(self) -> tuple[slice, ...]:
        """This rank's part of the site axes t, z, y, x of a whole array."""
        return tuple(slice(start, start + extent) for start, extent in zip(self.origin, self.local_dims))[::-1]

    @cached_property
    def global_index(self) -> Buffer:
        """For each site, x + Lx (y + Ly (z + Lz t)) on the whole lattice. Random numbers are keyed by it."""
        if self.local_dims == self.dims:
            return self.natural_index
        index = np.ravel_multi_index(tuple(np.ogrid[self.box]), self.shape).astype(U32.dtype)
        return Buffer.wrap(self.sites, REAL, self.device.asarray(index).ravel().take(self.natural_index.data))

    @cached_property
    def _order(self) -> tuple[Any, int, int]:
        self.device.require(40 * self.local_volume, f"a lattice of {self}")
        translations = lane_translations(self.local_dims, self.device.lanes)
        blocking = self._blocking or self.device.blocking
        order, start, stop = storage_order(
            self.local_dims, translations, blocking, self.split.interior(self.local_dims)
        )
        return self.device.asarray(order), start, stop

    @property
    def boundary_span(self) -> tuple[int, int]:
        """Where the whole tiles start and stop that hold every site with a nearest neighbour on another rank."""
        (_, start, stop), tile = self._order, self.sites.tile
        return start - start % tile, stop + -stop % tile

    @cached_property
    def natural_index(self) -> Buffer:
        """For each site, its place in an array of `local_shape`. Kernels index NumPy-ordered arrays with it."""
        return Buffer.wrap(self.sites, REAL, self._order[0])

    @cached_property
    def coordinates(self) -> Buffer:
        """For each site, the integers (x, y, z, t) on the whole lattice."""
        index, strides = self.global_index.data, np.cumprod((1, *self.dims[:3])).tolist()
        xp = self.device.xp  # with a Python number, CuPy's operators would first import most of SciPy
        table = xp.stack([xp.mod(xp.floor_divide(index, stride), extent) for stride, extent in zip(strides, self.dims)])
        element = Element((4,), False)
        layout = Layout.strided(element, (self.local_volume,), 1)
        buffer = Buffer.wrap(self.sites, element, table.astype(U32.dtype), 1, layout)
        # A round limit, so that most lattices share their traces.
        buffer.storage = buffer.storage._replace(limit=max(128, 2 ** (max(self.dims) - 1).bit_length()))
        return buffer

    @cached_property
    def storage_index(self) -> Any:
        """A device array [t, z, y, x] with each site's place in storage."""
        xp = self.device.xp
        index = xp.empty(self.local_volume, U32.dtype)
        index[self.natural_index.data] = xp.arange(self.local_volume, dtype=U32.dtype)
        return index.reshape(self.local_shape)

    def neighbours(self, displacement: Displacement) -> Any:
        """These wrap around this rank's box. The halos replace what is read where that is wrong."""
        if displacement not in self._tables:
            # Unlike roll, this is one CuPy kernel for all directions, and each costs a first run 0.15 s.
            shifted, stride = self.storage_index, 1
            for extent, distance in zip(self.local_dims, displacement):
                if distance:
                    ahead = self.device.asarray((np.arange(extent, dtype=np.int64) + distance) % extent)
                    shifted = shifted.reshape(-1, extent, stride).take(ahead, axis=1)
                stride *= extent
            self._tables[displacement] = shifted.ravel().take(self.natural_index.data)
        return self._tables[displacement]

    def __str__(self) -> str:
        return show_dims(self.dims)

    def __repr__(self) -> str:
        return f"Lattice({self.dims}, device={self.device.name!r})"


class LatticeSites(SharedSites):
    """All sites of a lattice, or those of one parity."""

    def __init__(self, lattice: Lattice, parity: int | None) -> None:
        half = lattice.local_volume // 2
        super().__init__(lattice, 2 * half if parity is None else half, half if parity == ODD else 0)
        self.parity, self.parts = parity, 2 if parity is None else 1
        self.lanes = 2 ** len(lane_translations(lattice.local_dims, self.device.lanes))
        self.tile = self.lanes if self.lanes > 1 else gcd(self.device.tile, half)

    def neighbours(self, displacement: Displacement) -> Any:
        return self.lattice.neighbours(displacement)

    def _launch_part(self, trace: Trace, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        self._check(trace, buffers)
        if self.lattice.split.cut and any(map(self.lattice.split.leaves, trace.displacements)):
            self.lattice.halos.launch(self, trace, buffers, numbers)
        else:
            super()._launch_part(trace, buffers, numbers)

    def _check(self, trace: Trace, buffers: Sequence[Buffer]) -> None:
        """Refuse launches that would leave a field, or whose result would depend on the order of sites."""
        for slot, distance in trace.parities:
            held = buffers[slot].sites
            if not isinstance(held, LatticeSites):
                continue
            if held.lattice is not self.lattice:
                why = ", as they are split differently" * (held.lattice.dims == self.lattice.dims)
                raise InputError(f"fields on lattices of {self.lattice} and {held.lattice} cannot be combined{why}")
            if held.parity is not None and (self.parity is None or held.parity != (self.parity + distance) % 2):
                raise KernelError(f"{trace.name} uses a field of one parity at sites of the other")
        for displacement in trace.contended:
            if self.parity is None or sum(displacement) % 2 == 0:
                raise KernelError(f"{trace.name} uses neighbours of a field that it overwrites: write to another field")
        for slot in trace.numbered:
            if hasattr(buffers[slot], "lattice"):
                raise KernelError(f"{trace.name} indexes a field by a number: its sites are x and x.step(mu, n)")
        if trace.site_race:
            raise KernelError(f"{trace.name} {trace.site_race}")
