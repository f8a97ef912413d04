"""The event loop: when each instruction starts and finishes."""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.costs import Costs
from quarkstream.dataflow.native import native
from quarkstream.dataflow.table import Columns, Kind
from quarkstream.dataflow.traffic import Traffic


class Timeline(NamedTuple):
    start: np.ndarray
    finish: np.ndarray
    order: np.ndarray  # the instructions that ran, as they started
    counts: np.ndarray  # the semaphores at the end
    heads: np.ndarray  # where each queue stopped, in `Columns.by_queue`


def simulate(columns: Columns, costs: Costs, traffic: Traffic | None = None) -> Timeline:
    """With `traffic` the loop stays in Python, where the packets are."""
    return Timeline(
        *(_event_loop if traffic else native(_event_loop, columns.count))(
            columns.by_queue, columns.queue_start, columns.waits, len(columns.table.semaphores),
            columns.signal_start, columns.signals, costs.signal_delay,
            costs.duration, costs.issue, (columns.rows["blocking"] != 0) & (columns.kind != Kind.TENSOR),
            costs.booking_start, costs.booked, costs.booked_cycles, costs.resource_count, traffic,
        )
    )  # fmt: skip


def _event_loop(
    by_queue: np.ndarray,
    queue_start: np.ndarray,
    waits: np.ndarray,
    semaphores: int,
    signal_start: np.ndarray,
    signals: np.ndarray,
    signal_delay: np.ndarray,
    duration: np.ndarray,
    issue: np.ndarray,
    holds_queue: np.ndarray,
    booking_start: np.ndarray,
    booked: np.ndarray,
    booked_cycles: np.ndarray,
    resources: int,
    traffic: Traffic | None,
) -> tuple[np.ndarray, ...]:
    """An event is a signal to a semaphore (~number) or a queue that may go on. Each instruction makes only a few.

    Resources serve requests in the order they start, and an instruction is delayed by the longest of their backlogs.
    """
    queues = len(queue_start) - 1
    start, finish = np.zeros(len(by_queue)), np.zeros(len(by_queue))
    order, started = np.empty(len(by_queue), np.int32), 0
    heads, free_at = queue_start[:-1].copy(), np.zeros(resources)
    counts, first_sleeper = np.zeros(semaphores, np.int64), np.full(semaphores, -1)
    next_sleeper, needed = np.full(queues, -1), np.zeros(queues, np.int64)
    events = [(0.0, queue) for queue in range(queues)]
    if traffic is not None:
        traffic.attach(events, free_at, finish)
    while True:
        if traffic is not None:
            traffic.advance()
        if not events:
            break
        now, queue = heappop(events)
        if queue < 0:
            semaphore = ~queue
            counts[semaphore] += 1
            sleeper, first_sleeper[semaphore] = first_sleeper[semaphore], -1
            while sleeper >= 0:
                following = next_sleeper[sleeper]
                if needed[sleeper] <= counts[semaphore]:
                    heappush(events, (now, int(sleeper)))
                else:
                    next_sleeper[sleeper], first_sleeper[semaphore] = first_sleeper[semaphore], sleeper
                sleeper = following
            continue
        if heads[queue] == queue_start[queue + 1]:
            continue
        index = by_queue[heads[queue]]
        unmet = 0 if waits[index, 0] >= 0 and counts[waits[index, 0]] < waits[index, 1] else 2
        semaphore = waits[index, unmet]
        if semaphore >= 0 and counts[semaphore] < waits[index, unmet + 1]:
            needed[queue] = waits[index, unmet + 1]
            next_sleeper[queue], first_sleeper[semaphore] = first_sleeper[semaphore], queue
            continue
        start[index], order[started] = now, index
        started += 1
        heads[queue] += 1
        if traffic is not None:  # noqa: SIM102, as Numba drops only a test of None that stands alone
            if traffic.takes_over(index, now):
                heappush(events, (now + issue[index], queue))
                continue
        served = now
        for booking in range(booking_start[index], booking_start[index + 1]):
            turn = max(now, free_at[booked[booking]])
            free_at[booked[booking]] = turn + booked_cycles[booking]
            served = max(served, turn)
        finish[index] = done = served + duration[index]
        for signal in range(signal_start[index], signal_start[index + 1]):
            heappush(events, (done + signal_delay[signal], -1 - int(signals[signal])))
        heappush(events, (done if holds_queue[index] else now + issue[index], queue))
    return start, finish, order[:started], counts, heads
