"""What a gauge file says about itself, whatever its format."""

from dataclasses import dataclass

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.io.checksums import Checksum, RotatedCrcs
from quarkstream.io.orders import NATURAL, Order

Dims = tuple[int, int, int, int]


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

    @property
    def precision(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of the links."""
        return self.order.numbers(self.dims) * self.dtype.itemsize

    def filling(self, size: int) -> "Header":
        """This header, if its links take exactly `size` bytes."""
        if size != self.nbytes:
            cause = "is truncated, or its header is wrong" if size < self.nbytes else "is longer than its header says"
            lattice = f"a {self.precision}-bit {show_dims(self.dims)} lattice"
            raise InputError(f"the file {cause}: {lattice} has {self.nbytes} bytes of links, not {size}")
        return self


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
