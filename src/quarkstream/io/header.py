"""What a gauge file says about itself, whatever its format."""

from dataclasses import dataclass
from math import prod

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.io.checksums import Checksum, RotatedCrcs
from quarkstream.io.orders import NATURAL, Order

Dims = tuple[int, int, int, int]
_OTHER_FIELDS: dict[float, str] = {  # by their real numbers at a site
    **{8 * colours**2: f"SU({colours}) links" for colours in (2, 4, 5)},
    288: "a quark propagator",
    24: "a quark field",
}


@dataclass(frozen=True)
class Header:
    """`checksum`, `plaquette` and `link_trace` are None where the file does not state them."""

    format: str
    dims: Dims
    dtype: np.dtype  # of a real number, with the file's byte order
    offset: int = 0  # of the first link
    order: Order = NATURAL
    algorithm: Checksum = RotatedCrcs()  # noqa: RUF009  It also identifies files that have no checksum.
    checksum: tuple[int, ...] | None = None
    plaquette: float | None = None
    link_trace: float | None = None
    tolerance: float = 1e-5  # text headers have as few as six digits, and may have been summed in single precision
    is_plaquette_a_remark: bool = False  # free text, which some programs get wrong
    boundary: str = "periodic"  # for writing only: readers ask the links

    @property
    def precision(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of the links."""
        return self.order.numbers(self.dims) * self.dtype.itemsize

    def filling(self, size: int, unit: str = "bytes") -> "Header":
        """This header, if its links take exactly `size` bytes. The error counts in bytes or in "numbers"."""
        if size == self.nbytes:
            return self
        each, dims = 1 if unit == "bytes" else self.dtype.itemsize, show_dims(self.dims)
        widths = (8, 4) if unit == "bytes" else (each,)
        others = (_OTHER_FIELDS.get(size / (prod(self.dims) * width)) for width in widths)
        if content := next(filter(None, others), None):
            raise InputError(f"the file has the size of {content} on a {dims} lattice, not of an SU(3) gauge field")
        wrong = "its header is wrong" if self.offset else "the dimensions are wrong"
        cause = f"is truncated, or {wrong}" if size < self.nbytes else f"is longer than it should be, or {wrong}"
        lattice = f"a {self.precision}-bit {dims} lattice" if unit == "bytes" else f"a {dims} lattice"
        raise InputError(f"the file {cause}: {lattice} has {self.nbytes // each} {unit} of links, not {size // each}")


def stated_integer(name: str, text: str, base: int = 10) -> int:
    try:
        return int(text, base)
    except ValueError:
        raise InputError(f"the header's {name} is {text[:40]!r}, not a whole number") from None


def stated_real(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"the header's {name} is {text[:40]!r}, not a number") from None
