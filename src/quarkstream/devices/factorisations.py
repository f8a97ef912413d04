"""Factorisations of stacks of small matrices, by NumPy or CuPy."""

from typing import Any

from quarkstream.devices.device import Device
from quarkstream.devices.rehearsal import invertible


def inverse(device: Device, matrices: Any) -> Any:
    device.dense_work("inverse", 8 * matrices.size * matrices.shape[-1], 2 * matrices.nbytes)
    return device.xp.linalg.inv(invertible(device, matrices))


def cholesky(device: Device, matrices: Any) -> Any:
    """The lower factors."""
    device.dense_work("cholesky", 4 / 3 * matrices.size * matrices.shape[-1], 2 * matrices.nbytes)
    return device.xp.linalg.cholesky(invertible(device, matrices))
