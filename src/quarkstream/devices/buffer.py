"""Arrays on a device, and the ranges of sites that kernels run over."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from math import gcd
from typing import Any, Self

import numpy as np

from quarkstream.devices.device import Device
from quarkstream.devices.rehearsal import plausible
from quarkstream.errors import InputError, KernelError
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.storage import REAL, Element, Layout, Storage
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.kernel.tracer import refuse_in_kernel


class Sites:
    """A range of site indices on a device. Lattices extend it with neighbours."""

    NEVER_CHANGES = True  # for kernels: see surroundings.py
    parts = 1  # equal parts of the range that cover the same places in the same order, and so can share a cache

    def __init__(self, device: Device, count: int, start: int = 0) -> None:
        self.device, self.count, self.start = device, count, start
        # Sites that one vector may hold. With neighbour table n, they satisfy n[s ^ lane] == n[s] ^ lane.
        self.lanes = gcd(device.lanes, count, start)
        self.tile = gcd(device.tile, count, start)

    def neighbours(self, displacement: Displacement) -> Any:
        """For every site index, the index of the site at `displacement` from it, as a uint32 device array."""
        raise KernelError("only the sites of a lattice have neighbours")

    def launch(self, trace: Trace, buffers: Sequence[Buffer], numbers: Sequence[float]) -> None:
        self.device.submit(self.device.bind(trace, self, buffers, numbers))


class Buffer:
    """An element for each site and column, in device memory. Without `data` it is allocated, and not cleared."""

    writes: int | None = None  # for a kind of buffer that others derive data from: the launches that have changed it
    group = 1  # a sum into it runs over so many adjacent columns, and each of them gets the total

    def __init__(
        self,
        sites: Sites,
        element: Element,
        precision: Type,
        columns: int = 1,
        layout: Layout | None = None,
        data: Any = None,
    ) -> None:
        device = sites.device
        if layout is None:
            layout, size = device.layout(element, precision, columns, sites.tile)
            size *= sites.count // sites.tile
        else:
            size = sites.count * columns * element.components
        self.sites, self.device, self.layout = sites, device, layout
        self.element, self.precision, self.columns = element, precision, columns
        self.data = device.empty(size, precision.dtype) if data is None else data
        self.first_address = layout.site_address(sites.start)
        # Where site 0 would be: kernels index every buffer by the same site numbers.
        self.origin = device.pointer(self.data) - self.first_address * precision.bytes
        self.storage = Storage(element, precision, columns, layout, gcd(16, self.origin))

    @classmethod
    def wrap(cls, sites: Sites, element: Element, array: Any, columns: int = 1, layout: Layout | None = None) -> Buffer:
        """A C-ordered array of the device, shared and not copied. Its axes are [site, column, *element] by default."""
        if not array.flags.c_contiguous:
            raise InputError("a kernel's array must be contiguous")
        flat = array.reshape(-1)
        flat = flat.view(flat.real.dtype)
        return Buffer(sites, element, Type(flat.dtype.name), columns, layout or Layout.dense(element, columns), flat)

    def like(self, precision: Type | None = None, columns: int | None = None) -> Self:
        """A new, uncleared buffer of the same kind."""
        twin = copy(self)
        Buffer.__init__(twin, self.sites, self.element, precision or self.precision, columns or self.columns)
        return twin

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes)


class Scalars(Buffer):
    """Double-precision numbers for each column that all sites share: coefficients, and the results of sums."""

    def __init__(self, device: Device, columns: int = 1, element: Element = REAL, group: int = 1) -> None:
        size, self.group = element.components, group
        layout = Layout(tuple(range(size)), 0, size)
        super().__init__(Sites(device, 1), element, F64, columns, layout, device.xp.zeros(columns * size))

    @property
    def array(self) -> Any:
        """The device array, with axes [column, *element]."""
        refuse_in_kernel()
        return self.data.view(complex if self.element.is_complex else float).reshape(self.columns, *self.element.shape)

    def get(self) -> np.ndarray:
        """A copy on the host. This waits for the device."""
        return plausible(self.device.to_host(self.array).copy())

    def set(self, values: Any) -> Self:
        host = np.broadcast_to(np.asarray(values, self.array.dtype), self.array.shape)
        self.array[...] = self.device.asarray(np.ascontiguousarray(host))
        return self


class Table(Buffer):
    """Fixed numbers for each column that all sites share. Unlike `Scalars`, they lie as a field of `precision` does."""

    def __init__(self, device: Device, values: np.ndarray, precision: Type) -> None:
        """`values` has axes [column, *element]."""
        columns, element = len(values), Element(values.shape[1:], np.iscomplexobj(values))
        like, size = device.layout(element, precision, columns, 1)
        layout = Layout(like.offsets, 0, like.pack_stride, pack=like.pack, column_stride=like.column_stride)
        host = np.zeros(size, precision.dtype)
        places = layout.column_address(np.arange(columns))[:, None] + np.array(layout.offsets)
        host[places] = np.ascontiguousarray(values, np.result_type(values, float)).reshape(columns, -1).view(float)
        super().__init__(Sites(device, 1), element, precision, columns, layout, device.empty(size, precision.dtype))
        self.data[...] = device.asarray(host)
