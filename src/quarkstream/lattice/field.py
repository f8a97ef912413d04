"""Fields on a lattice, and their exchange with NumPy, CuPy and torch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices import Buffer, Device, Kernel
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.tracer import Site, refuse_in_kernel
from quarkstream.lattice import blas
from quarkstream.lattice.axes import has_columns, note_batch
from quarkstream.lattice.geometry import Lattice, LatticeSites
from quarkstream.lattice.whole import exported, lattice_of_whole_array

if TYPE_CHECKING:
    from typing import TypeAlias

    from numpy.typing import ArrayLike

    Factor: TypeAlias = "ArrayLike | Field"  # a number, one for each column, or a field of numbers

SomeField = TypeVar("SomeField", bound="Field")


@cache
def _products() -> Any:
    """That module builds on this one."""
    from quarkstream.lattice import products

    return products


@Kernel
def _gather(x: Site, field: Any, array: Any, index: Any) -> None:
    field[x] = array[index[x]]


@Kernel
def _scatter(x: Site, field: Any, array: Any, index: Any) -> None:
    array[index[x]] = field[x]


class Field(Buffer):
    """An element for each site and column. `Field.empty` and `Field.zeros` make one."""

    sites: LatticeSites
    ELEMENT: ClassVar[Element | None] = None
    COLUMNS: ClassVar[int] = 1
    from_open_field = False  # whether it was made from quarks on an open field; see `Boundary.of_quarks`

    @classmethod
    def empty(
        cls,
        where: Lattice | LatticeSites,
        element: Element | None = None,
        precision: Type = F64,
        columns: int | None = None,
    ) -> Self:
        """An uncleared field on a lattice, or on one parity of it."""
        element = element or cls.ELEMENT
        if element is None:
            raise InputError("a Field needs an element, such as Element((3,))")
        if not isinstance(where, Lattice | LatticeSites) or not isinstance(precision, Type):
            raise InputError(
                f"a field needs a Lattice and a precision such as F64, not {where!r:.40} and {precision!r}"
            )
        columns = cls.COLUMNS if columns is None else whole_number("columns", columns, 1)
        return cls(where.sites if isinstance(where, Lattice) else where, element, precision, columns)

    @classmethod
    def zeros(
        cls,
        where: Lattice | LatticeSites,
        element: Element | None = None,
        precision: Type = F64,
        columns: int | None = None,
    ) -> Self:
        field = cls.empty(where, element, precision, columns)
        blas.clear(field)
        return field

    @property
    def lattice(self) -> Lattice:
        return self.sites.lattice

    @classmethod
    def _describe_array(cls, shape: tuple[int, ...], is_complex: bool) -> tuple[tuple[int, ...], Element, int]:
        """The site axes, element and columns of an array that this class reads."""
        if len(shape) < 4:
            raise InputError(f"a field's array has axes [t, z, y, x, ...], not shape {shape}")
        return shape[:4], Element(shape[4:], is_complex), 1

    @classmethod
    def _describe_own(
        cls, shape: tuple[int, ...], is_complex: bool, lattice: Lattice | None, element: Element | None
    ) -> tuple[tuple[int, ...], Element, int]:
        """The same for a user's own element, whose array may or may not start with an axis of columns."""
        if element is not None and is_complex and not element.is_complex:
            raise InputError("a complex array cannot fill a field of a real element")
        batch = has_columns(shape, lattice, element)
        sites, found, _ = cls._describe_array(shape[batch:], is_complex)
        return sites, element or found, shape[0] if batch else 1

    def _array_format(self) -> tuple[tuple[int, ...], Layout]:
        """The shape of this field's array, and its layout by natural site index."""
        batch = (self.columns,) if self.columns > 1 else ()
        size = self.element.components
        layout = Layout(tuple(range(size)), size, size * self.lattice.local_volume if batch else 0)
        return (*batch, *self.lattice.local_shape, *self.element.shape), layout

    @property
    def _site_axis(self) -> int:
        """How many axes of the array come before t."""
        return int(self.columns > 1)

    @classmethod
    def from_numpy(
        cls,
        array: Any,
        device: str | Device = "auto",
        *,
        lattice: Lattice | None = None,
        element: Element | None = None,
    ) -> Self:
        """Copy a NumPy, CuPy or torch array. Data that is on the device stays there; the dtype sets the precision.

        Under MPI, pass this rank's box with its `lattice`, or the same whole array on every rank. A plain Field's
        array has axes [t, z, y, x, *element]; pass `element` if an axis of columns comes first.
        """
        array = array if hasattr(array, "shape") else np.asarray(array)
        dtype = str(array.dtype).removeprefix("torch.")
        dtype = np.dtype(dtype).name if dtype[0] in "<>" else dtype
        if not dtype.startswith(("complex", "float", "int", "uint", "bool", "bfloat")):
            raise InputError(f"a field is made from an array of numbers, not of {dtype}")
        is_complex = cls.ELEMENT is not None or dtype.startswith("complex")
        if cls.ELEMENT is None:
            shape, element, columns = cls._describe_own(tuple(array.shape), is_complex, lattice, element)
        elif element in (None, cls.ELEMENT):
            shape, element, columns = cls._describe_array(tuple(array.shape), is_complex)
        else:
            raise InputError(f"a {cls.__name__} holds {cls.ELEMENT}, not {element}")
        precision = F32 if dtype in ("complex64", "float32") else F64
        if lattice is None:
            lattice = lattice_of_whole_array(array, shape, device)
        field = cls.empty(lattice, element, precision, columns)
        if shape != lattice.local_shape:
            if shape != lattice.shape:
                raise InputError(f"an array with site axes {shape} is not this rank's part of a lattice of {lattice}")
            element_axes = len(field._array_format()[0]) - field._site_axis - 4
            array, lattice.whole_arrays = array[(..., *lattice.box, *[slice(None)] * element_axes)], True
        if isinstance(array, np.ndarray):
            array = np.asarray(array, field.dtype)  # also puts it in this machine's byte order
        field.read_from(field.device.xp.ascontiguousarray(field.device.asarray(array), field.dtype))
        field._check_values()
        return field

    from_cupy = from_torch = from_numpy

    def _check_values(self) -> None:
        """Refuse what `from_numpy` has read, if no such field may hold it."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the field's arrays."""
        return np.result_type(self.precision.dtype, np.complex64 if self.element.is_complex else self.precision.dtype)

    def read_from(self, array: Any, layout: Layout | None = None, index: Buffer | None = None) -> None:
        """Fill the field from a contiguous device array, in which `layout` places the site numbered `index[x]`."""
        _gather(self, *self.external(array, layout, index))

    def write_to(self, array: Any, layout: Layout | None = None, index: Buffer | None = None) -> None:
        """The inverse of `read_from`."""
        _scatter(self, *self.external(array, layout, index))

    def external(self, array: Any, layout: Layout | None = None, index: Buffer | None = None) -> tuple[Buffer, Buffer]:
        """The array of `read_from` and its index, as a kernel takes them."""
        layout = layout or self._array_format()[1]
        wrapped = Buffer.wrap(self.lattice.sites, self.element, array, self.columns, layout)
        return wrapped, index or self.lattice.natural_index

    def to_array(self) -> Any:
        """This rank's box as a new NumPy array on the CPU, or CuPy array on a GPU. A missing parity is zero."""
        refuse_in_kernel()
        shape = self._array_format()[0]
        if self.ELEMENT is None and self.columns > 1:
            note_batch(shape, self.lattice)
        array = self.device.empty(prod(shape), self.dtype).reshape(shape)
        if self.sites.parity is not None:
            array.fill(0)
        self.write_to(array)
        return array

    def to_numpy(self, whole: bool | None = None) -> np.ndarray:
        """Under MPI this is the rank's box, or with `whole` the whole field, which all ranks must ask for together.

        A script that has passed whole arrays for this lattice gets whole arrays by default.
        """
        return self.device.to_host(self._exported(whole))

    def _exported(self, whole: bool | None) -> Any:
        return exported(self.to_array(), self._site_axis, self.lattice, whole)

    def to_cupy(self, whole: bool | None = None) -> Any:
        import cupy

        return cupy.asarray(self._exported(whole))

    def to_torch(self, whole: bool | None = None) -> Any:
        """A tensor on the field's own device."""
        import torch

        return torch.from_dlpack(self._exported(whole))

    def copy(self, precision: Type | None = None) -> Self:
        twin = self.like(precision)
        blas.copy(twin, self)
        return twin

    def norm2(self) -> np.ndarray:
        """The sum of |entry|² over the lattice, for each column."""
        return blas.norm2(self)

    def inner(self, other: Field) -> np.ndarray:
        """The sum of conj(self) other over the lattice, for each column."""
        return blas.inner(self, _products().matching(self, other))

    def __add__(self, other: Field) -> Self:
        return cast(Self, _products().added(self, other, 1))

    def __radd__(self, other: int) -> Self:
        """So that `sum` works."""
        return self.copy() if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: Field) -> Self:
        return cast(Self, _products().added(self, other, -1))

    def __neg__(self) -> Self:
        result = self.like()
        blas.combine(result, [(-1, self)])
        return result

    def __mul__(self, factor: Factor) -> Self:
        return cast(Self, _products().scaled(self, factor))

    def __truediv__(self, divisor: Factor) -> Self:
        return cast(Self, _products().scaled(self, divisor, divides=True))

    def __matmul__(self, other: Field | ArrayLike) -> Field:
        return cast(Field, _products().product(self, other))

    def __rmatmul__(self, matrix: ArrayLike) -> Field:
        return cast(Field, _products().product(matrix, self))

    def __getitem__(self, columns: int | slice | Sequence[int]) -> Field:
        """A copy of some columns. Of links, `U[mu]` is a copy of one direction."""
        refuse_in_kernel()
        return cast(Field, _products().part(self, columns))

    def __setitem__(self, columns: int | slice | Sequence[int], value: Field) -> None:
        refuse_in_kernel()
        _products().replace_part(self, columns, value)

    __rmul__ = __mul__
    __array_ufunc__ = None  # so that a NumPy number or array times a field comes here

    def __repr__(self) -> str:
        columns = f", {self.columns} columns" if self.columns > 1 else ""
        return f"<{type(self).__name__} on {self.lattice}{columns}, {self.dtype}, {self.device.name}>"
