"""How the numbers of a field lie in memory, as far as a compiler needs to know."""

from functools import cached_property, lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from quarkstream.kernel.ir import Type


class Element(NamedTuple):
    """What one site and column hold: a tensor of complex or real numbers."""

    shape: tuple[int, ...] = ()
    is_complex: bool = True

    @property
    def components(self) -> int:
        """How many real numbers that is."""
        return prod(self.shape) * (2 if self.is_complex else 1)


REAL = Element((), False)
COMPLEX = Element(())
COLOUR_VECTOR = Element((3,))
COLOUR_MATRIX = Element((3, 3))
SPINOR = Element((4, 3))
LINKS = Element((4, 3, 3))


class Layout:
    """The address, in real numbers, of a component at a site and column:

        site // tile * tile_stride + site % tile * site_stride
        + column // pack * pack_stride + column % pack * column_stride + offsets[component]

    This covers the devices' own layouts and any strided array.
    """

    def __init__(
        self,
        offsets: tuple[int, ...],
        tile_stride: int,
        pack_stride: int,
        tile: int = 1,
        site_stride: int = 0,
        pack: int = 1,
        column_stride: int = 0,
    ) -> None:
        self.offsets, self.tile_stride, self.pack_stride = offsets, tile_stride, pack_stride
        self.tile, self.site_stride, self.pack, self.column_stride = tile, site_stride, pack, column_stride
        self._key = (offsets, tile_stride, pack_stride, tile, site_stride, pack, column_stride)
        self._hash = hash(self._key)

    @classmethod
    @lru_cache(maxsize=256)
    def strided(cls, element: Element, strides: tuple[int, ...], site: int, column: int = 0) -> "Layout":
        """A plain array. `strides` are those of the element's axes; all are counted in entries, complex or real."""
        parts = 2 if element.is_complex else 1
        entries = (sum(i * stride for i, stride in zip(index, strides)) for index in np.ndindex(element.shape))
        return cls(
            tuple(parts * entry + part for entry in entries for part in range(parts)), parts * site, parts * column
        )

    @classmethod
    def dense(cls, element: Element, columns: int = 1) -> "Layout":
        """A C array with axes [site, column, *element.shape]."""
        size = element.components
        return cls(tuple(range(size)), size * columns, size)

    def site_address(self, site: Any) -> Any:
        return site // self.tile * self.tile_stride + site % self.tile * self.site_stride

    def column_address(self, column: Any) -> Any:
        return column // self.pack * self.pack_stride + column % self.pack * self.column_stride

    @cached_property
    def pack_alignment(self) -> int:
        """A number that divides the address of every site and pack of columns."""
        return gcd(self.tile_stride, self.site_stride, self.pack_stride)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __repr__(self) -> str:
        return f"Layout{self._key}"


class Storage(NamedTuple):
    """Everything about a kernel's array argument that the compiled code depends on."""

    element: Element
    type: Type
    columns: int
    layout: Layout
    alignment: int  # of the first byte, up to 16
    limit: int = 0  # if it is given, the entries are Python's integers, from 0 to below it, and not words that wrap

    @property
    def per_site(self) -> bool:
        """False for scalars, which all sites share."""
        return self.layout.tile_stride != 0
