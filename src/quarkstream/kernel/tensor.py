"""The arrays of symbolic numbers that kernels compute with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quarkstream.errors import KernelError

# These go by the dtype, and so would take the entries for finite real numbers.
MISLED_BY_OBJECTS: set[Any] = {
    *(np.iscomplex, np.iscomplexobj, np.isrealobj, np.nan_to_num, np.real_if_close, np.correlate, np.cov, np.angle)
}
_PLAIN_ARRAY = np.empty(0)


def as_tensor(array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    """What NumPy has made from symbolic numbers: a Tensor if it is an array of them."""
    if not isinstance(array, np.ndarray):
        return array
    return array[()] if array.ndim == 0 else array.view(Tensor if array.dtype == object else np.ndarray)


def numpy_function(_: Any, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    """The `__array_function__` of symbolic numbers and their arrays."""
    if function in MISLED_BY_OBJECTS:
        raise KernelError(f"np.{function.__name__} does not work on a kernel's numbers")
    return as_tensor(_PLAIN_ARRAY.__array_function__(function, (np.ndarray,), arguments, keywords))


class Tensor(np.ndarray[Any, Any]):
    """An object array with a right `real` and `imag`. NumPy's own are the array itself and zero."""

    on_change: Callable[[], None] | None  # called after an assignment to it, or to a view of it
    __array_wrap__ = staticmethod(as_tensor)  # type: ignore[assignment]
    __array_function__ = numpy_function  # type: ignore[assignment]

    def __array_finalize__(self, source: Any) -> None:
        self.on_change = getattr(source, "on_change", None)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if self.on_change:
            self.on_change()

    @property  # type: ignore[misc]
    def real(self) -> Any:
        return np.frompyfunc(lambda z: z.real, 1, 1)(self)

    @property  # type: ignore[misc]
    def imag(self) -> Any:
        return np.frompyfunc(lambda z: z.imag, 1, 1)(self)
