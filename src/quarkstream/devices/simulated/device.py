"""A simulated chip as a device."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from quarkstream.dataflow import Machine
from quarkstream.devices.blocks import BlockMatrices
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.device import Device, Step
from quarkstream.devices.launch import Kernel
from quarkstream.devices.simulated.athread import write_athread
from quarkstream.devices.simulated.launch import TiledLaunch
from quarkstream.devices.simulated.operands import gathers_of
from quarkstream.devices.simulated.planning import Planner, Prediction, Untileable, parity_of, sites_held
from quarkstream.devices.simulated.product_tiles import ProductShape
from quarkstream.devices.simulated.products import BlockProduct
from quarkstream.kernel.ir import Type
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.trace import Trace

_KEPT_INSTRUCTIONS = 500_000  # of programs that may be launched again, beyond the latest few
_KEPT_PROGRAMS = (8, 256)
Kept = TypeVar("Kept")


class Launched(NamedTuple):
    """One launch, and the arrays that it touched."""

    kernel: str
    where: str
    detail: str
    bound: str | None
    seconds: float
    reads: Sequence[np.ndarray]
    writes: Sequence[np.ndarray]


launches_seen: ContextVar[list[Launched] | None] = ContextVar("where this thread's launches are listed", default=None)


def _digest(array: np.ndarray) -> bytes:
    return blake2b(np.ascontiguousarray(array).data).digest()


@dataclass
class KernelTime:
    """The launches of one kernel. `detail` is the shape of its tiles, or why the host runs it."""

    kernel: str
    where: str
    detail: str
    bound: str | None
    launches: int = 0
    seconds: float = 0


class SimulatedDevice(Device):
    """Values are real. Times are predictions, which `report` adds up."""

    tile = 1
    blocking = ((2, 2, 2, 2), (4, 4, 4, 4))

    def __init__(self, machine: Machine) -> None:
        self.machine, self.chip, self.name = machine, machine.chip, machine.name
        self._host, self._lock = CpuDevice(threads=1), threading.RLock()
        self._programs: OrderedDict[Hashable, Any] = OrderedDict()
        self._times: dict[tuple[Any, ...], KernelTime] = {}

    @cached_property
    def _scratchpads(self) -> Any:
        cores, size = self.chip.core_count, self.chip.scratchpad.bytes
        self._host.require(cores * size, f"simulating the scratchpads of {self.name}")
        return self._host.empty(cores * (size + -size % 64), "uint8").reshape(cores, -1)

    def describe(self) -> str:
        return f"simulated {self.machine.description or self.name}"

    def free_bytes(self) -> int:
        return min(self._host.free_bytes(), int(self.machine.memory_bytes))

    def layout(self, element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
        """[site, component, column]: a site is one transfer, and vectors run along its columns."""
        size = element.components * columns
        return Layout(tuple(range(0, size, columns)), size, 1), size

    def bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        if gathers_of(trace):  # its transfers follow tables that earlier steps may yet fill
            return lambda: self._bind(trace, sites, buffers, numbers)()
        return self._bind(trace, sites, buffers, numbers)

    def _bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        program = self._launch(trace, sites, buffers)
        reads = [buffer.data for slot, buffer in enumerate(buffers) if any(a.slot == slot for a in trace.loads)]
        writes = [buffers[slot].data for slot in (*trace.written, *trace.summed)]
        if isinstance(program, str):
            seconds = self.chip.host.seconds(trace.flops * sites.count, trace.bytes * sites.count)
            work = self._host.bind(trace, sites, buffers, numbers)
            return partial(self._run, work, Launched(trace.name, "host", program, None, seconds, reads, writes))
        seconds = program.seconds + self.chip.host.seconds(0, program.partial_bytes)
        launched = Launched(trace.name, "cores", str(program.shape), program.run.bound, seconds, reads, writes)
        return partial(self._run, partial(program, buffers, numbers), launched)

    def pack_blocks(self, matrices: np.ndarray, conjugate: bool, rough: bool) -> np.ndarray:
        packed = self.empty(matrices.size, np.complex64).reshape(matrices.shape)
        (np.conjugate if conjugate else np.positive)(matrices, out=packed)
        self.dense_work("pack_blocks", 0, 2 * packed.nbytes)
        return packed

    def bind_block_product(self, matrices: BlockMatrices, out: Buffer, x: Buffer, addend: Buffer | None) -> Step:
        sizes = matrices.blocks, matrices.terms, matrices.rows, matrices.width, x.columns
        x_blocks, added = x.data.size // (2 * matrices.width * x.columns), addend.data if addend else None
        shape = ProductShape(*sizes, x_blocks, x.data.dtype.name, out.data.dtype.name, addend is not None)
        program = self._kept_program(
            (shape, _digest(matrices.index)), lambda: BlockProduct(self.machine, shape, matrices.index)
        )
        reads = [x.data] if added is None else [x.data, added]
        name = f"block product of {shape.blocks} x {shape.terms} x {shape.rows} x {shape.width}"
        launched = Launched(name, "cores", str(program.shape), program.run.bound, program.seconds, reads, [out.data])
        return partial(self._run, partial(program, matrices.packed, x.data, out.data, added), launched)

    def dense_work(self, name: str, flops: float, size: float) -> None:
        self._run(
            lambda: None, Launched(name, "host", "dense algebra", None, self.chip.host.seconds(flops, size), (), ())
        )

    def _run(self, work: Step, launched: Launched) -> None:
        with self._lock:
            work()
            time = self._times.setdefault(launched[:4], KernelTime(*launched[:4]))
            time.launches += 1
            time.seconds += launched.seconds
        if (launches := launches_seen.get()) is not None:
            launches.append(launched)

    def _launch(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer]) -> TiledLaunch | str:
        """The launch as a program, or why it is the host's work. Equal lattices, as on other chips, share it."""
        held, addresses = tuple(map(sites_held, buffers)), [g.addresses(sites, buffers) for g in gathers_of(trace)]
        tables = tuple(map(_digest, (*map(sites.neighbours, trace.displacements), *addresses)))

        def plan() -> TiledLaunch | str:
            try:
                schedule = Planner(self.machine, trace, sites, held, addresses=addresses).schedule()
            except Untileable as error:
                return error.reason
            return TiledLaunch(self.machine, schedule, self._host, self._scratchpads)

        return self._kept_program((trace, sites.start, sites.count, parity_of(sites), tables, held), plan)

    def _kept_program(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        with self._lock:
            if key not in self._programs:
                self._programs[key] = make()
                fewest, most = _KEPT_PROGRAMS
                while len(self._programs) > most or (
                    len(self._programs) > fewest and self._kept() > _KEPT_INSTRUCTIONS
                ):
                    self._programs.popitem(last=False)
            self._programs.move_to_end(key)
            return self._programs[key]  # type: ignore[no-any-return]

    def forget_programs(self) -> None:
        """Give back the memory that planned launches hold."""
        with self._lock:
            self._programs.clear()
            vars(self).pop("_scratchpads", None)

    def _kept(self) -> int:
        return sum(program.run.instructions for program in self._programs.values() if not isinstance(program, str))

    def predict(self, kernel: Kernel, *arguments: Any, whole: bool = False) -> Prediction:
        """The time of `kernel(*arguments)`, without running it. Unless `whole`, a sample of its steps is simulated."""
        trace, buffers, _ = kernel.trace(*arguments)
        sites, held = buffers[0].sites, list(map(sites_held, buffers))
        addresses = [gather.addresses(sites, buffers) for gather in gathers_of(trace)]
        return Planner(self.machine, trace, sites, held, addresses=addresses).predict(whole)

    def export(self, folder: str | os.PathLike[str], kernel: Kernel, *arguments: Any) -> list[Path]:
        """Write `kernel(*arguments)` as athread C for one group of cores, and return the files."""
        trace, buffers, numbers = kernel.trace(*arguments)
        planner = Planner(self.machine, trace, buffers[0].sites, list(map(sites_held, buffers)), groups=1)
        return write_athread(Path(folder), self.machine, planner.schedule(), len(numbers))

    def report(self, reset: bool = False) -> dict[str, Any]:
        """The predicted time of all launches since the last reset, on the cores and on the host, and by kernel."""
        with self._lock:
            kernels = sorted(self._times.values(), key=lambda time: -time.seconds)
            if reset:
                self._times = {}
            return {
                "machine": self.name,
                "simulated": True,
                "seconds": sum(time.seconds for time in kernels),
                "host_seconds": sum(time.seconds for time in kernels if time.where == "host"),
                "launches": sum(time.launches for time in kernels),
                "kernels": list(map(asdict, kernels)),
            }
