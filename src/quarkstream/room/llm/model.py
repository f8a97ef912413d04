"""The shape of a decoder-only transformer."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

Matrix = tuple[int, int]  # outputs, inputs


class Experts(NamedTuple):
    total: int
    chosen: int  # for each token
    ffn: int
    layers: int  # that have experts; the others are dense
    shared_ffn: int = 0  # the width of the experts that every token visits, together


class Latent(NamedTuple):
    """Multi-head latent attention, which caches one short vector for all heads."""

    query_rank: int  # 0 if queries are not compressed
    kv_rank: int
    rotary_size: int
    value_size: int


@dataclass(frozen=True)
class Model:
    """Methods that take `parts` give the share of one of so many tensor-parallel chips, rounded up."""

    name: str
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    gated: bool = True
    tied: bool = False  # whether the output head is the embedding table
    experts: Experts | None = None
    latent: Latent | None = None
    window: int = 0
    windowed_layers: int = 0  # that attend to the last `window` tokens only

    @property
    def expert_layers(self) -> int:
        return self.experts.layers if self.experts else 0

    def attention_matrices(self, parts: int = 1) -> list[Matrix]:
        heads = ceil(self.heads / parts)
        if not self.latent:
            width = heads * self.head_size
            return [(width + self.cached_numbers(parts), self.hidden), (self.hidden, width)]
        query_rank, kv_rank, rotary, value = self.latent
        queries = heads * (self.head_size + rotary)
        return [
            ((query_rank or queries) + kv_rank + rotary, self.hidden),
            *([(queries, query_rank)] if query_rank else []),
            (heads * (self.head_size + value), kv_rank),
            (self.hidden, heads * value),
        ]

    def ffn_matrices(self, width: int, parts: int = 1) -> list[Matrix]:
        width = ceil(width / parts)
        return [((1 + self.gated) * width, self.hidden), (self.hidden, width)] if width else []

    def head_matrix(self, parts: int = 1) -> Matrix:
        return ceil(self.vocabulary / parts), self.hidden

    def cached_numbers(self, parts: int = 1) -> int:
        """For one token in one layer. Chips that outnumber the key heads hold copies."""
        if self.latent:
            return self.latent.kv_rank + self.latent.rotary_size
        return 2 * ceil(self.kv_heads / parts) * self.head_size

    def spans(self, context: int) -> list[tuple[int, int]]:
        """Pairs of a number of layers and the tokens that they attend to."""
        pairs = (self.layers - self.windowed_layers, context), (self.windowed_layers, min(context, self.window))
        return [pair for pair in pairs if pair[0]]

    def cache_size(self, context: int, parts: int = 1) -> int:
        """Numbers in the key-value cache of one sequence."""
        return sum(layers * span for layers, span in self.spans(context)) * self.cached_numbers(parts)

    def weights(self, parts: int = 1, expert_parts: int = 1) -> int:
        """Numbers in the matrices that tokens are multiplied by: all but the embedding table, gains and biases.

        With `expert_parts`, so many chips hold whole experts; otherwise each expert is cut like a dense layer.
        """
        total = self.layers * size_of(self.attention_matrices(parts)) + size_of([self.head_matrix(parts)])
        total += (self.layers - self.expert_layers) * size_of(self.ffn_matrices(self.ffn, parts))
        if experts := self.experts:
            each = size_of(self.ffn_matrices(experts.ffn, parts if expert_parts == 1 else 1))
            common = size_of(self.ffn_matrices(experts.shared_ffn, parts)) + experts.total * self.hidden
            total += experts.layers * (ceil(experts.total / expert_parts) * each + common)
        return total

    def embedding(self, parts: int = 1) -> int:
        return 0 if self.tied else size_of([self.head_matrix(parts)])


def size_of(matrices: list[Matrix]) -> int:
    return sum(rows * columns for rows, columns in matrices)


QWEN25_7B = Model("Qwen2.5-7B", 28, 3584, 18944, 28, 4, 128, 152064)
