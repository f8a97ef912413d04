"""The result of simulating a program."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from quarkstream.dataflow.costs import Costs
from quarkstream.dataflow.events import Timeline
from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.perfetto import write_trace
from quarkstream.dataflow.plots import plot_roofline
from quarkstream.dataflow.processor import Condition
from quarkstream.dataflow.table import Columns, grouped
from quarkstream.dataflow.traffic import NetworkReport
from quarkstream.errors import InputError

_SATURATED = 0.7  # the use from which an engine, and not the waiting between engines, is called the limit
_BOUNDS = {"main memory": "memory", "vector unit": "compute", "tensor unit": "compute", "direct access": "latency"}


class Run:
    """Simulated times and traffic. `start` and `finish` give the cycles of each instruction, as they were queued."""

    def __init__(
        self, machine: Machine, columns: Columns, costs: Costs, timeline: Timeline, network: NetworkReport | None = None
    ) -> None:
        self.network, self.chips, self._timeline = network, columns.table.chips, timeline
        self.machine, self.columns, self.costs, self.order = machine, columns, costs, timeline.order
        self.start, self.finish = timeline.start, timeline.finish
        self.instructions = columns.count
        self._busy = np.bincount(costs.booked, costs.booked_cycles, costs.resource_count)
        # Puts are posted, so the memory may still be writing when the last one is done.
        self.cycles = float(max(self.finish.max(initial=0), self._busy.max(initial=0)))
        self.seconds = self.cycles / machine.chip.hertz
        self.flops = float(columns.rows["flops"].sum())
        self.bytes_read, self.bytes_written = costs.bytes_read, costs.bytes_written
        self.bytes = self.bytes_read + self.bytes_written  # to and from main memory

    def busy(self, name: str) -> np.ndarray:
        """The cycles for which each unit of one kind worked, leaving out those that did nothing."""
        cycles = self._busy[self.costs.resources[name]]
        return cycles[cycles > 0] if cycles.any() else cycles

    @cached_property
    def use(self) -> dict[str, float]:
        """For each kind of engine, network and memory, the share of the time that its busiest unit worked."""
        use = {name: float(self.busy(name).max()) / (self.cycles or 1) for name in self.costs.resources}
        return use | ({"network link": self.network.busiest_link_seconds / self.seconds} if self.network else {})

    def seconds_until(self, *conditions: Condition) -> float:
        """When the last of these conditions, each `semaphore >= count`, became true."""
        columns, cycles = self.columns, 0.0
        raised = self.finish[columns.signaller] + self.costs.signal_delay
        first, order = grouped(columns.signals, len(columns.table.semaphores))
        for semaphore, count in conditions:
            ends = first[semaphore.id : semaphore.id + 2] if semaphore.table is columns.table else ()
            times = np.sort(raised[order[slice(*ends)]] if len(ends) == 2 else [])
            if len(times) < count:
                raise InputError(f"this run never brings {semaphore} to {count}")
            cycles = max(cycles, times[:count].max(initial=0))
        return float(cycles / self.machine.chip.hertz)

    @property
    def _busiest(self) -> tuple[str, float]:
        return max(self.use.items(), key=lambda item: item[1], default=("engine", 0.0))

    @property
    def bound(self) -> str:
        """What limits the program: "memory", "compute", "latency", or the name of an engine or network."""
        name, share = self._busiest
        return _BOUNDS.get(name, name) if share >= _SATURATED else "latency"

    @property
    def bottleneck(self) -> str:
        """The same in a sentence."""
        name, share = self._busiest
        if share >= _SATURATED:
            return f"The {name} is the limit: it is busy {share:.0%} of the time."
        return (
            f"Latency is the limit: even the {name} is busy only {share:.0%} of the time, "
            "so larger requests or more of them in flight would help."
        )

    def summary(self) -> dict[str, Any]:
        names = "seconds", "cycles", "bound", "bottleneck", "use", "instructions", "flops", "bytes"
        summary = {"machine": self.machine.name, "simulated": True} | {name: getattr(self, name) for name in names}
        return summary | ({"chips": self.chips, "network": self.network._asdict()} if self.network else {})

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """A JSON file that ui.perfetto.dev opens."""
        write_trace(path, self.machine.name, self.columns, self._timeline)

    def plot_roofline(self, path: str | os.PathLike[str], label: str = "program") -> None:
        plot_roofline(self.machine, {label: (self.flops / self.chips, self.bytes / self.chips, self.seconds)}, path)

    def __str__(self) -> str:
        use = "".join(f"\n  {name:16} {share:4.0%}" for name, share in self.use.items())
        where = f"{self.chips} x " * (self.chips > 1) + self.machine.name
        packets = f"\n{self.network}" if self.network else ""
        return f"{self.cycles:,.0f} cycles ({self.seconds * 1e6:.4g} us) on {where}. {self.bottleneck}{use}{packets}"
