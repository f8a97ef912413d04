"""Mends what Python and NumPy would get wrong about symbolic numbers without a word, while a user's kernel runs.

`np.array([z, w])` is a plain object array, and NumPy has no hook through which entries can choose the class of their
array. So the few attributes that it misleads are replaced, and put back afterwards. Other threads see no difference.
"""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import numpy as np

from quarkstream.kernel.tensor import MISLED_BY_OBJECTS, Tensor

_is_lent = ContextVar("lent", default=False)
_lock = threading.RLock()


def class_for_users(stands_for: Callable[[Any], type]) -> Any:
    """A `__class__` with which users' `isinstance` sees the kind of number that a symbolic one stands for."""

    def get(number: Any) -> type:
        is_users = _is_lent.get() and not sys._getframe(1).f_globals.get("__name__", "").startswith("quarkstream.")
        return stands_for(number) if is_users else type(number)

    return property(get)


def _is_symbolic(array: np.ndarray) -> bool:
    return _is_lent.get() and array.dtype == object


def _part(name: str) -> property:
    """Tensor's `real` or `imag`."""
    original = getattr(np.ndarray, name)

    def get(array: np.ndarray) -> Any:
        return getattr(array.view(Tensor), name) if _is_symbolic(array) else original.__get__(array)

    return property(get, original.__set__)


def _on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its lists and plain arrays of symbolic numbers as Tensors, which refuse it."""

    def tensor(argument: Any) -> Any:
        is_array = _is_lent.get() and isinstance(argument, list | tuple | np.ndarray)
        return array.view(Tensor) if is_array and _is_symbolic(array := np.asarray(argument)) else argument

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(tensor, arguments), **{name: tensor(value) for name, value in keywords.items()})

    return call


def _adjoint(matrix: Any, original: Callable[[Any], Any] = np.matrix.getH) -> Any:
    return matrix.T.conj() if _is_symbolic(matrix) else original(matrix)


# They are made once, so that nothing which Python has cached of them is ever freed.
_LENT: dict[Any, dict[str, Any]] = {
    np: {function.__name__: _on_tensors(function) for function in MISLED_BY_OBJECTS},
    np.matrix: {"H": property(_adjoint), "getH": _adjoint},
}
if np.array([1j], object).imag[0] != 1:  # before NumPy 2.5
    _LENT[np.ndarray] = {"real": _part("real"), "imag": _part("imag")}


def _install(attributes: dict[Any, dict[str, Any]]) -> None:
    for owner, values in attributes.items():
        if owner is np.ndarray:  # a built-in type, which refuses setattr
            gc.get_referents(vars(owner))[0].update(values)
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
        else:
            for name, value in values.items():
                setattr(owner, name, value)


@contextmanager
def lent_to_users() -> Iterator[None]:
    with _lock:
        originals = {owner: {name: vars(owner)[name] for name in values} for owner, values in _LENT.items()}
        token = _is_lent.set(True)
        try:
            _install(_LENT)
            yield
        finally:
            _is_lent.reset(token)
            _install(originals)
