"""Linear algebra on whole fields, column by column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.kernel import algebra
from quarkstream.kernel.ir import F32, F64, widest
from quarkstream.kernel.storage import COMPLEX
from quarkstream.kernel.tracer import Site, TracedArray


@Kernel
def clear(x: Site, out: Any) -> None:
    out[x] = 0


@Kernel
def copy(x: Site, out: Any, source: Any) -> None:
    out[x] = source[x]


@Kernel
def _combine(x: Site, out: Any, terms: Any) -> None:
    out[x] = sum(field[x] * (factor[x] if isinstance(factor, TracedArray) else factor) for factor, field in terms)


def combine(out: Buffer, terms: Sequence[tuple[Any, Buffer]]) -> None:
    """out = the sum of factor * field, in at least single precision. A factor is a number or Scalars."""
    _combine(out, terms, precision=widest([F32, out.precision, *(field.precision for _, field in terms)]))


@Kernel
def _copy_columns(x: Site, out: Any, first_out: Any, source: Any, first_source: Any) -> None:
    out[x, first_out + x.column] = source[x, first_source + x.column]


def copy_columns(out: Buffer, first_out: int, source: Buffer, first_source: int, count: int) -> None:
    """Copy `count` adjacent columns."""
    if not (0 <= first_out <= out.columns - count and 0 <= first_source <= source.columns - count):
        raise IndexError("columns out of range")
    if out is source and first_out == first_source:
        return
    _copy_columns(out, np.uint32(first_out), source, np.uint32(first_source), columns=count)


@Kernel
def norm2_into(x: Site, field: Any, total: Any) -> None:
    total.accumulate(algebra.norm2(field[x]))


@Kernel
def inner_into(x: Site, a: Any, b: Any, total: Any) -> None:
    total.accumulate(algebra.inner(a[x], b[x]))


def norm2(field: Buffer) -> np.ndarray:
    total = Scalars(field.device, field.columns)
    norm2_into(field, total, precision=F64)  # squares of single-precision entries can leave their range
    return total.get()


def inner(a: Buffer, b: Buffer) -> np.ndarray:
    total = Scalars(a.device, a.columns, COMPLEX)
    inner_into(a, b, total, precision=F64)
    return total.get()
