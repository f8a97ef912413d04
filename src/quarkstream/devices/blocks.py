"""The one dense operation of the devices: many small complex matrices times gathered blocks of rows."""

from functools import lru_cache
from typing import Any

import numpy as np

from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.device import Device
from quarkstream.devices.work import count
from quarkstream.kernel.ir import F32, Type
from quarkstream.kernel.storage import Element, Layout

ROWS_PER_SITE = 4  # how kernels see a matrix: a "site" is this many rows
WIDTH_MULTIPLE = 8


class Rows(Buffer):
    """A C-ordered complex matrix [row, column] that kernels can treat as a field."""

    def __init__(self, sites: Sites, columns: int, precision: Type = F32, data: Any = None) -> None:
        element = Element((ROWS_PER_SITE,))
        layout = Layout.strided(element, (columns,), ROWS_PER_SITE * columns, 1)
        super().__init__(sites, element, precision, columns, layout, data)

    @classmethod
    def zeros(cls, device: Device, rows: int, columns: int, precision: Type = F32) -> "Rows":
        data = device.empty(2 * rows * columns, precision.dtype)
        data.fill(0)
        return cls(Sites(device, rows // ROWS_PER_SITE), columns, precision, data)

    @classmethod
    def of(cls, device: Device, matrix: Any) -> "Rows":
        """A contiguous complex64 device array [..., column], shared and not copied."""
        columns = matrix.shape[-1]
        return cls(Sites(device, matrix.size // columns // ROWS_PER_SITE), columns, F32, matrix.ravel().view("float32"))

    def matrix(self, *leading: int) -> Any:
        """The data as a device array [*leading, column]. A 16-bit complex number appears as a uint32."""
        return self.data.view("complex64" if self.precision is F32 else "uint32").reshape(*leading, self.columns)


@lru_cache(maxsize=64)
def _in_order(device: Device, blocks: int) -> Any:
    return device.asarray(np.arange(blocks, dtype=np.uint32))


class BlockMatrices:
    """Matrices [block, term, row, width], stored as the device multiplies them fastest: in its narrowest precision.

    `index[block, term]` says which block of `width` rows each matrix acts on; without it, block b acts on block b.
    `rough` matrices, which only precondition, may be stored in 8 bits.
    """

    def __init__(
        self, device: Device, matrices: Any, index: Any = None, conjugate: bool = False, rough: bool = False
    ) -> None:
        self.device, self.rough = device, rough
        self.blocks, self.terms, self.rows, self.width = matrices.shape
        if self.width % WIDTH_MULTIPLE or matrices.dtype.name not in ("complex64", "uint32"):
            raise ValueError(f"blocks must be as `Rows.matrix` gives them, and a multiple of {WIDTH_MULTIPLE} wide")
        index = _in_order(device, self.blocks) if index is None else index
        self.index = device.xp.ascontiguousarray(index.reshape(self.blocks, self.terms), "uint32")
        self.packed = device.pack_blocks(matrices, conjugate, rough)

    def multiply(self, out: Buffer, x: Buffer, addend: Buffer | None = None) -> None:
        """out[block] = addend[block] + the sum over terms of matrix times x[index[block, term]]."""
        self.device.submit(self.device.bind_block_product(self, out, x, addend))
        flops = 8 * self.blocks * self.terms * self.rows * self.width * x.columns
        count(flops, self.packed.nbytes + x.nbytes + out.nbytes, 0 if self.device.is_gpu else flops)
