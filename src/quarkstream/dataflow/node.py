"""One chip of a program."""

from collections.abc import Sequence
from functools import cached_property

from quarkstream.dataflow.core import Core
from quarkstream.dataflow.host import Host
from quarkstream.dataflow.memory import Level, Memory
from quarkstream.dataflow.messages import Channels, Messenger
from quarkstream.dataflow.processor import Semaphore
from quarkstream.dataflow.table import Table


class Node:
    """`cores` lists all cores, and `groups[g]` those of a group, row by row. `memories[g]` is the main memory nearest
    to group g, and `shared[g]` its SRAM, if it has one. `hosts` are the groups' MPEs, or the server's CPU."""

    def __init__(self, table: Table, channels: Channels, number: int, cache_bytes: int) -> None:
        self.id, self._table, self._channels, self._cache_bytes = number, table, channels, cache_bytes
        self.chip = chip = table.chip
        groups, line = chip.cores.groups, max(chip.memory.line_bytes, chip.scratchpad.alignment)

        def memories(name: str, level: Level, count: int, size: int) -> list[Memory]:
            names = (f"{name} {g}{table.of_chip(number)}" for g in range(count))
            return [Memory(table, name, level, number, g, size, line) for g, name in enumerate(names)]

        main = memories("main memory", Level.MAIN, chip.memory_count, int(chip.memory.gigabytes * 1e9))
        self.memory, self.memories = main[0], main * (groups // len(main))
        self.shared = memories("the SRAM of group", Level.SHARED, groups, chip.shared.bytes) if chip.shared else []
        self.hosts = [Host(table, channels, number, chip.core_count + g) for g in range(chip.host_count)]

    @cached_property
    def cores(self) -> list[Core]:
        return [Core(self._table, self._channels, self.id, n, self._cache_bytes) for n in range(self.chip.core_count)]

    @cached_property
    def groups(self) -> list[list[Core]]:
        size = self.chip.group_size
        return [self.cores[first : first + size] for first in range(0, len(self.cores), size)]

    @property
    def messengers(self) -> Sequence[Messenger]:
        """Those nearest to the network: the hosts if they are on the chip, else the cores."""
        return self.hosts if self.chip.host.on_chip else self.cores

    def semaphore(self, name: str = "") -> Semaphore:
        return Semaphore(self._table, self.id, name)

    def __repr__(self) -> str:
        return f"chip {self.id}"
