"""A stream of requests: when they arrive, and how long their prompts and answers are."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from math import inf, log
from pathlib import Path
from typing import NamedTuple

import numpy as np

from quarkstream.errors import InputError

MOST_TOKENS = 2**24
_CUT_OFF = 3  # standard deviations, beyond which a lognormal length is clipped
_LOT = 1024  # requests that are drawn at once


class Lengths(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray]
    most: int


def lengths(given: str | int) -> Lengths:
    """From `1000`, `200..4000` (uniform), `lognormal:1000,0.8` (median and sigma), or a file of observed lengths."""
    text = str(given).strip()
    try:
        if match := re.fullmatch(r"lognormal:([^,]+),(.+)", text):
            median, sigma = map(float, match.groups())
            most = round(median * np.exp(_CUT_OFF * sigma))
            if 1 <= median <= most <= MOST_TOKENS:
                return Lengths(lambda random, n: random.lognormal(log(median), sigma, n).clip(1, most).round(), most)
        elif match := re.fullmatch(r"(\d+)(?:\.\.(\d+))?", text):
            least, most = int(match[1]), int(match[2] or match[1])
            if 1 <= least <= most <= MOST_TOKENS:
                return Lengths(lambda random, n: random.integers(least, most + 1, n), most)
        elif Path(text).is_file():
            seen = [int(word) for word in Path(text).read_text(encoding="utf-8-sig").replace(",", " ").split()]
            if 1 <= min(seen) <= max(seen) <= MOST_TOKENS:
                return Lengths(lambda random, n: random.choice(seen, n), max(seen))
    except (ValueError, OverflowError):
        pass
    raise InputError(
        f"lengths are 1 to {MOST_TOKENS:,} tokens, as N, LEAST..MOST, lognormal:MEDIAN,SIGMA or a file of whole "
        f"numbers, not {text!r:.80}"
    )


@dataclass(frozen=True)
class Traffic:
    """`rate` requests a second arrive at random, as a Poisson process."""

    rate: float
    prompt: str | int = 1024
    output: str | int = 256
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.rate < inf or self.seed < 0:
            raise InputError(f"the rate must be positive and the seed not negative, not {self.rate} and {self.seed}")

    @property
    def longest(self) -> int:
        return lengths(self.prompt).most + lengths(self.output).most

    def requests(self, shares: int = 1) -> Iterator[tuple[float, int, int]]:
        """The arrival, prompt and output of every `shares`-th request, without end."""
        prompts, outputs, now = lengths(self.prompt), lengths(self.output), 0.0
        for lot in count():
            random = np.random.default_rng([self.seed, lot])
            sizes = (each.draw(random, _LOT).astype(int).tolist() for each in (prompts, outputs))
            sized = list(zip(*sizes))
            for gap, (prompt, output) in zip(random.gamma(shares, 1 / self.rate, _LOT).tolist(), sized):
                now += gap
                yield now, prompt, output
