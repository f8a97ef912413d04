"""The operators of fields, site by site: sums, factors, matrix products and the choice of columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import where
from quarkstream.kernel.ir import F32, Type, widest
from quarkstream.kernel.storage import COMPLEX, LINKS, REAL, SPINOR, Element
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import blas
from quarkstream.lattice.field import Field
from quarkstream.lattice.qcd_fields import Propagator, Spinor

SPINS, COLOURS = SPINOR.shape
Numbers = tuple[tuple[Any, ...], ...]  # a matrix of run-time numbers, so that all gamma matrices share one kernel


def is_propagator(field: Any) -> bool:
    return isinstance(field, Propagator) and field.columns == Propagator.COLUMNS


def describe(operand: Any) -> str:
    if isinstance(operand, Field):
        return "a Propagator" if is_propagator(operand) else f"a field of shape {operand.element.shape}"
    return f"an array of shape {np.shape(operand)}"


def arithmetic(*fields: Field) -> Type:
    return widest([F32, *(field.precision for field in fields)])


def result_of(fields: Sequence[Field], shape: tuple[int, ...], is_complex: bool, columns: int | None = None) -> Field:
    """An uncleared field on the sites that `fields` share, of the class of one that has its shape and columns."""
    if any(field.lattice is not fields[0].lattice for field in fields):
        raise InputError(f"{' and '.join(map(repr, fields))} cannot be combined, as their lattices differ")
    halves = {field.sites for field in fields if field.sites.parity is not None}
    if len(halves) > 1:
        raise InputError("fields on even and on odd sites cannot be combined")
    if columns is None:
        columns = max(field.columns for field in fields)
        if any(field.columns not in (1, columns) for field in fields):
            raise InputError(f"fields of {' and '.join(str(f.columns) for f in fields)} columns cannot be combined")
    element = Element(shape, is_complex)
    sites, precision = halves.pop() if halves else fields[0].sites, widest(field.precision for field in fields)
    model = next((f for f in fields if (f.sites, f.element, f.columns) == (sites, element, columns)), None)
    kind = Spinor if element == SPINOR else Field
    out = kind.empty(sites, element, precision, columns) if model is None else model.like(precision)
    out.from_open_field = any(field.from_open_field for field in fields)
    return out


def matching(field: Field, other: Any) -> Field:
    if not isinstance(other, Field) or (other.element.shape, other.columns) != (field.element.shape, field.columns):
        raise InputError(f"{field!r} and {other!r:.100} cannot be combined")
    return other


def added(a: Field, b: Field, sign: int) -> Field:
    """a + b or a - b."""
    if matching(a, b).sites.parity is not None and a.sites.parity is None:
        raise InputError("a field on one parity cannot be added to one on all sites")
    out = result_of([a, b], a.element.shape, a.element.is_complex or b.element.is_complex)
    blas.combine(out, [(1, a), (sign, b)])
    return out


def _numbers(given: Any, purpose: str) -> np.ndarray:
    array = np.asarray(given.get() if hasattr(given, "__cuda_array_interface__") else given)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{purpose} needs numbers or a field, not {given!r:.60}")
    return array.astype(complex if array.dtype.kind == "c" else float)


@Kernel
def _scale(x: Site, out: TracedArray, field: TracedArray, factor: TracedArray, divides: bool) -> None:
    out[x] = field[x] / factor[x] if divides else field[x] * factor[x]


def scaled(field: Field, factor: Any, divides: bool = False) -> Field:
    """Times or over a number, one for each column, or a field of numbers."""
    if isinstance(factor, Field):
        if factor.element.shape and not field.element.shape and not divides:
            field, factor = factor, field
        if factor.element.shape:
            raise InputError(f"* and / need a field of numbers, not {describe(factor)}: matrices multiply with @")
        out = result_of([field, factor], field.element.shape, field.element.is_complex or factor.element.is_complex)
        _scale(out, field, factor, divides, precision=arithmetic(field, factor))
        return out
    values = _numbers(factor, "a factor")
    if values.shape not in ((), (1,), (field.columns,)):
        raise InputError(f"a factor is one number or one for each of {field.columns} columns, not {describe(values)}")
    if divides and not values.all():
        raise ZeroDivisionError("a field is divided by zero")
    values, is_complex = 1 / values if divides else values, values.dtype.kind == "c"
    out = result_of([field], field.element.shape, field.element.is_complex or is_complex)
    if values.size == 1:
        blas.combine(out, [(values.item(), field)])
    else:
        blas.combine(out, [(Scalars(field.device, field.columns, COMPLEX if is_complex else REAL).set(values), field)])
    return out


def _entries(x: Site, matrix: TracedArray | Numbers) -> Any:
    return matrix[x] if isinstance(matrix, TracedArray) else np.array(matrix, object)


def _chosen(index: Any, options: Sequence[Any]) -> Any:
    choice = options[0]
    for position, option in enumerate(options[1:], 1):
        choice = where(index == position, option, choice)
    return choice


@Kernel
def _product(x: Site, out: TracedArray, left: TracedArray | Numbers, right: TracedArray | Numbers) -> None:
    out[x] = _entries(x, left) @ _entries(x, right)


@Kernel
def _times_colours(x: Site, out: TracedArray, matrix: TracedArray | Numbers, quark: TracedArray) -> None:
    out[x] = quark[x] @ _entries(x, matrix).T


@Kernel
def _mix_source_spins(x: Site, out: TracedArray, S: TracedArray, matrix: TracedArray | Numbers) -> None:
    spin, colour = x.column // COLOURS, x.column % COLOURS
    weights = _chosen(spin, _entries(x, matrix).T)
    out[x] = sum(S[x, COLOURS * other + colour] * weights[other] for other in range(SPINS))


@Kernel
def _mix_source_colours(x: Site, out: TracedArray, S: TracedArray, matrix: TracedArray | Numbers) -> None:
    spin, colour = x.column // COLOURS, x.column % COLOURS
    weights = _chosen(colour, _entries(x, matrix).T)
    out[x] = sum(S[x, COLOURS * spin + other] * weights[other] for other in range(COLOURS))


@Kernel
def _propagator_times(x: Site, out: TracedArray, S: TracedArray, quark: TracedArray) -> None:
    out[x] = sum(S[x, column] * weight for column, weight in enumerate(quark[x].ravel()))


def product(left: Any, right: Any) -> Field:
    """left @ right. One of them may be a constant matrix. A matrix acts on spin if it is 4×4, and on colour if 3×3."""
    left, right = (side if isinstance(side, Field) else _numbers(side, "@") for side in (left, right))
    fields = [side for side in (left, right) if isinstance(side, Field)]
    a, b = (side.element.shape if isinstance(side, Field) else side.shape for side in (left, right))
    is_complex = any(side.dtype.kind == "c" for side in (left, right))
    is_quark = isinstance(right, Field) and b == SPINOR.shape
    if is_propagator(left) and is_quark:
        kernel, out = _propagator_times, result_of(fields[::-1], b, True, right.columns)
    elif is_propagator(left) and b in ((SPINS, SPINS), (COLOURS, COLOURS)) and getattr(right, "columns", 1) == 1:
        kernel, out = _mix_source_spins if b[0] == SPINS else _mix_source_colours, result_of(fields, a, True)
    elif is_quark and a == (COLOURS, COLOURS):
        kernel, out = _times_colours, result_of(fields, b, is_complex)
    elif len(a) == 2 and len(b) in (1, 2) and a[1] == b[0] and not (isinstance(left, Field) and a == SPINOR.shape):
        kernel, out = _product, result_of(fields, (a[0], *b[1:]), is_complex)
    else:
        hint = ": take one direction, as in U[mu]" * (LINKS.shape in (a, b))
        raise InputError(f"{describe(left)} @ {describe(right)} is not a product of matrices{hint}")
    operands = (side if isinstance(side, Field) else side.tolist() for side in (left, right))
    kernel(out, *operands, precision=arithmetic(*fields), columns=out.columns)
    return out


def _positions(key: Any, count: int, name: str) -> list[int]:
    """What a whole number, a slice or a list chooses, as in NumPy."""
    try:
        chosen = np.atleast_1d(np.arange(count)[key])
    except (IndexError, TypeError):
        chosen = np.zeros(0, int)
    if key is None or chosen.ndim != 1 or not chosen.size:
        raise IndexError(f"the {name} of this field are 0 to {count - 1}, not {key!r:.60}")
    return chosen.tolist()  # type: ignore[no-any-return]


def _runs(columns: list[int]) -> list[tuple[int, int, int]]:
    """The place, first column and length of each stretch that can be copied at once."""
    if columns == list(range(columns[0], columns[0] + len(columns))):
        return [(0, columns[0], len(columns))]
    return [(place, column, 1) for place, column in enumerate(columns)]


@Kernel
def _take_direction(x: Site, link: TracedArray, U: TracedArray, mu: int) -> None:
    link[x] = U[x][mu]


@Kernel
def _put_direction(x: Site, U: TracedArray, link: TracedArray, mu: int) -> None:
    U[x][mu] = link[x]


def _direction(key: Any) -> int:
    if not isinstance(key, int | np.integer):
        raise IndexError(f"links are chosen by one direction, 0 to 3, not by {key!r:.60}")
    return _positions(key, 4, "directions")[0]


def part(field: Field, key: Any) -> Field:
    """A copy of some columns, or of one direction's links."""
    if field.element == LINKS and field.columns == 1:
        mu, link = _direction(key), result_of([field], LINKS.shape[1:], True)
        _take_direction(link, field, mu)
        return link
    columns = _positions(key, field.columns, "columns")
    out = result_of([field], *field.element, len(columns))
    for place, column, count in _runs(columns):
        blas.copy_columns(out, place, field, column, count)
    return out


def replace_part(field: Field, key: Any, value: Any) -> None:
    is_link = field.element == LINKS and field.columns == 1
    columns = [0] if is_link else _positions(key, field.columns, "columns")
    element = Element(LINKS.shape[1:]) if is_link else field.element
    fits = isinstance(value, Field) and (value.sites, value.columns) == (field.sites, len(columns))
    if not fits or value.element != element:
        raise InputError(f"this part of {field!r} takes {len(columns)} columns of shape {element.shape} on its sites")
    if is_link:
        _put_direction(field, value, _direction(key))
        return
    value = value.copy() if value is field else value
    for place, column, count in _runs(columns):
        blas.copy_columns(field, column, value, place, count)
