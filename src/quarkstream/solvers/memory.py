"""Whether work fits the memory of all ranks, and the batch of columns that does."""

from copy import copy
from math import ceil
from typing import TypeVar

from quarkstream.devices import Buffer
from quarkstream.errors import OutOfMemoryError
from quarkstream.lattice import Lattice

MOST_COLUMNS = 16  # wider batches save little more link traffic, and fit the caches worse
_MARGIN = 1.05
SomeBuffer = TypeVar("SomeBuffer", bound=Buffer)


def _room_for(lattice: Lattice, size: float) -> float:
    """The least that any rank has, so that all decide alike."""
    return min(lattice.ranks.gather(lattice.device.room_for(_MARGIN * size))) / _MARGIN


def fits(lattice: Lattice, size: float) -> bool:
    """On all ranks."""
    return max(lattice.ranks.gather(size)) <= _room_for(lattice, size)


def require_memory(lattice: Lattice, size: float, purpose: str) -> None:
    size, free = max(lattice.ranks.gather(size)), _room_for(lattice, size)
    if size > free:
        raise OutOfMemoryError(
            f"{purpose} on {lattice} needs {size / 1e9:.3g} GB of memory, "
            f"but {lattice.device.name} has {free / 1e9:.3g} GB free"
        )


def batch_width(lattice: Lattice, columns: int, fixed: float, per_column: float, group: int = 1) -> int:
    """The widest even batch that fits, evened out over the batches. It holds whole groups of columns."""
    if group > 1:
        vectors = min(columns, MOST_COLUMNS) // group
        return group * batch_width(lattice, max(vectors, 1), fixed, group * per_column)
    require_memory(lattice, fixed + per_column, "solving for one column")
    fixed, per_column = max(lattice.ranks.gather((fixed, per_column)))
    free = _room_for(lattice, fixed + min(columns, MOST_COLUMNS) * per_column)
    fitting = min(int((free - fixed) // per_column), MOST_COLUMNS)
    if columns <= fitting:
        return columns
    fitting = max(fitting // 2 * 2, 1)
    batches = ceil(columns / fitting)
    width = ceil(columns / batches)
    return min(width + width % 2, fitting)


def overlaid(buffer: SomeBuffer, scratch: Buffer) -> SomeBuffer:
    """A buffer of the same kind in the memory of `scratch`, which is at least as large and not in use meanwhile."""
    twin, data = copy(buffer), scratch.data.view(buffer.data.dtype)[: buffer.data.size]
    Buffer.__init__(twin, buffer.sites, buffer.element, buffer.precision, buffer.columns, buffer.layout, data)
    return twin
