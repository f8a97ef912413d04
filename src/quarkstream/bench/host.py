"""The roofline of work on files and NumPy arrays: a plain read, write or copy of as many bytes, by one thread."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from quarkstream.devices import Device
from quarkstream.files import atomic_path

_SIZE = 2**27


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@cache
def host_rates(device: Device) -> dict[str, float]:
    """Bytes a second, to "write" a new file, "read" a cached one, and "copy" between NumPy and the device."""
    array, resident = np.ones(_SIZE, np.uint8), device.empty(_SIZE, np.uint8)

    def write() -> None:
        with atomic_path(path) as temporary:
            temporary.write_bytes(array.data)

    def read() -> None:
        with path.open("rb", buffering=0) as file:
            file.readinto(array.data)

    def copy() -> None:
        resident.set(array) if device.is_gpu else np.copyto(resident, array)
        device.synchronize()

    with TemporaryDirectory() as folder:
        path = Path(folder) / "plain"
        return {work.__name__: _SIZE / min(_seconds(work), _seconds(work)) for work in (write, read, copy)}
