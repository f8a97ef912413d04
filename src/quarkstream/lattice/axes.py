"""Tells whether the array of a user's own element starts with an axis of columns. Its shape alone may not say."""

from quarkstream.errors import InputError
from quarkstream.kernel.storage import Element
from quarkstream.lattice.geometry import Lattice

Shape = tuple[int, ...]
_batches_handed_out: set[Shape] = set()


def note_batch(shape: Shape, lattice: Lattice) -> None:
    """An array of this shape, with columns first, is about to reach the user."""
    _batches_handed_out.update([shape, (shape[0], *lattice.shape, *shape[5:])])


def _is_usual(sites: Shape) -> bool:
    t, z, y, x = sites
    return t >= z == y == x and t % 2 == x % 2 == 0


def has_columns(shape: Shape, lattice: Lattice | None, element: Element | None) -> bool:
    """`element` decides, or else `lattice`. Without them there are no columns, and signs of some are refused."""
    if element is not None:
        leading = len(shape) - len(element.shape)
        if leading not in (4, 5) or shape[leading:] != tuple(element.shape):
            raise InputError(f"an array of shape {shape} has not the axes [t, z, y, x] and then {element.shape}")
        return leading == 5
    if len(shape) < 5:
        return False
    if lattice is not None:
        plain, batch = (sites in (lattice.shape, lattice.local_shape) for sites in (shape[:4], shape[1:5]))
        if not (plain and batch):
            return batch
    if shape in _batches_handed_out or (_is_usual(shape[1:5]) and not _is_usual(shape[:4])):
        raise InputError(
            f"an array of shape {shape} may hold {shape[0]} columns or one: "
            f"pass element=Element({shape[5:]}) or element=Element({shape[4:]}), with False after it if it is real"
        )
    return False
