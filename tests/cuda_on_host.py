"""The CUDA device with its card replaced by this CPU: g++ compiles the printed source, and that is what runs."""

import ctypes
import re
import shutil
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from quarkstream.devices import Device
from quarkstream.devices.cache import cached

try:
    from quarkstream.devices.cuda.device import CudaDevice
    from quarkstream.devices.cuda.nvrtc import compile_cubin
except ImportError:  # without CuPy, only the tests that make this device are skipped
    CudaDevice = object

HEADER = Path(__file__).with_suffix(".h").read_text()
STACK_BYTES = 2**18
STACKS = np.empty(1024 * STACK_BYTES, np.uint8)  # only the pages that threads touch take memory
ONE_AT_A_TIME = threading.Lock()


def as_cpp(source):
    def ptx(match):
        operands = re.findall(r'"[=+]?\w"\(([^()]*)\)', match[2])
        return f"ptx({match[1]}, {', '.join(operands)});"

    entries = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", source)
    callers = (f'extern "C" void call_{name}(size_t* words) {{ call({name}, {name}, words); }}' for name in entries)
    return "\n".join([HEADER, re.sub(r'asm\(([^"]*"[^"]*")\s*(:.*?\))\);', ptx, source, flags=re.DOTALL), *callers])


def load(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.so"

        def build():
            command = ["g++", "-std=c++20", "-w", "-pipe", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
            compiled = subprocess.run(command, input=text, capture_output=True, text=True)
            assert compiled.returncode == 0, compiled.stderr[:3000]
            return path.read_bytes()

        path.write_bytes(cached(f"g++ {text}", build))
        return ctypes.CDLL(str(path))


def word(argument):
    """As CuPy passes it: an array as its address, and Python's numbers in 64 bits."""
    value = argument.ctypes.data if isinstance(argument, np.ndarray) else argument
    return np.array(value).tobytes().ljust(8, b"\xff")


class CudaOnHost(CudaDevice):
    """Printing, launch shapes and the order of arguments are the real device's. NVRTC must accept each kernel too."""

    name = "cuda-on-host"
    xp, empty, pointer, asarray, to_host = Device.xp, Device.empty, Device.pointer, Device.asarray, Device.to_host
    filling, synchronize, stopwatch, fuse = Device.filling, Device.synchronize, Device.stopwatch, Device.fuse
    managing_memory, room_for, describe = Device.managing_memory, Device.room_for, Device.describe

    def __init__(self):
        pytest.importorskip("cupy")
        assert shutil.which("g++"), "these tests need g++ 12 or later"
        self._compiled, self.module = cache(self._compile), cache(self._module)

    def _activate(self):
        pass

    def free_bytes(self):
        return 2**33

    def _module(self, source):
        compile_cubin(source, 90)
        library = load(as_cpp(source))

        def function(name):
            def launch(grid, threads, arguments):
                words = b"".join(map(word, arguments))
                stacks = ctypes.c_void_p(STACKS.ctypes.data), ctypes.c_size_t(STACK_BYTES)
                with ONE_AT_A_TIME:
                    library.launch(library[f"call_{name}"], int(grid[0]), int(threads[0]), words, *stacks)

            return launch

        return function
