"""The timing model: how long each instruction takes on an idle chip, and for how long it holds what others share."""

from typing import Any

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.lines import count_lines, memory_cycles
from quarkstream.dataflow.memory import ADDRESS_BITS, Level
from quarkstream.dataflow.signals import signal_times
from quarkstream.dataflow.table import Columns, Kind, grouped


def _once(keys: np.ndarray, sizes: np.ndarray, most: np.ndarray) -> np.ndarray:
    """`sizes`, scaled down so that those of one key add up to no more than `most`."""
    key = np.unique(keys, return_inverse=True)[1]
    return sizes * np.minimum(1, most / np.maximum(np.bincount(key, sizes)[key], 1))


class Costs:
    """For each instruction: `duration` when alone, `issue` until its queue may go on, and its bookings."""

    def __init__(self, chip: Chip, columns: Columns) -> None:
        self.chip, self._columns = chip, columns
        self.duration, self.issue = columns.rows["cycles"].copy(), columns.rows["cycles"].copy()
        self.bytes_read = self.bytes_written = 0  # of main memory
        self.resources: dict[str, range] = {}  # each kind of engine, network or memory, and the numbers of its units
        self._node_of_resource: list[np.ndarray] = [np.empty(0, int)]
        self.resource_count = 0
        self._bookings: list[tuple[np.ndarray, ...]] = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]

        memories = columns.table.memories
        memory_of = columns.regions["address"] >> ADDRESS_BITS
        self._node = np.array([memory.node for memory in memories], np.int32)[memory_of]
        self._level = np.array([memory.level for memory in memories], np.int8)[memory_of]
        self._owner = np.array([memory.owner for memory in memories], np.int32)[memory_of]
        self._group = np.where(self._level == Level.SCRATCHPAD, self._owner // chip.group_size, self._owner)
        self._bytes = columns.regions["block"] * columns.regions["count"]
        side, cores = chip.cores.router_side, np.arange(chip.core_count, dtype=np.int32)
        self._router_row = cores % chip.group_size // chip.cores.columns // side
        self._router_column = cores % chip.cores.columns // side
        places = np.stack([cores // chip.group_size, self._router_row, self._router_column], axis=1)
        self._router = np.unique(places, axis=0, return_inverse=True)[1].reshape(-1).astype(np.int32)

        for kind, price in {
            Kind.GET: self._dma, Kind.PUT: self._dma, Kind.COPY: self._copy, Kind.VECTOR: self._compute,
            Kind.TENSOR: self._compute, Kind.LOAD: self._direct, Kind.STORE: self._direct,
            Kind.WRITE: self._write, Kind.COMPUTE: self._host, Kind.LAUNCH: self._launch,
        }.items():  # fmt: skip
            if len(which := np.flatnonzero(columns.kind == kind).astype(np.int32)):
                price(kind, which)

        who, resource, cycles = map(np.concatenate, zip(*self._bookings))
        self._bookings.clear()
        self.booking_start, order = grouped(who, columns.count)
        self.booked, self.booked_cycles = resource[order], cycles[order]
        self.node_of_resource = np.concatenate(self._node_of_resource)
        self.signal_delay, sending = signal_times(columns)
        self.duration += sending
        self.issue += sending

    def _book(
        self,
        name: str,
        units: int,
        who: np.ndarray,
        unit: np.ndarray,
        cycles: np.ndarray,
        where: Any = None,
        node: np.ndarray | None = None,
    ) -> None:
        """Each chip has `units` of this kind. Those booked are on the instruction's own chip, or on `node`."""
        chips = self._columns.table.chips
        if chips > 1:
            unit = unit + units * (self._columns.node[who] if node is None else node)
        if where is not None and not where.all():
            who, unit, cycles = who[where], unit[where], cycles[where]
        if not len(who):
            return
        if name not in self.resources:
            self.resources[name] = range(self.resource_count, self.resource_count + units * chips)
            self.resource_count += units * chips
            self._node_of_resource.append(np.arange(chips).repeat(units))
        self._bookings.append((who, (unit + self.resources[name].start).astype(np.int32), cycles))

    def _operands(self, which: np.ndarray, is_read: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each instruction once for each region that it reads, or writes."""
        operations = self._columns.table.operations
        pairs = [(i, r.id) for i in which.tolist() for r in (operations[i].reads if is_read else operations[i].writes)]
        who, region = np.array(pairs, np.int32).reshape(-1, 2).T
        return who, region

    def _streamed(self, region: np.ndarray, is_read: bool) -> np.ndarray:
        """The cycles of main memory that a host or a network port takes for each region. Their bytes are counted."""
        is_main, regions = self._level[region] == Level.MAIN, self._columns.regions[region]
        self._count_traffic(is_read, self._bytes[region][is_main])
        return is_main * memory_cycles(self.chip, regions, count_lines(self.chip.memory, regions), is_read, writers=1)

    def _host(self, kind: Kind, which: np.ndarray) -> None:
        chip, cycles = self.chip, np.zeros((len(which), self.chip.memory_count))
        for is_read in (True, False):
            who, region = self._operands(which, is_read)
            np.add.at(cycles, (np.searchsorted(which, who), self._owner[region]), self._streamed(region, is_read))
        self.duration[which] = self.issue[which] = np.maximum(self.duration[which], cycles.max(1))
        self._book("host", chip.host_count, which, self._columns.core[which] - chip.core_count, self.issue[which])
        place, memory = cycles.nonzero()
        self._book("main memory", chip.memory_count, which[place], memory, cycles[place, memory])

    def _launch(self, kind: Kind, which: np.ndarray) -> None:
        self._book("kernel queue", 1, which, np.zeros_like(which), self.issue[which])

    def _write(self, kind: Kind, which: np.ndarray) -> None:
        """The way from memory to the ports, and on the other chip from the ports to memory. Packets share it out."""
        chip, groups, table = self.chip, self.chip.cores.groups, self._columns.table
        for is_read in (True, False):
            who, region = self._operands(which, is_read)
            level, group, node, size = (a[region] for a in (self._level, self._group, self._node, self._bytes))
            is_core, cycles = level == Level.SCRATCHPAD, self._streamed(region, is_read)
            self._book("main memory", chip.memory_count, who, self._owner[region], cycles, level == Level.MAIN, node)
            cycles = size / chip.scratchpad.bytes_per_cycle
            self._book("scratchpad port", chip.core_count, who, self._owner[region], cycles, is_core, node)
            if chip.shared:
                cycles = size / chip.shared.bytes_per_cycle
                self._book("shared SRAM", groups, who, group, cycles, level == Level.SHARED, node)
            carried = np.array([table.messages[index].size for index in who.tolist()])
            if chip.cluster_network:  # a broadcast enters the chip, and each group, once
                share = _once(who.astype(np.int64) * groups + group, size * is_core, carried)
                cycles = share / chip.per_cycle(chip.cluster_network.gigabytes_per_second)
                self._book("cluster network", 2 * groups, who, 2 * group + (not is_read), cycles, is_core, node)
            if not chip.backbone.ring:
                cycles = _once(who, size, carried) / chip.per_cycle(chip.backbone.gigabytes_per_second)
                self._book("global network", 1, who, np.zeros_like(who), cycles, None, node)

    def _compute(self, kind: Kind, which: np.ndarray) -> None:
        self._book(
            f"{kind.name.lower()} unit", self.chip.core_count, which, self._columns.core[which], self.issue[which]
        )
        if kind == Kind.TENSOR and self.chip.tensor:
            self.duration[which] += self.chip.tensor.latency

    def _direct(self, kind: Kind, which: np.ndarray) -> None:
        chip, columns, memory = self.chip, self._columns, self.chip.memory
        far = columns.rows["source" if kind == Kind.LOAD else "target"][which]
        requests = np.array([columns.table.cache_misses[index] for index in which.tolist()])
        each = max(chip.line_cycles(kind == Kind.LOAD), memory.merge_cycles * (kind == Kind.STORE))
        self._book("direct access", chip.core_count, which, columns.core[which], self.issue[which])
        self._book("main memory", chip.memory_count, which, self._owner[far], requests * each)
        self.duration[which] = np.maximum(self.duration[which], requests * each)
        self._count_traffic(kind == Kind.LOAD, self._bytes[far])

    def _count_traffic(self, is_read: bool, sizes: np.ndarray) -> None:
        self.bytes_read += int(sizes.sum()) * is_read
        self.bytes_written += int(sizes.sum()) * (not is_read)

    def _dma(self, kind: Kind, which: np.ndarray) -> None:
        chip, columns, memory, dma = self.chip, self._columns, self.chip.memory, self.chip.dma
        is_get = kind == Kind.GET
        far = columns.rows["source" if is_get else "target"][which]
        regions, is_main = columns.regions, self._level[far] == Level.MAIN
        # Prices depend on the region alone, and programs use each region many times.
        lines = count_lines(memory, regions)
        slots = chip.core_count * columns.table.chips
        writing = np.bincount(columns.node[which] * chip.core_count + columns.core[which], minlength=slots)
        writers = int(np.count_nonzero(writing.reshape(-1, chip.core_count), axis=1).max())
        service = memory_cycles(chip, regions, lines, is_get, writers)
        if is_get:
            latency = dma.get_latency + dma.get_spread * (lines.touched - 1) / (lines.touched + 1)
        else:
            latency = dma.put_latency + memory.merge_latency * (lines.merges > lines.touched - lines.whole)
        streaming, service, latency = (lines.touched * dma.line_cycles)[far], service[far], latency[far]
        self._book("DMA engine", self._router[-1] + 1, which, self._router[columns.core[which]], streaming)
        self._book("main memory", chip.memory_count, which, self._owner[far], service, is_main)
        if chip.shared:
            latency = np.where(is_main, latency, chip.shared.latency)
        # A put is done once its data has left, so only a get waits for the memory's own pace.
        pace = np.where(is_main, service - memory.open_cycles, 0) if is_get else 0
        self.duration[which], self.issue[which] = latency + np.maximum(streaming, pace), dma.issue_cycles
        self._count_traffic(is_get, self._bytes[far][is_main])
        self._deliver(kind, which)

    def _copy(self, kind: Kind, which: np.ndarray) -> None:
        chip, mesh = self.chip, self.chip.mesh
        source = self._columns.rows["source"][which]
        size = self._bytes[source]
        streaming, shared = size / mesh.bytes_per_cycle, size / chip.per_cycle(mesh.gigabytes_per_second)
        self._book("RMA engine", self._router[-1] + 1, which, self._router[self._owner[source]], streaming)
        self._book("mesh", chip.cores.groups, which, self._group[source], shared)
        who, target = self._receivers(kind, which)
        sender, receiver = self._owner[self._columns.rows["source"][who]], self._owner[target]
        hops = sum(np.abs(axis[sender] - axis[receiver]) for axis in (self._router_row, self._router_column))
        np.maximum.at(self.duration, who, hops * mesh.hop_cycles)
        self.duration[which] += mesh.latency + mesh.reply_cycles + np.maximum(streaming, shared)
        self.issue[which] = mesh.issue_cycles
        self._deliver(kind, which)

    def _receivers(self, kind: Kind, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each transfer once for each of its targets."""
        columns = self._columns
        more = columns.receivers[columns.kind[columns.receivers[:, 0]] == kind]
        return np.concatenate([which, more[:, 0]]), np.concatenate([columns.rows["target"][which], more[:, 1]])

    def _deliver(self, kind: Kind, which: np.ndarray) -> None:
        """Book the SRAM ports at both ends, and the networks that a transfer crosses outside a group's mesh."""
        chip, groups = self.chip, self.chip.cores.groups
        who, target = self._receivers(kind, which)
        source = self._columns.rows["source"][who]
        first_booking = len(self._bookings)
        if len(who) > len(which) or kind == Kind.COPY:  # a lone DMA is slower than the port that it alone feeds
            port = self._bytes[target] / chip.scratchpad.bytes_per_cycle
            is_core = self._level[target] == Level.SCRATCHPAD
            self._book("scratchpad port", chip.core_count, who, self._owner[target], port, is_core)
        if len(who) > len(which):  # a multicast enters each group once
            once = np.unique(who.astype(np.int64) * groups + self._group[target], return_index=True)[1]
            who, source, target = who[once], source[once], target[once]
        size, origin, goal = self._bytes[source], self._group[source], self._group[target]
        leaves = origin != goal
        if not chip.memory.per_group:
            leaves |= (self._level[source] == Level.MAIN) | (self._level[target] == Level.MAIN)
        sent = np.concatenate([[True], who[1:] != who[:-1]])  # and it leaves its source once
        for end, side, counted in ((source, 0, sent), (target, 1, True)):
            level, group = self._level[end], self._group[end]
            if chip.shared:
                cycles = size / chip.shared.bytes_per_cycle
                self._book("shared SRAM", groups, who, group, cycles, (level == Level.SHARED) & counted)
            if chip.cluster_network:
                cycles = size / chip.per_cycle(chip.cluster_network.gigabytes_per_second)
                crosses = (level == Level.SCRATCHPAD) & (leaves | (kind != Kind.COPY)) & counted
                self._book("cluster network", 2 * groups, who, 2 * group + side, cycles, crosses)
        if leaves.any():
            self._cross_backbone(who[leaves], origin[leaves], goal[leaves], size[leaves])
        for booked, _, cycles in self._bookings[first_booking:]:
            np.maximum.at(self.duration, booked, cycles)

    def _cross_backbone(self, who: np.ndarray, origin: np.ndarray, goal: np.ndarray, size: np.ndarray) -> None:
        backbone, groups = self.chip.backbone, self.chip.cores.groups
        cycles = size / self.chip.per_cycle(backbone.gigabytes_per_second)
        once = np.concatenate([[True], who[1:] != who[:-1]])
        if not backbone.ring:
            self._book("global network", 1, who, np.zeros_like(who), cycles, once)
            self.duration[who[once]] += backbone.latency
            return
        backwards = (goal - origin) % groups > groups // 2
        links = np.where(backwards, origin - goal, goal - origin) % groups
        for link in range(links.max()):
            place = (origin + np.where(backwards, -link, link)) % groups
            self._book("ring", 2 * groups, who, 2 * place + backwards, cycles, links > link)
        np.maximum.at(self.duration, who, self.duration[who] + links * backbone.latency)
