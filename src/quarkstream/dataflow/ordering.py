"""Happens-before: whether one instruction must finish before another starts, under every possible timing.

Semaphores only grow, so letting an instruction run never stops another. Hold one instruction back, then, and run all
else as far as it goes: what could not start is exactly what must wait for it. Releasing a queue one instruction at a
time answers that for the whole queue in one pass, in memory that is linear in the program.
"""

import numpy as np

from quarkstream.dataflow.native import native
from quarkstream.dataflow.table import NONE, Columns

_NEVER = 2**31 - 1


def first_unordered(columns: Columns, pairs: np.ndarray, chips: np.ndarray) -> int | None:
    """The first of the pairs of instructions (earlier, later) in which the later can start before the earlier ends.

    `chips` says on which chip the two meet.
    """
    if not len(pairs):
        return None
    ordering, suspects = _Ordering(columns), np.arange(len(pairs))
    if columns.table.chips > 1:
        suspects = suspects[ordering.unproven_on_their_chips(pairs, chips)]
    suspects = suspects[ordering.unproven(pairs[suspects])]
    has_thresholds = False
    # What the passes could not prove is tried one by one, so that each report stands for a real execution.
    while len(suspects):
        earlier, later = pairs[suspects].T
        ordering.run(np.arange(len(ordering.team)), held=earlier[0])
        if ordering.step[later[0]] != _NEVER:
            return int(suspects[0])
        suspects = suspects[(earlier != earlier[0]) | (ordering.step[later] != _NEVER)]
        if not has_thresholds:
            ordering.find_thresholds(earlier)
            suspects, has_thresholds = suspects[ordering.unproven(pairs[suspects])], True
    return None


def _teams(columns: Columns) -> np.ndarray:
    """For each queue, the lowest queue that semaphores join it to."""
    queue = np.concatenate([columns.queue, columns.queue, columns.queue[columns.signaller]]).astype(np.int64)
    semaphore = np.concatenate([columns.waits[:, 0], columns.waits[:, 2], columns.signals])
    queue, semaphore = np.divmod(np.unique((queue << 32 | semaphore)[semaphore != NONE]), 1 << 32)
    team, of_semaphore = np.arange(len(columns.queue_start) - 1), np.full(len(columns.table.semaphores), _NEVER)
    while True:
        np.minimum.at(of_semaphore, semaphore, team[queue])
        if np.array_equal(of_semaphore[semaphore], team[queue]):
            return team
        np.minimum.at(team, queue, of_semaphore[semaphore])
        team = team[team]


def _alike(keys: np.ndarray) -> list[np.ndarray]:
    """The places of each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


class _Ordering:
    def __init__(self, columns: Columns) -> None:
        self.columns, self._signaller, self.team = columns, columns.signaller, _teams(columns)
        self.step = np.empty(columns.count, np.int32)  # how much of the held queue had to run before each could start
        self.needed_from = np.empty(columns.count, np.int32)  # the first place in the held queue that needs its end
        self._threshold = np.full(len(columns.signals), _NEVER, np.int32)  # a count that cannot be reached without it
        self._next_signal = np.empty(len(columns.signals), np.int32)
        self._semaphores = np.zeros((len(columns.table.semaphores), 5), np.int32)
        self._totals = np.bincount(columns.signals, minlength=len(self._semaphores))
        self._lengths = np.diff(columns.queue_start)
        self._queues = np.zeros((3, len(self._lengths)), np.int64)

    def unproven(self, pairs: np.ndarray) -> np.ndarray:
        """Which pairs no queue puts in order."""
        is_open, teams = np.ones(len(pairs), bool), self.team[self.columns.queue[pairs]]
        team = np.where(teams[:, 0] == teams[:, 1], teams[:, 0], NONE)
        for among in _alike(team):
            self._prove(np.flatnonzero(self.team == team[among[0]]), pairs, among, is_open)
        return is_open

    def unproven_on_their_chips(self, pairs: np.ndarray, chips: np.ndarray) -> np.ndarray:
        """The same, with only the queues of one chip and of its pairs. Others' signals are there from the start, which
        can only undo an order. This proves most pairs, in a time that does not grow with the other chips."""
        columns, is_open = self.columns, np.ones(len(pairs), bool)
        chip_of_queue = columns.node[columns.by_queue[columns.queue_start[:-1]]]
        for among in _alike(chips):
            own = np.flatnonzero(chip_of_queue == chips[among[0]])
            self._prove(np.union1d(own, columns.queue[pairs[among]]), pairs, among, is_open)
        return is_open

    def _prove(self, queues: np.ndarray, pairs: np.ndarray, among: np.ndarray, is_open: np.ndarray) -> None:
        for queue in queues.tolist():
            if len(among):
                self.run(queues, held_queue=queue)
                is_open[among] = self.step[pairs[among, 1]] <= self.needed_from[pairs[among, 0]]
                among = among[is_open[among]]

    def find_thresholds(self, instructions: np.ndarray) -> None:
        """Where several queues wait on one semaphore, as at a barrier, holding one of them does not show which
        signals a count needs: the others pass and add more. So hold back each of these instructions' semaphores."""
        entries = np.flatnonzero(np.isin(self._signaller, instructions))
        for entry in entries[np.unique(self.columns.signals[entries], return_index=True)[1]]:
            team = self.team[self.columns.queue[self._signaller[entry]]]
            self.run(np.flatnonzero(self.team == team), held_semaphore=self.columns.signals[entry])

    def run(self, queues: np.ndarray, held_queue: int = NONE, held_semaphore: int = NONE, held: int = NONE) -> None:
        columns = self.columns
        native(_run_ahead, int(self._lengths[queues].sum()))(
            queues, int(held_queue), int(held_semaphore), int(held), columns.by_queue, columns.queue_start,
            columns.waits, columns.detached, columns.signal_start, columns.signals, self._signaller,
            self._threshold, self._next_signal, self._semaphores, self._totals, self._queues,
            self.step, self.needed_from,
        )  # fmt: skip


def _run_ahead(
    queues: np.ndarray,
    held_queue: int,
    held_semaphore: int,
    held: int,
    by_queue: np.ndarray,
    queue_start: np.ndarray,
    waits: np.ndarray,
    detached: np.ndarray,
    signal_start: np.ndarray,
    signals: np.ndarray,
    signaller: np.ndarray,
    threshold: np.ndarray,
    next_signal: np.ndarray,
    semaphores: np.ndarray,
    totals: np.ndarray,
    queue_states: np.ndarray,
    step: np.ndarray,
    needed_from: np.ndarray,
) -> None:
    """Run `queues` without time. `held_queue` and `held_semaphore` move only when nothing else can, and the
    instruction `held` never ends. All other queues have given their signals."""
    count, first_sleeper, oldest, newest = semaphores[:, 0], semaphores[:, 1], semaphores[:, 2], semaphores[:, 3]
    least_wanted = semaphores[:, 4]  # no sleeper wants less, so a barrier's signals need not look at them all
    for queue in queues:
        for index in by_queue[queue_start[queue] : queue_start[queue + 1]]:
            step[index] = needed_from[index] = _NEVER
            for semaphore in signals[signal_start[index] : signal_start[index + 1]]:
                count[semaphore], first_sleeper[semaphore], oldest[semaphore] = totals[semaphore], NONE, NONE
            for semaphore in waits[index, ::2]:
                if semaphore != NONE:
                    count[semaphore], first_sleeper[semaphore], oldest[semaphore] = totals[semaphore], NONE, NONE
    heads, next_sleeper, wanted = queue_states[0], queue_states[1], queue_states[2]
    for queue in queues:
        heads[queue] = queue_start[queue]
        for index in by_queue[queue_start[queue] : queue_start[queue + 1]]:
            for semaphore in signals[signal_start[index] : signal_start[index + 1]]:
                count[semaphore] -= 1
    ready, released, withheld = [queue for queue in queues if queue != held_queue], 0, 0

    def sleep(queue: int, semaphore: int) -> None:
        if first_sleeper[semaphore] == NONE or wanted[queue] < least_wanted[semaphore]:
            least_wanted[semaphore] = wanted[queue]
        next_sleeper[queue], first_sleeper[semaphore] = first_sleeper[semaphore], queue

    def count_up(semaphore: int) -> None:
        count[semaphore] += 1
        if count[semaphore] >= least_wanted[semaphore]:
            sleeper, first_sleeper[semaphore] = first_sleeper[semaphore], NONE
            while sleeper != NONE:
                following = next_sleeper[sleeper]
                if wanted[sleeper] <= count[semaphore]:
                    ready.append(sleeper)
                else:
                    sleep(sleeper, semaphore)
                sleeper = following

    while ready or withheld or (held_queue != NONE and heads[held_queue] < queue_start[held_queue + 1]):
        if withheld and not ready:
            withheld -= 1
            count_up(held_semaphore)
            while not withheld and oldest[held_semaphore] != NONE:  # this count needs every signal so far
                signal = oldest[held_semaphore]
                threshold[signal] = min(threshold[signal], count[held_semaphore])
                oldest[held_semaphore] = next_signal[signal]
            continue
        queue = ready.pop() if ready else held_queue
        while heads[queue] < queue_start[queue + 1]:
            index = by_queue[heads[queue]]
            unmet = 0 if waits[index, 0] != NONE and count[waits[index, 0]] < waits[index, 1] else 2
            semaphore = waits[index, unmet]
            if semaphore != NONE and count[semaphore] < waits[index, unmet + 1]:
                wanted[queue] = waits[index, unmet + 1]
                sleep(queue, semaphore)
                break
            if queue == held_queue:
                # All else has run as far as it can. If the count is only just enough, each signal so far was needed.
                for condition in (0, 2):
                    semaphore, least = waits[index, condition], waits[index, condition + 1]
                    while semaphore != NONE and oldest[semaphore] != NONE:
                        signal = oldest[semaphore]
                        if count[semaphore] > least and threshold[signal] > least:
                            break
                        threshold[signal] = min(threshold[signal], least)
                        needed_from[signaller[signal]] = min(needed_from[signaller[signal]], released)
                        oldest[semaphore] = next_signal[signal]
                if not detached[index]:
                    needed_from[index] = released
                released += 1
            step[index] = released
            heads[queue] += 1
            if index == held:
                if detached[index]:
                    continue
                break
            for signal in range(signal_start[index], signal_start[index + 1]):
                semaphore = signals[signal]
                if oldest[semaphore] == NONE:
                    oldest[semaphore] = signal
                else:
                    next_signal[newest[semaphore]] = signal
                newest[semaphore], next_signal[signal] = signal, NONE
                if semaphore == held_semaphore:
                    withheld += 1
                else:
                    count_up(semaphore)
            if queue == held_queue:
                break
