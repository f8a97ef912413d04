"""One forward pass on the busiest chip: its kernels and collectives, one after another."""

from collections import Counter
from dataclasses import dataclass
from math import ceil, log, sqrt

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.network.collectives import collective
from quarkstream.dataflow.network.description import Network
from quarkstream.room.cost import costs_of
from quarkstream.room.gemm.formats import Format, Product
from quarkstream.room.llm.model import Matrix, Model

ACTIVATION_BYTES = 2


@dataclass(frozen=True)
class Deployment:
    """Replicas of `tensor` chips each serve their own sequences. Groups of `expert` chips share out the experts."""

    machine: Machine
    network: Network
    model: Model
    chips: int
    tensor: int
    expert: int
    weights: Format
    cache: Format

    @property
    def replicas(self) -> int:
        return self.chips // self.tensor


class Step:
    """`sequences` on each of `replicas` get `new` tokens each, and then have `context`.

    `parts` gives the seconds of each kind of work, and `bounds` those that each limit accounts for.
    """

    def __init__(self, on: Deployment, sequences: int, new: int, context: int, total_sequences: int) -> None:
        self.on, self._rates, model, tokens = on, costs_of(on.machine), on.model, sequences * new
        self.parts: dict[str, float] = Counter()  # type: ignore[assignment]
        self.bounds: dict[str, float] = Counter()  # type: ignore[assignment]
        self._multiply("projections", model.layers, tokens, model.attention_matrices(on.tensor))
        for layers, span in model.spans(context):
            self._attend(layers, sequences, new, span)
        self._stream(2 * model.layers + 1, 2 * tokens * model.hidden)  # a residual sum and a norm
        self._stream(model.layers, tokens * model.attention_matrices(on.tensor)[0][0])  # rotation and caching
        self._feed_forward("feed-forward", model.layers - model.expert_layers, tokens, model.ffn, on.tensor)
        if model.experts:
            groups = on.chips // on.expert
            self._route(tokens, tokens if on.expert == 1 else new * ceil(total_sequences / groups))
        self._multiply("output head", 1, sequences, [model.head_matrix(on.tensor)])
        # With experts apart, a reduce-scatter before them and an allgather after make one allreduce instead of two.
        sums = 2 * model.layers - model.expert_layers * (on.expert > 1)
        self._exchange("allreduce", sums, "allreduce", on.tensor, tokens * model.hidden * ACTIVATION_BYTES)

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def bound(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)

    def _add(self, part: str, count: int, seconds: float, bound: str) -> None:
        if count and seconds:
            self.parts[part] += count * seconds
            self.bounds[bound] += count * seconds

    def _multiply(self, part: str, count: int, tokens: int, matrices: list[Matrix], copies: int = 1) -> None:
        """With `copies`, so many different matrices each meet `tokens` in one kernel."""
        for outputs, inputs in matrices if count else ():
            product = Product(tokens, copies * outputs, inputs, self.on.weights)
            self._add(part, count, *self._rates.product(product))

    def _stream(self, count: int, numbers: int) -> None:
        size = numbers * ACTIVATION_BYTES
        self._add("norms and activations", count, *self._rates.kernel(0, "", size, size))

    def _feed_forward(self, part: str, count: int, tokens: int, width: int, parts: int, copies: int = 1) -> None:
        if matrices := self.on.model.ffn_matrices(width, parts):
            self._multiply(part, count, tokens, matrices, copies)
            self._stream(count, tokens * copies * (matrices[0][0] + matrices[1][1]) // 2)

    def _attend(self, layers: int, sequences: int, new: int, span: int) -> None:
        """One fused kernel, which reads the cache once and skips the masked half of a prompt."""
        on, model = self.on, self.on.model
        width = 2 * model.head_size
        if latent := model.latent:  # decoding works on the cached vectors themselves; a prompt expands them
            expanded = model.head_size + latent.rotary_size + latent.value_size
            width = 2 * latent.kv_rank + latent.rotary_size if new == 1 else expanded
        pairs = span if new == 1 else span * (new - (span - 1) / 2)
        flops = 2 * sequences * pairs * width * ceil(model.heads / on.tensor)
        read = sequences * max(span, new) * model.cached_numbers(on.tensor) * on.cache.bytes
        self._add("attention", layers, *self._rates.kernel(flops, self._rates.usual_type, read, 0))

    def _route(self, tokens: int, group_tokens: int) -> None:
        """Tokens choose experts uniformly at random. `group_tokens` are those of all chips that share the experts."""
        on, model, experts = self.on, self.on.model, self.on.model.experts
        assert experts
        self._multiply("experts", experts.layers, tokens, [(experts.total, model.hidden)])
        self._feed_forward("experts", experts.layers, tokens, experts.shared_ffn, on.tensor)
        # Where chips outnumber experts, each expert has as many copies as fit.
        held, copies = ceil(experts.total / on.expert), max(1, on.expert // experts.total)
        chance = experts.chosen / experts.total
        mean = group_tokens * chance * held / copies
        most = group_tokens * min(held, experts.chosen)
        visits = min(most, max(1, round(mean + sqrt(2 * mean * log(on.expert)))))
        active = max(1, round(held * (1 - (1 - chance) ** (visits / (chance * held)))))
        parts = on.tensor if on.expert == 1 else 1
        self._feed_forward("experts", experts.layers, ceil(visits / active), experts.ffn, parts, active)
        for part, width in (("dispatch", min(on.weights.bytes, ACTIVATION_BYTES)), ("combine", ACTIVATION_BYTES)):
            item = model.hidden * max(1, width)
            size = ceil(tokens / on.tensor) * experts.chosen * item
            self._exchange(part, experts.layers, "alltoall", on.expert, size, item)

    def _exchange(self, part: str, count: int, operation: str, chips: int, size: float, item: float = 0) -> None:
        if chips > 1:
            self._add(part, count, collective(self.on.network, operation, chips, size, item=item).seconds, "network")
