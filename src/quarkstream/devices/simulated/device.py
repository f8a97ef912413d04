"""A simulated chip as a device."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from quarkstream.dataflow import Machine
from quarkstream.devices.buffer import Buffer, Sites
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.device import Device, Step
from quarkstream.devices.launch import Kernel
from quarkstream.devices.simulated.athread import write_athread
from quarkstream.devices.simulated.launch import TiledLaunch
from quarkstream.devices.simulated.planning import Planner, Prediction, Untileable, sites_held
from quarkstream.kernel.ir import Type
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.trace import Trace

_KEPT_INSTRUCTIONS = 500_000  # of programs that may be launched again, beyond the latest few
_KEPT_PROGRAMS = (8, 256)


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
        self._programs: OrderedDict[Any, TiledLaunch | str] = OrderedDict()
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
        with self._lock:
            program = self._program(trace, sites, buffers)
        work: Any
        if isinstance(program, str):
            work, arguments = self._host.bind(trace, sites, buffers, numbers), ()
            entry: Any = (trace.name, "host", program, None)
            seconds = self.chip.host.seconds(trace.flops * sites.count, trace.bytes * sites.count)
        else:
            work, arguments = program, (buffers, numbers)  # type: ignore[assignment]
            entry = (trace.name, "cores", str(program.shape), program.run.bound)
            seconds = program.seconds + self.chip.host.seconds(0, program.partial_bytes)

        def step() -> None:
            with self._lock:
                work(*arguments)
                time = self._times.setdefault(entry, KernelTime(*entry))
                time.launches += 1
                time.seconds += seconds

        return step

    def _program(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer]) -> TiledLaunch | str:
        """The launch as a program, or why it is the host's work."""
        held = tuple(map(sites_held, buffers))
        tables = tuple(id(sites.neighbours(d)) for d in trace.displacements)  # a kept program keeps them alive
        key = (trace, sites.start, sites.count, getattr(sites, "parity", None), tables, held)
        if key not in self._programs:
            try:
                schedule = Planner(self.machine, trace, sites, held).schedule()
                self._programs[key] = TiledLaunch(self.machine, schedule, self._host, self._scratchpads)
            except Untileable as error:
                self._programs[key] = error.reason
            fewest, most = _KEPT_PROGRAMS
            while len(self._programs) > most or (len(self._programs) > fewest and self._kept() > _KEPT_INSTRUCTIONS):
                self._programs.popitem(last=False)
        self._programs.move_to_end(key)
        return self._programs[key]

    def _kept(self) -> int:
        return sum(program.run.instructions for program in self._programs.values() if not isinstance(program, str))

    def predict(self, kernel: Kernel, *arguments: Any, whole: bool = False) -> Prediction:
        """The time of `kernel(*arguments)`, without running it. Unless `whole`, a sample of its steps is simulated."""
        trace, buffers, _ = kernel.trace(*arguments)
        return Planner(self.machine, trace, buffers[0].sites, list(map(sites_held, buffers))).predict(whole)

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
