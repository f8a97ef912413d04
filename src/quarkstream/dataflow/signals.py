"""How long a signal takes to reach those who wait for it.

A chip whose engines have their own queues has hardware for semaphores, with one latency. On a chip of in-order cores
a semaphore is a word in memory, and raising it for another core is a message: by RMA inside a group, and else through
main memory. A signal counts once it has reached the farthest of those who wait on its semaphore.
"""

import numpy as np

from quarkstream.dataflow.table import NONE, Columns, Kind

_NOWHERE = 2**30


class _Waiters:
    """The processors that wait on each semaphore."""

    def __init__(self, columns: Columns, processors: int) -> None:
        semaphores = columns.waits[:, ::2].T.ravel().astype(np.int64)
        pairs = np.unique((semaphores * processors + np.tile(columns.core, 2))[semaphores != NONE])
        self._semaphore, self._processor = np.divmod(pairs, processors)
        self._signals, self._count = columns.signals, len(columns.table.semaphores)

    def farthest(self, place: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """For each signal, how far its waiters are from the processor `origin`, by a coordinate that each has."""
        low, high = np.full(self._count, _NOWHERE), np.full(self._count, -_NOWHERE)
        np.minimum.at(low, self._semaphore, place[self._processor])
        np.maximum.at(high, self._semaphore, place[self._processor])
        return np.maximum(high[self._signals] - place[origin], place[origin] - low[self._signals]).clip(0)


def signal_times(columns: Columns) -> tuple[np.ndarray, np.ndarray | float]:
    """The delay of each entry of `columns.signals`, and the cycles that each instruction spends on sending its own."""
    chip, mesh, signaller = columns.table.chip, columns.table.chip.mesh, columns.signaller
    kind, origin = columns.kind[signaller], columns.core[signaller]
    announces = (kind == Kind.SEND) | (kind == Kind.RECEIVE)
    delay = np.where(announces, 0, chip.cores.semaphore_cycles) - mesh.reply_cycles * (
        columns.on_arrival & (kind == Kind.COPY)
    )
    if not len(signaller) or not (chip.cores.one_queue or columns.core.max() >= chip.core_count):
        return delay.astype(float), 0

    number = np.arange(chip.core_count + chip.host_count)
    is_host, waiters = number >= chip.core_count, _Waiters(columns, len(number))
    changes_side = waiters.farthest(is_host.astype(int), origin) > 0
    travel, is_sent = np.zeros(len(signaller)), np.zeros(len(signaller), bool)
    if chip.cores.one_queue:
        group = np.where(is_host, number - chip.core_count, number // chip.group_size)
        links = waiters.farthest(group, origin)
        links = np.minimum(links, chip.cores.groups - links) if chip.backbone.ring else links.clip(0, 1)
        row, column = np.divmod(number % chip.group_size, chip.cores.columns)
        hops = sum(waiters.farthest(axis // chip.cores.router_side, origin) for axis in (row, column))
        by_memory = changes_side | (links > 0)
        # A transfer's `arrived` travels with its data.
        is_sent = by_memory | ((waiters.farthest(number, origin) > 0) & ~columns.on_arrival)
        posted = chip.dma.put_latency + chip.dma.get_latency + links * chip.backbone.latency
        travel = np.where(by_memory, posted, mesh.latency + hops * mesh.hop_cycles)
    if not chip.host.on_chip:  # a launch is one signal each way
        travel, is_sent = np.where(changes_side, chip.cores.launch_cycles / 2, travel), is_sent | changes_side
    is_sent &= ~(announces | (columns.on_arrival & (kind == Kind.WRITE)))  # the network's latency is from end to end
    # The core itself sends what its own work raises, and the message is under way meanwhile.
    issue = np.minimum(travel, mesh.issue_cycles) * (is_sent & chip.cores.one_queue & ~columns.detached[signaller])
    return delay + travel * is_sent - issue, np.bincount(signaller, issue, columns.count)
