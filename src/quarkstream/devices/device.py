"""What every device offers, and the recording of launches for replay."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quarkstream.devices.work import Work, count, counting
from quarkstream.errors import DeviceError, OutOfMemoryError
from quarkstream.kernel.ir import F16, F32, Type
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.trace import Trace

if TYPE_CHECKING:
    from quarkstream.devices.blocks import BlockMatrices
    from quarkstream.devices.buffer import Buffer, Sites

Step = Callable[[], None]  # a launch with all its arguments bound; it keeps its buffers alive
_recording: ContextVar[Program | None] = ContextVar("recording", default=None)


class Launch(NamedTuple):
    trace: Trace
    sites: Sites
    buffers: Sequence[Buffer]
    numbers: Sequence[float]


class Recorded(NamedTuple):
    """A `Launch`, or something with its own rule of differentiation, and the steps that carry it out."""

    launch: Any
    steps: list[Step]
    work: Work


def launch_on(launch: Launch) -> None:
    """Count its work. A recording also keeps what was launched, so that it can be differentiated."""
    (trace, sites, buffers, numbers), program = launch, _recording.get()
    steps, launches = (len(program.steps), len(program.launches)) if program else (0, 0)
    sites.launch(trace, buffers, numbers)
    work = (trace.flops * sites.count, trace.bytes * sites.count, trace.single_flops * sites.count)
    count(*work)
    for slot in trace.written:
        if (buffer := buffers[slot]).writes is not None:
            buffer.writes += 1
            if program and program.steps:
                program.watched[id(buffer)] = buffer
    if program and program.steps:  # a rehearsal keeps none. Halos may have launched kernels of their own.
        program.launches[launches:] = [Recorded(launch, program.steps[steps:], Work(*work))]


class Program:
    """Launches recorded by `Device.record`. Calling it runs them again on the same buffers."""

    def __init__(self, device: Device, runs: bool = False) -> None:
        self.device, self.runs = device, runs
        self.steps: list[Step] = []
        self.launches: list[Recorded] = []
        self.watched: dict[int, Any] = {}  # the buffers whose writes it must count
        self.work = Work()
        self._replay: Step | None = None

    def __call__(self) -> None:
        count(self.work.flops, self.work.bytes, self.work.single_flops)
        for buffer in self.watched.values():
            buffer.writes += 1
        if outer := _recording.get():
            outer.watched |= self.watched
            outer.steps += self.steps
            outer.launches += self.launches
            if not outer.runs:
                return
        if self._replay is None:
            self._replay = self.device.fuse(self.steps)
        with self.device.immediately() if outer else nullcontext():
            self._replay()


class Device(ABC):
    """A place where fields live and kernels run."""

    NEVER_CHANGES = True  # for kernels: see surroundings.py
    name: str
    is_gpu = False
    fastest: Type = F32  # the narrowest storage that pays
    lanes: int = 1  # sites per vector register, at most
    registers: int = 255  # real numbers that a kernel can hold for a site
    slot: str | None = None  # of a card in its machine
    sharers = 1  # the ranks that divide its memory
    tile: int  # sites that are interleaved in memory, at most
    blocking: tuple[tuple[int, int, int, int], ...]  # nested blocks of sites that share a cache, smallest first

    @property
    def xp(self) -> Any:
        """NumPy or CuPy, for dense algebra on this device's arrays."""
        return np

    @abstractmethod
    def layout(self, element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
        """The fastest layout for such a field, and the numbers that a tile of sites takes in it."""

    @abstractmethod
    def bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        """Compile `trace` if it is new, and prepare its launch."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    def room_for(self, size: float) -> int:
        """The free bytes, after giving back spare memory if there are fewer than `size`."""
        return self.free_bytes()

    def pack_blocks(self, matrices: Any, conjugate: bool, rough: bool) -> Any:
        """Strided matrices [block, term, row, width], in the form that `bind_block_product` reads.

        `rough` ones have entries below 15, which may be off by 6% where that makes the product faster.
        """
        raise DeviceError(f"{self.name} has no block product, so it cannot run multigrid")

    def bind_block_product(self, matrices: BlockMatrices, out: Buffer, x: Buffer, addend: Buffer | None) -> Step:
        raise NotImplementedError

    @property
    def has_block_product(self) -> bool:
        return type(self).pack_blocks is not Device.pack_blocks

    def dense_work(self, name: str, flops: float, size: float) -> None:  # noqa: B027
        """Told of algebra that goes through `xp`, and of its bytes. A simulated device charges for it."""

    def describe(self) -> str:
        return self.name

    def arithmetic(self, precision: Type) -> Type:
        """The type in which this device computes when `precision` is asked for."""
        return F32 if precision is F16 and self.fastest is not F16 else precision

    def compresses(self, precision: Type, columns: int) -> bool:
        """Whether it pays to recompute numbers that all columns share, instead of reading them."""
        return columns == 1 and precision is not F16

    def packs(self, precision: Type, columns: int) -> bool:
        """Whether those numbers are so much of the traffic that unpacking them from fewer bits costs nothing."""
        return self.is_gpu and precision is F32 and columns == 1

    def empty(self, length: int, dtype: Any) -> Any:
        """A flat array that starts on a cache line."""
        size = length * np.dtype(dtype).itemsize
        self._check_room(size)
        raw = np.empty(size + 64, np.uint8)
        return raw[-raw.ctypes.data % 64 :][:size].view(dtype)

    def managing_memory(self) -> AbstractContextManager[None]:
        """In this block, the arrays that `xp` makes are allocated as those of `empty` are."""
        return nullcontext()

    def _check_room(self, size: int) -> None:
        if size > 2**26:  # smaller arrays are not worth asking the system about
            self.require(size, "a field")

    def pointer(self, array: Any) -> int:
        return int(array.ctypes.data)

    def asarray(self, array: Any) -> Any:
        """A NumPy, CuPy or torch array as an array of this device. Nothing is copied if it is here already."""
        if hasattr(array, "detach"):
            return array.detach().resolve_conj().cpu().numpy()
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    @contextmanager
    def filling(self, array: Any) -> Iterator[np.ndarray]:
        """A NumPy array to write, whose numbers are in the contiguous device `array` afterwards."""
        yield array

    def synchronize(self) -> None:  # noqa: B027
        """Wait until all launches have finished."""

    @contextmanager
    def stopwatch(self) -> Iterator[Callable[[], float]]:
        """It does not wait for the block's launches. The function that it gives does, and returns their seconds."""
        start = time.perf_counter()
        yield lambda: end - start
        end = time.perf_counter()

    def require(self, size: float, purpose: str) -> None:
        """Refuse work that needs `size` more bytes than are free."""
        free = self.room_for(size)
        if size > free:
            raise OutOfMemoryError(
                f"{purpose} needs {size / 1e9:.3g} GB of memory, but {self.name} has {free / 1e9:.3g} GB free"
            )

    def submit(self, step: Step) -> None:
        """Run `step`, or record it if this thread is recording."""
        if program := _recording.get():
            program.steps.append(step)
            if program.runs:
                with self.immediately():
                    step()
        else:
            step()

    @contextmanager
    def record(self, run: bool = False) -> Iterator[Program]:
        """Record this thread's launches, and with `run` also do them. Run-time numbers are recorded by value."""
        program = Program(self, run)
        token = _recording.set(program)
        try:
            with counting() as program.work:
                yield program
        finally:
            _recording.reset(token)

    @contextmanager
    def immediately(self) -> Iterator[None]:
        """Run launches at once even while recording, as the filling of a cache must."""
        token = _recording.set(None)
        try:
            yield
        finally:
            _recording.reset(token)

    def fuse(self, steps: Sequence[Step]) -> Step:
        """One step that does all of `steps`."""

        def replay() -> None:
            for step in steps:
                step()

        return replay

    def __repr__(self) -> str:
        return f"<device {self.name}>"
