"""Devices allocate, compile, launch and replay. They know no physics."""

from quarkstream.devices.buffer import Buffer, Scalars, Sites, Table
from quarkstream.devices.device import Device, Program
from quarkstream.devices.launch import Kernel
from quarkstream.devices.registry import get_device

__all__ = ["Buffer", "Device", "Kernel", "Program", "Scalars", "Sites", "Table", "get_device"]
