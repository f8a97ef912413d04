"""A decoder-only language model, as layers of blocks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

from quarkstream.room.cost.storage import SIXTEEN_BITS, Storage
from quarkstream.room.models.blocks import Block, Lookup, Matrix, attention, feed_forward

Layer = tuple[Block, ...]


@dataclass(frozen=True)
class Model:
    """Methods that take `parts` give the share of one of so many tensor-parallel chips, rounded up."""

    name: str
    hidden: int
    layers: tuple[Layer, ...]
    head: Block
    tables: int  # numbers that are only looked up: the embedding, unless the head is tied to it, and positions
    cache_type: Storage | None = None  # if the config.json quantises the cache

    @cached_property
    def blocks(self) -> Counter[Block]:
        """Those of the layers, and how often each occurs."""
        return Counter(block for layer in self.layers for block in layer)

    @cached_property
    def lookups(self) -> Counter[Lookup]:
        return Counter(lookup for block in self.blocks.elements() for lookup in block.lookups)

    @cached_property
    def experts(self) -> int:
        """The most that a layer has."""
        return max((block.experts.total for block in self.blocks if block.experts), default=0)

    @cached_property
    def heads(self) -> int:
        """The most chips that can cut a layer."""
        return max((lookup.heads for lookup in self.lookups), default=64)

    @property
    def parameters(self) -> int:
        """All but gains and biases."""
        return self.weights() + self.tables

    def weights(self, parts: int = 1, expert_parts: int = 1) -> int:
        """Numbers in the matrices that tokens are multiplied by."""
        return self.head.size(parts) + sum(n * block.size(parts, expert_parts) for block, n in self.blocks.items())

    def weight_bytes(self, parts: int = 1, expert_parts: int = 1) -> float:
        counted = self.blocks + Counter([self.head])
        return sum(n * block.size(parts, expert_parts) * block.weights.bytes for block, n in counted.items())

    def active_weights(self) -> int:
        """Those that one token meets."""
        routed = ((n, block.experts) for block, n in self.blocks.items() if block.experts)
        return self.weights() - sum(n * each.size() // each.total * (each.total - each.chosen) for n, each in routed)

    def cache_size(self, context: float, parts: int = 1) -> int:
        """Numbers in the key-value cache of one sequence."""
        return ceil(sum(n * lookup.cache_size(context, parts) for lookup, n in self.lookups.items()))

    def state_bytes(self, parts: int = 1) -> float:
        """Of one sequence's recurrent layers."""
        return sum(n * block.state.bytes(parts) for block, n in self.blocks.items() if block.state)

    def formats(self, sixteen_bits: str) -> str:
        """The names of the weights' formats, that of most weights first."""
        sizes: Counter[str] = Counter()
        for block, count in self.blocks.items():
            name = sixteen_bits if block.weights == SIXTEEN_BITS else block.weights.name
            sizes[name] += count * block.size() * (block.role != "router")
        return " and ".join(name for name, size in sizes.most_common() if size)

    def stored(self, choose: Callable[[int, Block], Storage]) -> "Model":
        """With each block's weights stored as `choose(layer, block)` says. The head's layer is -1."""
        layers = tuple(
            tuple(replace(block, weights=choose(number, block)) for block in layer)
            for number, layer in enumerate(self.layers)
        )
        return replace(self, layers=layers, head=replace(self.head, weights=choose(-1, self.head)))


def output_head(hidden: int, vocabulary: int) -> Block:
    return Block("output head", (Matrix(hidden, vocabulary),))


def dense(
    name: str, layers: int, hidden: int, ffn: int, heads: int, kv_heads: int, vocabulary: int, is_gpt: bool = False
) -> Model:
    """Llama's layers, or GPT's, which have no gate and whose head is the embedding."""
    size = hidden // heads
    mixer = attention(hidden, Lookup(heads, kv_heads, 2 * size, 2 * size), size)
    layer = mixer, feed_forward(hidden, ffn, gated=not is_gpt)
    return Model(name, hidden, (layer,) * layers, output_head(hidden, vocabulary), 0 if is_gpt else hidden * vocabulary)


QWEN25_7B = dense("Qwen2.5-7B", 28, 3584, 18944, 28, 4, 152064)
