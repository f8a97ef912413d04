"""A pass of tokens through a model's blocks on the busiest chip: its kernels and collectives, one after another."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, log, sqrt

from quarkstream.dataflow.network.description import Network
from quarkstream.room.cost.groups import exchange
from quarkstream.room.cost.kernels import SOFTMAX_FLOPS, Costs, Routed, Time, largest
from quarkstream.room.cost.storage import Storage
from quarkstream.room.models.blocks import Block, Experts, Lookup, State

Blocks = Mapping[Block, float]  # and how often each runs
COLLECTIVES = "allreduce", "reducescatter", "allgather", "dispatch", "combine"  # among the parts of a pass
_NORM_FLOPS = 3  # for each number written: a residual sum, a square, and two factors
_STATE_FLOPS = 6  # for each number of a state and token: a decay, an update and a read
_CHUNK = 64  # tokens of a prompt that a recurrent layer takes as one product
# The backward pass over the forward one. Attention computes its scores again, and has four more products.
_BACKWARD_STREAM, _BACKWARD_ATTENTION = 1.5, 2.5
_PART = {"attention": "projections", "router": "experts", "shared experts": "experts", "other": "projections"}


@dataclass(frozen=True)
class Cut:
    """`tensor` chips cut each matrix, and `expert` chips share out whole experts."""

    costs: Costs
    network: Network
    hidden: int
    tensor: int = 1
    expert: int = 1
    activation_bytes: float = 2
    cache_bytes: float = 2
    splits_tokens: bool = False  # the tensor-parallel chips each take the norms of their share of the tokens


def busiest_load(experts: Experts, tokens: float, chips: int) -> tuple[float, float]:
    """Visits, and active experts, on the unluckiest of `chips` when `tokens` choose uniformly at random."""
    # Where chips outnumber experts, each expert has as many copies as fit.
    held, copies = ceil(experts.total / chips), max(1, chips // experts.total)
    chance = experts.chosen / experts.total
    mean = tokens * chance * held / copies
    visits = min(tokens * min(held, experts.chosen), max(1, mean + sqrt(2 * mean * log(chips))))
    return visits, max(1, held * (1 - (1 - chance) ** (visits / (chance * held))))


class Pass:
    """`parts` gives the seconds of each kind of work, and `bounds` those that each limit accounts for."""

    def __init__(self, cut: Cut, is_backward: bool = False) -> None:
        self.cut, self.costs, self.is_backward = cut, cut.costs, is_backward
        self.dtype = "fp32" if cut.activation_bytes == 4 else cut.costs.usual_type
        self.parts: dict[str, float] = defaultdict(float)
        self.bounds: dict[str, float] = defaultdict(float)

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def bound(self) -> str:
        return largest(self.bounds)

    def add(self, part: str, count: float, time: Time) -> None:
        if count and time.seconds:
            self.parts[part] += count * time.seconds
            self.bounds[time.bound] += count * time.seconds

    def multiply(self, part: str, count: float, tokens: int, outputs: int, inputs: int, weights: Storage) -> None:
        """Backwards, one product gives the gradient of the inputs and another that of the weights."""
        backward = (tokens, inputs, outputs), (outputs, inputs, tokens)
        for shape in backward if self.is_backward else [(tokens, outputs, inputs)]:
            self.add(part, count, self.costs.product(self.costs.times_weights(*shape, weights)))

    def stream(self, part: str, count: float, flops: float, read: float, written: float) -> None:
        factor = _BACKWARD_STREAM if self.is_backward else 1
        dtype = "fp32" if "fp32" in self.costs.vector_flops else self.dtype
        self.add(part, count, self.costs.kernel(factor * flops, dtype, factor * read, factor * written))

    def elementwise(self, count: float, flops: int, read: float, written: float) -> None:
        """Of so many activations."""
        size = self.cut.activation_bytes
        self.stream("norms and activations", count, flops * written, read * size, written * size)

    def exchange(self, part: str, count: float, operation: str, chips: int, size: float, item: float = 0) -> None:
        self.add(part, count, Time(exchange(self.cut.network, operation, chips, size, item=item), "network"))

    def project(self, blocks: Blocks, tokens: int) -> None:
        """All that depends only on the number of this replica's tokens."""
        cut, residual = self.cut, tokens * self.cut.hidden
        for block, count in blocks.items():
            shapes = [matrix.shape(cut.tensor) for matrix in block.matrices]
            for shape in shapes:
                self.multiply(_PART.get(block.role, block.role), count, tokens, *shape, block.weights)
            if len(shapes) > 1:  # an activation, or a rotation
                self.elementwise(count, SOFTMAX_FLOPS, tokens * shapes[0][0], tokens * shapes[-1][1])
            if block.is_summed:
                own = residual / cut.tensor if cut.splits_tokens else residual
                self.elementwise(count, _NORM_FLOPS, 2 * own, 2 * own)
                self._add_up(block, count, tokens)

    def _add_up(self, block: Block, count: float, tokens: int) -> None:
        cut = self.cut
        size, is_apart = tokens * cut.hidden * cut.activation_bytes, block.experts and cut.expert > 1
        if block.experts and is_apart:
            # The sum before them is split into a reduce-scatter and an allgather, with the experts in between.
            narrow = min(self.costs.arithmetic(block.weights).bytes, cut.activation_bytes)
            for part, width in (("dispatch", max(1, narrow)), ("combine", cut.activation_bytes)):
                item = block.experts.hidden * width
                visits = ceil(tokens / cut.tensor) * block.experts.chosen
                self.exchange(part, count, "alltoall", cut.expert, visits * item, item)
        elif cut.splits_tokens:
            self.exchange("reducescatter", count, "reducescatter", cut.tensor, size)
            self.exchange("allgather", count, "allgather", cut.tensor, size)
        else:
            self.exchange("allreduce", count, "allreduce", cut.tensor, size)

    def route(self, blocks: Blocks, tokens: float) -> None:
        """The experts themselves. `tokens` are those of all chips that share them."""
        for block, count in blocks.items():
            if experts := block.experts:
                width = ceil(experts.width / self.cut.tensor) if self.cut.expert == 1 else experts.width
                load = busiest_load(experts, tokens, self.cut.expert)
                work = Routed(tokens / self.cut.expert, experts.total, *load, experts.hidden, width, experts.gated)
                self.add("experts", count * (1 + self.is_backward), self.costs.experts(work, block.weights))

    def attend(self, lookup: Lookup, count: float, sequences: float, new: int, context: float) -> None:
        work = lookup.work(sequences, new, context, self.cut.tensor, self.cut.cache_bytes, self.dtype)
        self.add("attention", count * (_BACKWARD_ATTENTION if self.is_backward else 1), self.costs.attention(work))

    def recur(self, state: State, count: float, sequences: float, new: int) -> None:
        """A token updates the state on the vector units. A prompt goes in chunks, as products with the state."""
        size, numbers = sequences * state.bytes(self.cut.tensor), sequences * state.matrix / self.cut.tensor
        chunks = ceil(new / _CHUNK)
        self.stream("recurrence", count, _STATE_FLOPS * numbers * chunks, size * chunks, size * chunks)
        if new > 1 and numbers:
            side = ceil(sqrt(_STATE_FLOPS / 2 * numbers))
            self.multiply("recurrence", count, new, side, side, Storage.named(self.dtype))

    def mix(self, blocks: Blocks, sequences: float, new: int, context: float) -> None:
        """All that depends on the sequences' past. Each gets `new` tokens, and then has `context`."""
        for block, count in blocks.items():
            for lookup in block.lookups:
                self.attend(lookup, count, sequences, new, context)
            if block.state:
                self.recur(block.state, count, sequences, new)
