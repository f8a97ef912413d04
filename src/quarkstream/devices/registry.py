"""Finds a device by name."""

import re
import threading
from functools import cache
from pathlib import Path

from quarkstream.devices.device import Device
from quarkstream.errors import DeviceError, InputError, OldCardError
from quarkstream.launcher import place_on_node

_lock = threading.RLock()


def get_device(name: "str | Path | Device" = "auto") -> Device:
    """The device called "cpu", "cuda" or "cuda:N". "auto" is a GPU if there is one, else the CPU.

    Under MPI, "cuda" deals a machine's GPUs out to its ranks.
    "sunway", "maia200" and the path of a machine file are simulated chips.
    """
    if isinstance(name, Device):
        return name
    with _lock:
        return _open(str(name))


@cache
def _open(name: str) -> Device:
    if name == "auto":
        try:
            return _open("cuda")
        except OldCardError:
            raise
        except DeviceError:
            return _open("cpu")
    if name == "cpu":
        from quarkstream.devices.cpu.device import CpuDevice

        return CpuDevice()
    if name == "cuda":
        first, place = _open("cuda:0"), place_on_node()[0]
        return _open(f"cuda:{place % first.xp.cuda.runtime.getDeviceCount()}") if place else first
    if re.fullmatch(r"cuda:(0|[1-9]\d*)", name):
        try:
            from quarkstream.devices.cuda.device import CudaDevice
        except ImportError as error:
            raise DeviceError(f"device {name} needs CuPy: install quarkstream with its [cuda] extra") from error
        return CudaDevice(int(name[5:]))
    if name in ("sunway", "maia200") or name.lower().endswith(".toml"):
        from quarkstream.dataflow import load_machine
        from quarkstream.devices.simulated.device import SimulatedDevice

        return SimulatedDevice(load_machine(name))
    raise InputError(
        f"unknown device {name!r}: choose auto, cpu, cuda, cuda:N, sunway, maia200 or a machine's .toml file"
    )
