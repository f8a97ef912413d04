"""Continuous batching: each step gives a token to every running sequence, and takes in chunks of waiting prompts."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from heapq import heappop, heappush
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.room.cost.kernels import largest
from quarkstream.room.llm.step import WORKING_TOKENS, Deployment
from quarkstream.room.llm.step_times import Chunk, StepTimes
from quarkstream.room.llm.traffic import Traffic

_LEAST_WARM_UP = 50  # requests that end before the measurement starts
_MOST_ALIKE = 32  # steps in the middle of long prompts that are priced as one
_LONGEST_QUEUE = 20_000  # further arrivals are drawn only as it moves


class Targets(NamedTuple):
    """Seconds that `percentile` of the first tokens, and of the gaps between tokens, must meet."""

    first_token: float = inf
    between_tokens: float = inf
    percentile: float = 99


@dataclass(frozen=True)
class Service:
    """What one group of replicas did once it had warmed up."""

    first_tokens: np.ndarray  # seconds from each arrival
    gaps: np.ndarray  # between tokens
    gap_counts: np.ndarray
    keeps_up: bool
    limit: str  # what most of the time went to, or what made requests wait
    mean_batch: float
    busy: float  # the share of the time
    requests_per_second: float  # of all groups
    tokens_per_second: float  # that they generate

    @property
    def mean_request(self) -> float:
        """Seconds from an arrival to the last token."""
        return float(self.first_tokens.mean() + self.gaps @ self.gap_counts / len(self.first_tokens))

    def first_token(self, percentile: float) -> float:
        return float(np.percentile(self.first_tokens, percentile, method="inverted_cdf"))

    def between_tokens(self, percentile: float) -> float:
        if not len(self.gaps):
            return 0.0
        return float(np.percentile(self.gaps, percentile, weights=self.gap_counts, method="inverted_cdf"))

    def meets(self, targets: Targets) -> bool:
        first, between = self.first_token(targets.percentile), self.between_tokens(targets.percentile)
        return self.keeps_up and first <= targets.first_token and between <= targets.between_tokens


@dataclass
class _Request:
    arrival: float
    prompt: int
    output: int
    taken: int = 0  # tokens of the prompt that are in the cache


class _Tally:
    """What is measured. It starts afresh when the server has warmed up."""

    def __init__(self, now: float) -> None:
        self.start = now
        self.first_tokens: list[float] = []
        self.gaps: list[tuple[float, int]] = []
        self.seconds = dict.fromkeys(("decode", "prefill", "memory for the cache"), 0.0)
        self.sequence_seconds, self.late = 0.0, 0


class _Server:
    def __init__(self, times: StepTimes, traffic: Traffic, groups: int, chunk: int) -> None:
        self.times, self.chunk, self.replicas = times, chunk, times.on.in_step
        self.arrivals = (_Request(*each) for each in traffic.requests(groups))
        self.next, self.waiting = next(self.arrivals), deque[_Request]()
        self.running: list[tuple[int, int]] = []  # the step after which each ends, and its tokens then
        self.bytes_of = lru_cache(maxsize=None)(times.on.sequence_bytes)
        self.free = self.replicas * times.on.room
        self.now, self.steps, self.tokens, self.finished, self.arrived = 0.0, 0, 0, 0, 0
        self.tally = _Tally(0)

    def _arrive(self) -> None:
        if not self.running and not self.waiting:
            self.now = max(self.now, self.next.arrival)
        while self.next.arrival <= self.now and len(self.waiting) < _LONGEST_QUEUE:
            self.waiting.append(self.next)
            self.next, self.arrived = next(self.arrivals), self.arrived + 1

    def _admit(self) -> tuple[list[list[Chunk]], list[_Request]]:
        """In order of arrival, each to the replica with the fewest tokens. A request reserves all that it will need."""
        prompts: list[list[Chunk]] = []
        loads, taken = [(0, replica) for replica in range(min(self.replicas, len(self.waiting)))], []
        for request in self.waiting:
            needed = 0 if request.taken else self.bytes_of(request.prompt + request.output)
            if loads[0][0] >= self.chunk or needed > self.free:
                break
            load, replica = heappop(loads)
            new = min(request.prompt - request.taken, self.chunk - load)
            self.free, request.taken = self.free - needed, request.taken + new
            prompts += [[]] * (replica == len(prompts))
            prompts[replica].append((new, request.taken))
            heappush(loads, (load + new, replica))
            taken.append(request)
        return prompts, taken

    def _steps_alike(self, prompts: list[list[Chunk]], taken: list[_Request], seconds: float) -> int:
        """How many such steps follow each other, until a prompt or an answer ends or an arrival could be taken in."""
        limits = [self.running[0][0] - self.steps] if self.running else []
        if taken:
            limits += [_MOST_ALIKE, *(ceil((request.prompt - request.taken) / self.chunk) for request in taken)]
        if len(prompts) < self.replicas and len(self.waiting) == len(taken):
            limits.append(ceil((self.next.arrival - self.now) / seconds))
        return max(1, min(limits))

    def advance(self, deadline: float) -> None:
        self._arrive()
        (prompts, taken), batch, tally = self._admit(), len(self.running), self.tally
        context = self.tokens / max(1, batch)
        seconds = self.times.seconds(batch, context, prompts)
        steps = self._steps_alike(prompts, taken, seconds)
        if steps > (1 if taken else 8):  # the middle one stands for all
            middle = [[(self.chunk, request.taken + (steps - 1) * self.chunk // 2)] for request in taken]
            seconds = self.times.seconds(batch, context + steps / 2, middle)
        for request in taken:
            request.taken += (steps - 1) * self.chunk
        self.now, self.steps, self.tokens = self.now + steps * seconds, self.steps + steps, self.tokens + steps * batch
        tally.seconds["prefill" if prompts else "memory for the cache" if self.waiting else "decode"] += steps * seconds
        tally.sequence_seconds += steps * seconds * batch
        tally.gaps += [(seconds, steps * batch)] * bool(batch)
        for _ in taken:
            self.waiting.popleft()
        self.waiting.extendleft(request for request in reversed(taken) if request.taken < request.prompt)
        for request in (request for request in taken if request.taken == request.prompt):
            tally.first_tokens.append(self.now - request.arrival)
            tally.late += self.now - request.arrival > deadline
            self.tokens += request.prompt + 1
            heappush(self.running, (self.steps + request.output - 1, request.prompt + request.output))
        while self.running and self.running[0][0] <= self.steps:
            length = heappop(self.running)[1]
            self.tokens, self.free = self.tokens - length, self.free + self.bytes_of(length)
            self.finished += 1


def serve(
    on: Deployment,
    traffic: Traffic,
    requests: int = 1000,
    chunk: int = 2048,
    targets: Targets | None = None,
    times: StepTimes | None = None,
) -> Service:
    """Groups take requests in turn, so one stands for all. With `targets`, it stops once they cannot be met."""
    whole_number("the number of requests", requests, 10, 100_000)
    whole_number("the tokens of a chunk", chunk, 1, WORKING_TOKENS)
    on.require_fit(on.replicas, traffic.longest)
    groups, (deadline, _, percentile) = on.replicas // on.in_step, targets or Targets()
    server, most_late = _Server(times or StepTimes(on), traffic, groups, chunk), requests * (1 - percentile / 100)

    # It is warm once as many have ended as are running, which takes two lifetimes.
    while server.finished < max(_LEAST_WARM_UP, len(server.running)):
        server.advance(deadline)
        if server.tally.late > max(most_late, len(server.tally.first_tokens) / 2):
            break
    tally = server.tally = _Tally(server.now)
    wanted = max(requests, 2 * len(server.running))
    while len(tally.first_tokens) < wanted and tally.late <= wanted * (1 - percentile / 100):
        server.advance(deadline)
    gaps, counts = np.reshape(tally.gaps, (-1, 2)).T
    span, busy, served = server.now - tally.start, sum(tally.seconds.values()), len(tally.first_tokens)
    return Service(
        np.array(tally.first_tokens),
        gaps,
        counts,
        # A queue that holds over a fiftieth of all that came is still growing.
        keeps_up=len(server.waiting) <= max(10, server.arrived / 50),
        limit=largest(tally.seconds),
        mean_batch=tally.sequence_seconds / busy,
        busy=busy / span,
        requests_per_second=groups * served / span,
        tokens_per_second=groups * (counts.sum() + served) / span,
    )
