"""Turns a Python function into a kernel that can be called on device arrays."""

from collections.abc import Callable
from functools import cache, lru_cache, update_wrapper
from typing import Any

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.device import Launch, launch_on
from quarkstream.devices.traces import traced_once
from quarkstream.errors import InputError, KernelError
from quarkstream.kernel.hazards import check_columns
from quarkstream.kernel.ir import F64, Type, widest
from quarkstream.kernel.trace import Trace
from quarkstream.kernel.tracer import Constants, Group, Number, Signature, Site, Slot

_slot = cache(Slot)  # every launch would make these anew
_MOST_CONSTANTS = 4096


@lru_cache(maxsize=4096)
def _check_columns(traced: Trace, *numbers: float) -> None:
    check_columns(traced, dict(zip(traced.column_numbers, numbers)))


def _first_field(buffers: list[Buffer]) -> Buffer:
    return next((buffer for buffer in buffers if buffer.storage.per_site), buffers[0])


def launch_trace(traced: Trace, buffers: list[Buffer], numbers: list[float], over: Sites | None = None) -> None:
    """Launch what `Kernel.trace` returned, by default on the sites of the first field, and count its work."""
    if traced.column_numbers:
        _check_columns(traced, *[numbers[position] for position in traced.column_numbers])
    first = buffers[0]
    sites = over or (first if first.layout.tile_stride else _first_field(buffers)).sites
    launch_on(Launch(traced, sites, buffers, numbers))
    for slot in traced.summed:
        if (total := buffers[slot]).group > 1:
            _add_groups(total, total.group, columns=total.columns // total.group)


class Kernel:
    """A function of one site, `function(x, *arguments)`, that runs on all sites and columns when called.

    Buffers become arrays in the kernel, and floats, complex numbers and `np.uint32` become run-time numbers. Tuples,
    named or not, may hold any of these. Every other argument, such as a NumPy array, is a constant, and a new value
    compiles a new kernel.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        update_wrapper(self, function)

    def __call__(
        self, *arguments: Any, over: Sites | None = None, precision: Type | None = None, columns: int | None = None
    ) -> None:
        """Launch the kernel.

        By default it runs over the sites of its first field and the most columns of any buffer, in the widest
        precision of its fields.
        """
        traced, buffers, numbers = self.trace(*arguments, precision=precision, columns=columns)
        launch_trace(traced, buffers, numbers, over)

    def trace(
        self, *arguments: Any, precision: Type | None = None, columns: int | None = None
    ) -> tuple[Trace, list[Buffer], list[float]]:
        """The trace for these arguments, with the buffers and numbers that fill its slots."""
        buffers: list[Buffer] = []
        numbers: list[float] = []
        described = tuple([_describe(argument, buffers, numbers) for argument in arguments])
        if not buffers:
            raise KernelError(f"{self.function.__name__} needs at least one field")
        device = buffers[0].device
        for buffer in buffers:
            if buffer.device is not device:
                raise InputError(f"fields on {device.name} and on {buffer.device.name} cannot be combined")
        storages = tuple([buffer.storage for buffer in buffers])
        precision = precision or widest([s.type for s in storages if s.per_site and s.type.is_float] or [F64])
        if columns is None:
            columns = max([storage.columns for storage in storages])
        elif type(columns) is not int or columns < 1:
            columns = whole_number("columns", columns, 1)
        signature = Signature(
            self.function, described, storages, device.arithmetic(precision), columns, device.registers
        )
        return traced_once(signature), buffers, numbers


@Kernel
def _add_groups(x: Site, totals: Any, size: int) -> None:
    members = [x.column * size + member for member in range(size)]
    total = sum(totals[x, column] for column in members)
    for column in members:
        totals[x, column] = total


def _describe(argument: Any, buffers: list[Buffer], numbers: list[float]) -> Any:
    if argument is None or type(argument) in (int, bool):
        return argument
    if isinstance(argument, Buffer):
        if argument not in buffers:
            buffers.append(argument)
        return _slot(buffers.index(argument))
    if isinstance(argument, (tuple, list)):
        kind = type(argument) if hasattr(argument, "_fields") else tuple
        return Group(kind, tuple([_describe(item, buffers, numbers) for item in argument]))
    if isinstance(argument, (complex, np.complexfloating)):
        numbers += [float(argument.real), float(argument.imag)]
        return Number(len(numbers) - 2, "complex")
    if isinstance(argument, (float, np.floating, np.uint32)):
        numbers.append(float(argument))
        return Number(len(numbers) - 1, "integer" if isinstance(argument, np.uint32) else "real")
    if isinstance(argument, np.ndarray):
        if argument.dtype.kind not in "biufc" or argument.size > _MOST_CONSTANTS:
            raise KernelError(f"an array for a kernel holds at most {_MOST_CONSTANTS} numbers: make it a Field")
        return Constants(argument.dtype.str, argument.shape, argument.tobytes())
    return argument
