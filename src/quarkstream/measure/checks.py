"""Checks on the arguments of measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.errors import InputError
from quarkstream.kernel.storage import SPINOR
from quarkstream.lattice import Field, Lattice


def check_site(name: str, position: Sequence[int], lattice: Lattice) -> tuple[int, ...]:
    if np.shape(np.asarray(position, object)) != (4,):
        raise InputError(f"{name} must be four whole numbers (x, y, z, t), not {position!r}")
    return tuple(
        whole_number(f"{axis} of {name}", value, most=extent - 1)
        for axis, value, extent in zip("xyzt", position, lattice.dims)
    )


def check_momenta(name: str, momenta: Any, many: bool = True) -> np.ndarray:
    """One momentum, or a list of them, as an array whose last axis is (px, py, pz)."""
    try:
        array = np.array(momenta, float)
        if array.shape[-1:] == (3,) and array.ndim <= 1 + many and array.size and np.isfinite(array).all():
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be (px, py, pz) in units of 2 pi/L{', or a list of them' * many}, not {momenta!r}")


def check_propagators(*fields: Field, columns: Sequence[int] = (12,)) -> None:
    """They must be whole quark fields that match, with one of the given numbers of columns."""
    for field in fields:
        if not isinstance(field, Field) or field.element != SPINOR or field.columns not in columns:
            found = repr(field) if isinstance(field, Field) else type(field).__name__
            raise InputError(f"this contraction needs a Propagator, not {found}")
        if field.sites is not fields[0].lattice.sites or field.columns != fields[0].columns:
            raise InputError(f"{fields[0]!r} and {field!r} must have the same columns, on all sites of one lattice")
