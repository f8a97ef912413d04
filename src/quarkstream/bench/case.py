"""What a benchmark is given, and how it times its work."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from math import inf, nan
from pathlib import Path
from pkgutil import iter_modules
from statistics import median
from typing import Any

from quarkstream.bench import cases
from quarkstream.bench.result import Result
from quarkstream.devices import Device
from quarkstream.devices.cache import cache_directory
from quarkstream.devices.work import Work, counting
from quarkstream.dirac import WilsonClover
from quarkstream.io import save_gauge
from quarkstream.lattice import Field, GaugeField, Lattice, Propagator, Spinor
from quarkstream.lattice.random import fill_with_signs
from quarkstream.lattice.ranks import world

NO_ROOM, STOPPED = "does not fit", "stopped"
_LONG_CALL = 2.0  # seconds


class _Enough(BaseException):
    """Stops an iteration, as Ctrl-C would."""


class _LimitedWork(Work):
    most_bytes = inf

    def add(self, flops: float, size: float, single_flops: float) -> None:
        if self.bytes > self.most_bytes:
            raise _Enough
        super().add(flops, size, single_flops)


@dataclass
class Bench:
    """The device, gauge field and quark parameters of a run. A `quick` one takes few steps and repeats."""

    device: Device
    make_gauge: Callable[[], GaugeField]
    kappas: tuple[float, ...]
    csw: float
    beta: float
    folder: Path  # for files; it is removed afterwards
    invoke: Callable[[list[str]], None]  # runs a command line in this process
    columns: tuple[int, ...] = (1, 12, 48)
    quick: bool = False
    once: bool = False  # make only first calls
    most_bytes: float = inf  # the memory traffic after which an iteration is stopped
    from_file: bool = False  # whether U is the user's
    asked_dims: tuple[int, ...] | None = None
    _quark: Field | None = field(default=None, init=False)

    @cached_property
    def U(self) -> GaugeField:
        return self.make_gauge()

    @cached_property
    def lattice(self) -> Lattice:
        return self.U.lattice

    @cached_property
    def gauge_file(self) -> Path:
        if not (path := self.folder / "links.ildg").exists():
            save_gauge(path, self.U)
        return path

    def operator(self) -> WilsonClover:
        return WilsonClover(self.U, kappa=self.kappas[0], csw=self.csw)

    def quark(self, columns: int = 12) -> Field:
        """A random quark field. The latest is kept until `release`."""
        if self._quark is None or self._quark.columns != columns:
            self.release()
            self._quark = (Propagator if columns == 12 else Spinor).empty(self.U.lattice, columns=columns)
            fill_with_signs(self._quark, seed=1)
        return self._quark

    def release(self, gauge: bool = False) -> None:
        """Free the quark field, and perhaps U. They are made again if they are needed."""
        self._quark = None
        if gauge:
            vars(self).pop("U", None)

    def steps(self, usual: int, quick: int) -> int:
        return quick if self.quick else usual

    def time(
        self,
        name: str,
        work: Callable[..., object],
        *inputs: Callable[[], object],
        budget: float | None = None,
        iterates: bool = False,
    ) -> Result:
        """The times of `work` on what `inputs` make: of a first call, and the median of later ones."""
        try:
            call = partial(work, *(make() for make in inputs))
            return self._time(name, call, self.most_bytes if iterates else inf, budget)
        except MemoryError:
            return Result(name, nan, note=NO_ROOM)

    def by_columns(
        self, name: str, work: Callable[..., object], *inputs: Callable[[], object], **options: Any
    ) -> Iterator[Result]:
        """`time` for work whose last argument is a quark field, with each number of columns."""
        for columns in self.columns:
            yield self.time(with_columns(name, columns), work, *inputs, partial(self.quark, columns), **options)

    def _time(self, name: str, work: Callable[[], object], most_bytes: float, budget: float | None) -> Result:
        budget = (0.04 if self.quick else 0.3) if budget is None else budget
        loaded = _loaded()
        first, counted = self._run(work, 1, most_bytes)
        # A first call is as good as a later one if it is long beside what it compiled and imported.
        stands = world().broadcast(self.once or (self.quick and first > _LONG_CALL * (1 + _loaded() - loaded)))
        times, repeats = [first] * stands, 1
        while not times or (not stands and sum(times) * repeats < budget):
            elapsed, counted = self._run(work, repeats, most_bytes)
            if elapsed < budget / 20:  # too short to hide the wait for the device
                repeats *= 4
            else:
                times.append(elapsed / repeats)
        note = STOPPED if counted.bytes > most_bytes else ""
        return Result(name, median(times), counted.flops, counted.bytes, {}, counted.single_flops, 0, first, note)

    def _run(self, work: Callable[[], object], repeats: int, most_bytes: float) -> tuple[float, Work]:
        """The time of all the calls, and the work of one."""
        self.device.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            counted = _LimitedWork()
            counted.most_bytes = most_bytes
            with suppress(_Enough), counting(counted):
                work()
        self.device.synchronize()
        return world().broadcast(time.perf_counter() - start), counted  # so that all ranks repeat alike


def _loaded() -> float:
    """Files in the kernel cache and modules, in units that each took about 0.2 s."""
    folder = cache_directory()
    return len(os.listdir(folder) if folder.exists() else ()) + len(sys.modules) / 250


def with_columns(name: str, columns: int) -> str:
    return f"{name}, {columns} column{'s' * (columns > 1)}"


Case = Callable[[Bench], Iterator[Result]]
_CASES: dict[str, Case] = {}


def case(function: Case) -> Case:
    """Offer `function` to `quarkstream bench` under its own name."""
    _CASES[function.__name__.replace("_", "-")] = function
    return function


def all_cases() -> dict[str, Case]:
    for module in iter_modules(cases.__path__):
        import_module(f"{cases.__name__}.{module.name}")
    return dict(_CASES)
