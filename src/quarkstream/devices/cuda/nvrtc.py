"""Compiles CUDA C to a cubin. This needs NVRTC, but no card."""

from cupy.cuda import nvrtc

from quarkstream.devices.cache import cached
from quarkstream.errors import OldCardError

_OLDEST = 60
USE_CUDA_12 = "run `pip uninstall cupy-cuda13x`, then install quarkstream with its [cuda12] extra"


def check_architecture(device: str, architecture: int) -> None:
    """Refuse a card that this CUDA cannot compile for, before CuPy's own kernels fail on it."""
    if architecture < _OLDEST:
        remedy = 'quarkstream needs 6.0 or later, so choose the device "cpu"'
    elif architecture < 75 and nvrtc.getVersion()[0] >= 13:
        remedy = f'CUDA {nvrtc.getVersion()[0]} has dropped it, so {USE_CUDA_12}, or choose the device "cpu"'
    else:
        return
    raise OldCardError(f"{device} has compute capability {architecture / 10}: {remedy}")


def compile_cubin(source: str, architecture: int) -> bytes:
    """Machine code for compute capability `architecture`, such as 90."""
    options = [f"--gpu-architecture=sm_{architecture}"]

    def build() -> bytes:
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy drops the last byte, as if it ended a string
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"NVRTC rejected a kernel: {nvrtc.getProgramLog(program)}") from error
        finally:
            nvrtc.destroyProgram(program)

    return cached(f"{nvrtc.getVersion()} {options} {source}", build)
