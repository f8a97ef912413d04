"""An NVIDIA GPU as a device."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from quarkstream.devices.blocks import BlockMatrices
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.cuda import blocks
from quarkstream.devices.cuda.allocator import REFUSALS, Allocator
from quarkstream.devices.cuda.layout import gpu_compresses, gpu_layout
from quarkstream.devices.cuda.nvrtc import USE_CUDA_12, check_architecture, compile_cubin
from quarkstream.devices.cuda.printer import FINISH_THREADS, entry_point, print_cuda
from quarkstream.devices.cuda.shape import Shape, launch_shape
from quarkstream.devices.device import Device, Step
from quarkstream.devices.steps import captured_when_worthwhile
from quarkstream.devices.traces import printed
from quarkstream.errors import DeviceError, OutOfMemoryError
from quarkstream.kernel.ir import F16, Type
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.trace import Trace
from quarkstream.launcher import share_of_cores

Module = Callable[[str], Any]  # finds a kernel by name, waiting for the compiler if need be


def _source_and_shape(trace: Trace, numbers: int) -> tuple[str, tuple[int, ...]]:
    shape = launch_shape(trace)
    return print_cuda(trace, shape, numbers), tuple(shape)


class CudaDevice(Device):
    """Launches go to CuPy's current stream, and make this card the calling thread's current one."""

    is_gpu = True
    fastest = F16
    tile = 32
    blocking = ((20, 2, 2, 1), (48, 32, 10, 1 << 20))  # the outer block is a slab whose recent time slices fit L2

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"cuda:{index}"
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            is_cuda_12 = cupy.cuda.runtime.driverGetVersion() // 1000 == 12
            cause = f"({error})" + f": with a driver for CUDA 12, {USE_CUDA_12}" * is_cuda_12
            raise DeviceError(f"device {self.name} was asked for, but there is no usable GPU {cause}") from error
        if index >= count:
            raise DeviceError(f"device {self.name} was asked for, but this machine has {count} GPUs")
        self.architecture = int(cupy.cuda.Device(index).compute_capability)
        check_architecture(self.name, self.architecture)
        self._activate()  # or the next call would open a context on card 0
        self._allocator, self.slot = Allocator(index), cupy.cuda.Device(index).pci_bus_id
        # A recorded program's kernels compile side by side, while the next ones are traced.
        self._compilers = ThreadPoolExecutor(min(share_of_cores(), 12), "quarkstream-nvrtc")
        self._compiled = cache(self._compile)
        self.module = cache(self._module)

    @property
    def xp(self) -> Any:
        self._activate()
        return cupy

    def _activate(self) -> None:
        cupy.cuda.runtime.setDevice(self.index)

    def describe(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self.index)["name"].decode())

    def free_bytes(self) -> int:
        self._activate()
        return self._allocator.free_bytes(self.sharers)

    def room_for(self, size: float) -> int:
        if (free := self.free_bytes()) >= size + self._allocator.spare_bytes():
            return free
        self.synchronize()  # until then, the driver cannot hand on what was dropped
        if free < size:
            self._allocator.release()
        return self.free_bytes()

    def compresses(self, precision: Type, columns: int) -> bool:
        return gpu_compresses(precision, columns)

    def empty(self, length: int, dtype: Any) -> Any:
        xp, size = self.xp, length * np.dtype(dtype).itemsize
        if size > self._allocator.largest_pooled:
            self.require(size, "a field")
        try:
            return xp.ndarray(length, dtype, self._allocator.allocate(size))
        except REFUSALS as error:
            raise OutOfMemoryError(f"{self.name} cannot allocate {size / 1e9:.3g} GB: {error}") from error

    def managing_memory(self) -> AbstractContextManager[None]:
        allocate = partial(self._allocator.allocate, pooled=self.xp.cuda.get_allocator())
        return cupy.cuda.using_allocator(allocate)  # type: ignore[no-any-return]

    def pointer(self, array: Any) -> int:
        return int(array.data.ptr)

    def asarray(self, array: Any) -> Any:
        if hasattr(array, "detach"):
            array = array.detach().resolve_conj()
            array = self.xp.from_dlpack(array) if array.is_cuda else array.numpy()
        return self.xp.asarray(array)

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(self.xp.asnumpy(array))

    @contextmanager
    def filling(self, array: Any) -> Iterator[np.ndarray]:
        pinned = np.ndarray(array.shape, array.dtype, self.xp.cuda.alloc_pinned_memory(array.nbytes))
        yield pinned
        array.set(pinned)
        self.synchronize()  # before the pinned memory goes back to its pool

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    @contextmanager
    def stopwatch(self) -> Iterator[Callable[[], float]]:
        start, end = self.xp.cuda.get_current_stream().record(cupy.cuda.Event()), cupy.cuda.Event()

        def seconds() -> float:
            end.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

        yield seconds
        end.record()

    def layout(self, element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
        return gpu_layout(element, kind, columns, tile)

    def _module(self, source: str) -> Module:
        cubin = self._compilers.submit(compile_cubin, source, self.architecture)

        @cache
        def loaded() -> Any:
            module = self.xp.cuda.Module()
            module.load(cubin.result())
            return module

        return cache(lambda name: loaded().get_function(name))

    def _compile(self, trace: Trace, numbers: int) -> tuple[Module, str, Shape]:
        source, shape = printed(_source_and_shape, trace, numbers)
        return self.module(source), entry_point(trace), Shape(*shape)

    def launcher(self, module: Module, name: str, grid: int, threads: int, *arguments: Any, alive: Any) -> Step:
        """A step that launches one CUDA kernel, and holds on to `alive`."""

        def step(_alive: Any = alive) -> None:
            self._activate()
            module(name)((grid,), (threads,), arguments)

        return step

    def bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        module, name, shape = self._compiled(trace, len(numbers))
        grid = -(-sites.count // shape.sites)
        totals = trace.sum_count * trace.columns
        partials = self.empty(totals * grid, np.float64) if totals else 0
        arrays = [buffer.origin for buffer in buffers]  # CuPy passes Python's integers and floats in 64 bits
        tables = map(sites.neighbours, trace.displacements)
        arguments = (np.uint32(sites.start), np.uint32(sites.count), partials, *arrays, *tables)
        run = self.launcher(module, name, grid, shape.threads, *arguments, *numbers, alive=buffers)
        if not totals:
            return run
        finish = self.launcher(module, "finish", totals, FINISH_THREADS, np.uint32(grid), partials, *arrays, alive=())
        return super().fuse([run, finish])

    def pack_blocks(self, matrices: Any, conjugate: bool, rough: bool) -> Any:
        fragments = blocks.fragments(*matrices.shape)
        packed = self.empty(8 * fragments, np.uint8 if rough else np.uint16)
        sizes = (fragments, *matrices.shape[1:], *(stride // matrices.itemsize for stride in matrices.strides))
        flip = np.uint32(conjugate << 31)
        arguments = (packed, np.int64(self.pointer(matrices)), flip, *map(np.int64, sizes))
        module = self.module(blocks.print_pack(matrices.itemsize == 4, rough))
        self.launcher(module, "pack", -(-fragments // 256), 256, *arguments, alive=())()
        return packed

    def bind_block_product(self, matrices: BlockMatrices, out: Buffer, x: Buffer, addend: Buffer | None) -> Step:
        plan, source = blocks.product_for(matrices, out, x, addend)
        module = self.module(source)
        jobs = matrices.blocks * plan.jobs_per_block
        arguments = (np.uint32(jobs), matrices.packed, matrices.index, x.data, out.data, (addend or out).data)
        return self.launcher(module, "product", -(-jobs // plan.jobs_together), plan.threads, *arguments, alive=())

    def fuse(self, steps: Sequence[Step]) -> Step:
        return captured_when_worthwhile(steps, super().fuse(steps), self._capture)

    def _capture(self, step: Step) -> Step:
        with self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
            try:
                step()
            finally:
                graph = stream.end_capture()

        def launch(_alive: Step = step) -> None:
            graph.launch(self.xp.cuda.get_current_stream())

        return launch
