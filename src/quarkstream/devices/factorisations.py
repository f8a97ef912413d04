"""Factorisations of stacks of small matrices, by NumPy or CuPy."""

from typing import Any

from quarkstream.devices.device import Device
from quarkstream.devices.rehearsal import invertible


def inverse(device: Device, matrices: Any) -> Any:
    return device.xp.linalg.inv(invertible(device, matrices))


def cholesky(device: Device, matrices: Any) -> Any:
    """The lower factors."""
    return device.xp.linalg.cholesky(invertible(device, matrices))
