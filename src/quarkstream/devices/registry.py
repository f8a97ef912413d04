"""Finds a device by name."""

import re
import threading
from contextlib import suppress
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


def _own_card() -> int:
    """Counting the cards opens a context on none of them."""
    if place := place_on_node()[0]:
        with suppress(ImportError, RuntimeError):  # opening card 0 then says what is missing
            import cupy

            return int(place % cupy.cuda.runtime.getDeviceCount())
    return 0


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
        return _open(f"cuda:{_own_card()}")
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
