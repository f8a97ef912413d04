"""Functions of fields, site by site. A Propagator is a 12×12 matrix; any other field's columns are a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel
from quarkstream.errors import InputError
from quarkstream.kernel import algebra
from quarkstream.kernel.storage import SPINOR
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice.field import Field
from quarkstream.lattice.products import COLOURS, SPINS, arithmetic, describe, is_propagator, result_of
from quarkstream.lattice.qcd_fields import Propagator

_COLUMNS = Propagator.COLUMNS


@Kernel
def _map(x: Site, out: TracedArray, field: TracedArray, function: Callable[[Any], Any]) -> None:
    out[x] = function(field[x])


@Kernel
def _map_propagator(x: Site, out: TracedArray, S: TracedArray, function: Callable[[Any], Any]) -> None:
    """`function` sees the 12×12 matrix."""
    result = function(np.stack([S[x, column].ravel() for column in range(_COLUMNS)], axis=1))
    for column in range(out.columns):
        out[x, column] = result[:, column].reshape(SPINOR.shape) if out.columns > 1 else result


def _conjugate(tensor: Any) -> Any:
    return np.conj(tensor)


def _transpose(matrix: Any) -> Any:
    return matrix.swapaxes(-1, -2)


def _adjoint(matrix: Any) -> Any:
    return np.conj(_transpose(matrix))


def _trace(matrix: Any) -> Any:
    return np.trace(matrix, axis1=-2, axis2=-1)


def _spin_trace(matrix: Any) -> Any:
    return np.trace(matrix.reshape(SPINS, COLOURS, SPINS, COLOURS), axis1=0, axis2=2)


def _colour_trace(matrix: Any) -> Any:
    return np.trace(matrix.reshape(SPINS, COLOURS, SPINS, COLOURS), axis1=1, axis2=3)


def _entrywise(name: str, field: Field, function: Callable[[Any], Any], stays_complex: bool) -> Field:
    require_type(field, Field, name)
    out = result_of([field], field.element.shape, stays_complex and field.element.is_complex)
    _map(out, field, function)
    return out


def conjugate(field: Field) -> Field:
    """The complex conjugate of each entry."""
    return _entrywise("conjugate", field, _conjugate, True)


def real(field: Field) -> Field:
    """The real part of each entry, as a real field."""
    return _entrywise("real", field, algebra.real, False)


def imag(field: Field) -> Field:
    """The imaginary part of each entry, as a real field."""
    return _entrywise("imag", field, algebra.imag, False)


def _of_matrix(name: str, field: Field, function: Callable[[Any], Any], keeps_shape: bool) -> Field:
    require_type(field, Field, name)
    shape = field.element.shape
    if is_propagator(field):
        return _of_propagator(name, field, function, SPINOR.shape if keeps_shape else ())
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InputError(f"{name} needs a Propagator or square matrices, not {describe(field)}")
    out = result_of([field], shape if keeps_shape else shape[:-2], field.element.is_complex)
    _map(out, field, function, precision=arithmetic(field))
    return out


def _of_propagator(name: str, S: Field, function: Callable[[Any], Any], shape: tuple[int, ...]) -> Field:
    if not is_propagator(S):
        raise InputError(f"{name} needs a Propagator, not {describe(S)}")
    out = result_of([S], shape, True, _COLUMNS if shape == SPINOR.shape else 1)
    _map_propagator(out, S, function, precision=arithmetic(S), columns=1)
    return out


def adjoint(field: Field) -> Field:
    """The conjugate transpose of a Propagator or a field of matrices. Of a field of numbers, the conjugate."""
    require_type(field, Field, "adjoint")
    return _of_matrix("adjoint", field, _adjoint, True) if field.element.shape else conjugate(field)


def transpose(field: Field) -> Field:
    """Of a Propagator, in spin and colour, or of a field of matrices."""
    return _of_matrix("transpose", field, _transpose, True)


def trace(field: Field) -> Field:
    """A field of numbers from a Propagator or a field of matrices."""
    return _of_matrix("trace", field, _trace, False)


def spin_trace(S: Field) -> Field:
    """A field of 3×3 colour matrices."""
    return _of_propagator("spin_trace", S, _spin_trace, (COLOURS, COLOURS))


def colour_trace(S: Field) -> Field:
    """A field of 4×4 spin matrices."""
    return _of_propagator("colour_trace", S, _colour_trace, (SPINS, SPINS))


@Kernel
def _site_inner(x: Site, out: TracedArray, a: TracedArray, b: TracedArray) -> None:
    out[x] = algebra.inner(a[x], b[x])


def site_inner(a: Field, b: Field) -> Field:
    """The sum of conj(a) b over the entries of each site and column."""
    for field in (a, b):
        require_type(field, Field, "site_inner")
    if a.element.shape != b.element.shape:
        raise InputError(f"site_inner needs fields of one shape, not {describe(a)} and {describe(b)}")
    out = result_of([a, b], (), a.element.is_complex or b.element.is_complex)
    _site_inner(out, a, b, precision=arithmetic(a, b))
    return out
