"""Finds the fewest chips, and their layout, that serve a stream of requests within its targets."""

import os
from dataclasses import replace
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import numpy as np

from quarkstream import progress
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.plots import log_axes
from quarkstream.errors import InputError
from quarkstream.room.llm.batching import Service, Targets, serve
from quarkstream.room.llm.serving import deployments
from quarkstream.room.llm.step import Deployment
from quarkstream.room.llm.step_times import StepTimes
from quarkstream.room.llm.traffic import Traffic, lengths
from quarkstream.room.models.model import Model

USUAL_CHUNK = 2048
_CHUNKS = [2**power for power in range(13, 4, -1)]


class Found(NamedTuple):
    on: Deployment
    service: Service
    chunk: int


class _Trials:
    """Runs one layout on any number of chips."""

    def __init__(self, unit: Deployment, traffic: Traffic, targets: Targets, requests: int, chunk: int | None) -> None:
        self.unit, self.traffic, self.targets, self.requests = unit, traffic, targets, requests
        self.times = StepTimes(unit)
        self.chunks = (
            [chunk] if chunk is not None else self._chunks() if targets.between_tokens < inf else [USUAL_CHUNK]
        )

    def _chunks(self) -> list[int]:
        """The largest that alone is within the target between tokens, and the next, which leaves room for a batch.

        That is at the start of a prompt, and at the end of the longest.
        """

        def seconds(chunk: int, context: int) -> float:
            return self.times.seconds(0, 0, [[(chunk, max(chunk, context))]] * self.unit.in_step)

        found: set[int] = set()
        for context in (0, lengths(self.traffic.prompt).most):
            found.update(islice((n for n in _CHUNKS if seconds(n, context) <= self.targets.between_tokens), 2))
        return sorted(found, reverse=True)

    def run(self, chips: int, stops_early: bool) -> Found:
        """With the first chunk that keeps the gaps short enough. A smaller one would only delay the first tokens."""
        on = replace(self.unit, chips=chips)
        for chunk in self.chunks or _CHUNKS[-1:]:
            service = serve(on, self.traffic, self.requests, chunk, self.targets if stops_early else None, self.times)
            if service.between_tokens(self.targets.percentile) <= self.targets.between_tokens:
                break
        return Found(on, service, chunk)

    def fewest(self, most: int) -> Found | None:
        """More chips only help, so the most are tried first, and then the range is halved."""
        size = self.unit.tensor * self.unit.in_step
        found, low, high = None, 0, most // size * bool(self.chunks)
        while low < high:
            place = (low + high) // 2 if found else high - 1
            if (trial := self.run((place + 1) * size, stops_early=True)).service.meets(self.targets):
                found, high = trial, place
            else:
                low = place + 1 if found else high
        return found


def plan(
    machine: Machine | str,
    model: Model | str | os.PathLike[str],
    traffic: Traffic,
    targets: Targets,
    chips: int | None = None,
    max_chips: int = 64,
    requests: int = 1000,
    chunk: int | None = None,
    **layout: Any,
) -> list[Found]:
    """Layouts, best first: those that meet the targets, on the fewest chips, with the soonest last token.

    With `chips`, all use that many, and are given even if they miss. `layout` has the options of `deployments`.
    """
    if not (min(targets) > 0 and targets.percentile <= 100):
        raise InputError("the targets must be positive, and the percentile at most 100")
    machine, longest = load_machine(machine), traffic.longest
    most = min(max_chips, network_of(machine, layout.get("variant")).max_chips)
    unit = max(layout.get("tensor") or 1, layout.get("expert") or 1)
    doubled = unit << max(1, most // unit).bit_length() - 1
    layouts = list(deployments(machine, model, doubled if chips is None else chips, **layout))
    if not (fitting := [on for on in layouts if on.most_that_fit(longest)]):
        max(layouts, key=lambda on: on.room).require_fit(1, longest)
    found: list[Found] = []
    for done, on in enumerate(sorted(fitting, key=lambda on: (on.tensor * on.in_step, -on.tensor)), 1):
        best = min([max(most, unit), *(each.on.chips for each in found)])
        if chips or on.tensor * on.in_step <= best:
            trials = _Trials(on, traffic, targets, requests, chunk)
            found += filter(None, [trials.run(chips, stops_early=False) if chips else trials.fewest(best)])
        progress.report("layouts", done / len(fitting))
    if not found:
        raise InputError(
            f"no layout of up to {most:,} x {machine.name} keeps up with {traffic.rate:g} requests a second within the "
            "targets: allow more chips or more time, or give --chips to see how near they come"
        )
    fewest = (each for each in found if each.on.chips == min(other.on.chips for other in found))
    return sorted(fewest, key=lambda each: (not each.service.meets(targets), each.service.mean_request))


def plot_percentiles(path: str | os.PathLike[str], on: Deployment, service: Service) -> None:
    slower = np.geomspace(0.1, 99, 40)
    with log_axes(path, f"{on.model.name} on {on.chips:,} x {on.machine.name}", "% that are slower", "ms") as axes:
        for name, time in (("first token", service.first_token), ("between tokens", service.between_tokens)):
            axes.plot(slower, [1e3 * time(100 - share) for share in slower], label=name)
