"""The times of a deployment's steps, quickly enough for many thousands of them."""

from collections.abc import Callable, Sequence
from functools import cache
from math import ceil, frexp

from quarkstream.room.llm.step import Deployment
from quarkstream.room.models.passes import Pass

Chunk = tuple[int, int]  # new tokens of a prompt, and all that it then has


def _interpolated(exact: Callable[[int], float]) -> Callable[[float], float]:
    """Straight between the powers of two, each of which is priced once."""
    at = cache(exact)

    def curve(tokens: float) -> float:
        below = 1 << frexp(tokens)[1] - 1
        return at(below) if tokens == below else at(below) + (at(2 * below) - at(below)) * (tokens / below - 1)

    return curve


def _rounded(count: float, bits: int) -> int:
    """To so many leading bits, so that attention is priced for few sizes."""
    unit = 1 << max(0, frexp(count)[1] - bits)
    return round(count / unit) * unit


class StepTimes:
    """For the replicas that take their steps together. The number of such groups does not matter."""

    def __init__(self, on: Deployment) -> None:
        self.on, blocks, head = on, on.model.blocks, {on.model.head: 1}
        self._mixers = {block: count for block, count in blocks.items() if block.lookups or block.state}
        self._own = _interpolated(lambda tokens: self._time(Pass.project, blocks, tokens))
        self._routed = _interpolated(lambda tokens: self._time(Pass.route, blocks, tokens))
        self._head = _interpolated(lambda tokens: self._time(Pass.project, head, tokens))
        self._mixing = cache(lambda *sizes: self._time(Pass.mix, self._mixers, *sizes))
        self._kernel = self._mixing(1, 1, 1)

    def _time(self, work: Callable[..., None], *arguments: object) -> float:
        step = Pass(self.on.cut)
        work(step, *arguments)
        return step.seconds

    def _chunk(self, chunk: Chunk) -> float:
        """Beyond the start of the kernels, which all sequences of a step share."""
        return max(0, self._mixing(1, _rounded(chunk[0], 4), _rounded(chunk[1], 4)) - self._kernel)

    def seconds(self, decoding: int, context: float, prompts: Sequence[Sequence[Chunk]] = ()) -> float:
        """`decoding` sequences of that mean `context` are spread evenly. `prompts` has the chunks of each replica."""
        sequences, tokens = ceil(decoding / self.on.in_step), [sum(new for new, _ in chunks) for chunks in prompts]
        seconds = self._mixing(_rounded(sequences, 6), 1, _rounded(context, 6)) if decoding else self._kernel
        seconds += max((sum(map(self._chunk, chunks)) for chunks in prompts), default=0)
        seconds += self._own(sequences + max(tokens, default=0)) + self._routed(decoding + sum(tokens))
        return seconds + self._head(sequences + max(map(len, prompts), default=0))
