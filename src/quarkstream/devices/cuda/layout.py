"""How a field lies in GPU memory."""

from functools import cache
from math import gcd

from quarkstream.kernel.ir import F16, Type
from quarkstream.kernel.storage import Element, Layout


def gpu_compresses(precision: Type, columns: int) -> bool:
    return precision is not F16 or columns == 1


@cache
def gpu_layout(element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
    """[tile of sites, piece, site, column, 16 bytes of components], so a warp reads each piece in one sweep.

    In 16 bits, two columns alternate within a piece and form the two halves of a half2.
    """
    pack = 2 if kind is F16 and columns % 2 == 0 else 1
    piece = gcd(element.components, 16 // (kind.bytes * pack))
    site_stride = columns * piece
    offsets = tuple(c // piece * tile * site_stride + c % piece * pack for c in range(element.components))
    size = tile * columns * element.components
    return Layout(offsets, size, piece * pack, tile, site_stride, pack, pack - 1), size
