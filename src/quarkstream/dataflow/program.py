"""Control programs."""

import os

from quarkstream.arguments import require_type, whole_number
from quarkstream.dataflow import deadlock
from quarkstream.dataflow.costs import Costs
from quarkstream.dataflow.events import simulate
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.messages import Channels
from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.packets import Conditions
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.node import Node
from quarkstream.dataflow.races import check_accesses
from quarkstream.dataflow.run import Run
from quarkstream.dataflow.table import Columns, Table
from quarkstream.dataflow.traffic import Traffic
from quarkstream.dataflow.values import EarlyValues, value_steps
from quarkstream.errors import InputError

MAX_CHIPS = 8192


class Program:
    """Instructions queued on the processors of `chips` chips. Nothing happens until `run` or `time`.

    `chips[i]` has the parts of chip i, and the program has those of chip 0 under the same names. `cache_bytes` of each
    scratchpad serve `load` as a cache. `network` names a variant of the network, and `conditions` its faults.
    """

    def __init__(
        self,
        machine: str | os.PathLike[str] | Machine,
        cache_bytes: int | None = None,
        *,
        chips: int = 1,
        network: str | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        self.machine, self.conditions, self._variant = load_machine(machine), conditions or Conditions(), network
        require_type(self.conditions, Conditions, "conditions")
        self.chip = chip = self.machine.chip
        if (chips := whole_number("the number of a program's chips", chips, 1, MAX_CHIPS)) > 1 or network:
            self.network.require(chips)
        if cache_bytes is None:
            cache_bytes = chip.direct.cache_bytes if chip.direct else 0
        if cache_bytes not in (choices := chip.direct.cache_choices if chip.direct else (0,)):
            raise InputError(f"cache_bytes must be one of {list(choices)} on {self.machine.name}, not {cache_bytes}")
        self._table = table = Table(chip, chips)
        self._channels, self._early = Channels(table), EarlyValues(table)
        self.chips = [Node(table, self._channels, number, cache_bytes) for number in range(chips)]
        first = self.chips[0]
        self.cores, self.groups, self.hosts, self.semaphore = first.cores, first.groups, first.hosts, first.semaphore
        self.memory, self.memories, self.shared = first.memory, first.memories, first.shared

    @property
    def network(self) -> Network:
        return self.conditions.applied_to(network_of(self.machine, self._variant))

    def __len__(self) -> int:
        return len(self._table.codes)

    def catch_up(self) -> None:
        """Compute now the values of what has been queued, for a program whose next instructions depend on them.

        They are computed in the order of queuing. `run` still checks and times them, but does not compute them again.
        """
        self._channels.require_matched()
        self._early.catch_up()

    def time(self) -> Run:
        """The timing-only mode: the times of `run`, without values. Of the faults it finds only deadlock."""
        return self.run(values=False, check=False)

    def run(self, values: bool = True, check: bool = True) -> Run:
        """Simulate the program, and raise its first fault. `check` looks for races and reads of unwritten memory."""
        self._channels.require_matched()
        columns = Columns(self._table)
        costs = Costs(self.chip, columns)
        traffic = Traffic(self.network, self.conditions, columns, costs) if self._table.messages else None
        timeline = simulate(columns, costs, traffic)
        report = traffic.report() if traffic else None
        if len(timeline.order) < columns.count:
            raise deadlock.explain(columns, timeline)
        if check:
            check_accesses(columns, timeline)
        if values:
            value_steps(columns, timeline.order[timeline.order >= self._early.done])()
        return Run(self.machine, columns, costs, timeline, report)
