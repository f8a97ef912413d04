"""A GPU for machines without one: the GPU's layouts and 16-bit arithmetic, run by the interpreter.

Every kernel that it runs is also compiled by NVRTC. cuda_on_host.py runs the printed text itself, but takes longer.
"""

import numpy as np
import pytest

from quarkstream.devices import Device
from quarkstream.devices.cuda import blocks
from quarkstream.devices.cuda.layout import gpu_compresses, gpu_layout
from quarkstream.devices.cuda.printer import print_cuda
from quarkstream.devices.cuda.shape import launch_shape
from quarkstream.kernel.interpreter import interpret
from quarkstream.kernel.ir import F16


def rounded(array):
    """Complex numbers as tensor cores read them."""
    return array.real.astype(np.float16) + np.complex64(1j) * array.imag.astype(np.float16)


def rounded_roughly(array):
    """Complex numbers as a GPU stores them in 8 bits."""
    parts = np.ascontiguousarray(rounded(array), np.complex64).view(np.float32)
    unit = 2.0 ** (np.floor(np.log2(np.maximum(abs(parts), 2.0**-11))) - 3)
    return (np.sign(parts) * np.minimum(np.floor(abs(parts) / unit + 0.5) * unit, 15)).astype(np.float32).view("c8")


class GpuStandIn(Device):
    name = "gpu-stand-in"
    is_gpu = True
    fastest = F16
    tile = 32
    blocking = ((8, 4, 2, 2),)
    compresses = staticmethod(gpu_compresses)
    layout = staticmethod(gpu_layout)

    def __init__(self, architectures=(90,)):
        pytest.importorskip("cupy")
        self.architectures = architectures
        self.compiled = set()

    def free_bytes(self):
        return 2**33

    def pack_blocks(self, matrices, conjugate, rough):
        self.compile(blocks.print_pack(matrices.itemsize == 4, rough))
        if matrices.itemsize == 4:
            matrices = matrices.copy().view(np.float16).astype(np.float32).view(np.complex64)
        return (rounded_roughly if rough else rounded)(matrices.conj() if conjugate else matrices)

    def bind_block_product(self, matrices, out, x, addend):
        self.compile(blocks.product_for(matrices, out, x, addend)[1])

        def step():
            rows = rounded(x.data.astype(np.float32).view(np.complex64)).reshape(-1, matrices.width, x.columns)
            result = (matrices.packed @ rows[matrices.index]).sum(1).ravel().view(np.float32)
            out.data[:] = result + addend.data if addend else result

        return step

    def compile(self, source):
        from quarkstream.devices.cuda.nvrtc import compile_cubin

        for architecture in self.architectures:
            assert compile_cubin(source, architecture).startswith(b"\x7fELF")

    def bind(self, trace, sites, buffers, numbers):
        if trace not in self.compiled:
            self.compile(print_cuda(trace, launch_shape(trace), len(numbers)))
            self.compiled.add(trace)
        indices = np.arange(sites.start, sites.start + sites.count)
        arrays = [(buffer.data, buffer.first_address) for buffer in buffers]
        return lambda: interpret(trace, indices, sites.neighbours, arrays, numbers)
