"""The errors that users see. The command line prints each as one line, with no traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["ConvergenceError", "DeviceError", "InputError", "KernelError", "OutOfMemoryError", "QuarkstreamError"]


class QuarkstreamError(Exception):
    """Base of every error that is not a bug in quarkstream."""


class InputError(QuarkstreamError, ValueError):
    """An argument, option or file is wrong."""


class DeviceError(QuarkstreamError, RuntimeError):
    """The device that was asked for cannot be used."""


class OldCardError(DeviceError):
    """There is a GPU, but the installed CUDA has dropped it. "auto" does not hide this by taking the CPU."""


class OutOfMemoryError(QuarkstreamError, MemoryError):
    """The job needs more memory than the device has free."""


class ConvergenceError(QuarkstreamError, ArithmeticError):
    """An iteration missed its tolerance."""


class KernelError(QuarkstreamError, TypeError):
    """A kernel does something that cannot be compiled."""


@contextmanager
def naming(path: os.PathLike[str]) -> Iterator[None]:
    """Put the file's name in front of errors."""
    try:
        yield
    except (InputError, OutOfMemoryError, ConvergenceError) as error:
        raise type(error)(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
