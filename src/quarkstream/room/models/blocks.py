"""The parts of a model. Methods that take `parts` give the share of one of so many tensor-parallel chips."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from quarkstream.room.cost.kernels import Attention
from quarkstream.room.cost.storage import SIXTEEN_BITS, Storage

STATE_BYTES = 4  # recurrent states are kept in FP32


class Matrix(NamedTuple):
    """One product. Its outputs are `whole` on every chip, `cut` among them, or belong to `kv_heads` heads.

    The last matrix of a block has its inputs cut instead, and the chips add up its results.
    """

    inputs: int
    cut: int = 0
    whole: int = 0
    keyed: int = 0
    kv_heads: int = 1
    sums: bool = False

    def shape(self, parts: int = 1) -> tuple[int, int]:
        """Outputs and inputs. Chips that outnumber the key heads hold copies."""
        outputs = self.whole + ceil(self.cut / parts) + self.keyed // self.kv_heads * ceil(self.kv_heads / parts)
        return outputs, ceil(self.inputs / parts) if self.sums else self.inputs

    def size(self, parts: int = 1) -> int:
        outputs, inputs = self.shape(parts)
        return outputs * inputs


def closing(inputs: int, hidden: int) -> Matrix:
    return Matrix(inputs, whole=hidden, sums=True)


class Lookup(NamedTuple):
    """Attention to a cache that has an entry for every `stride` tokens."""

    heads: int
    kv_heads: int
    width: int  # of a key and a value together
    cached: int  # numbers in an entry, for each key-value head
    window: int = 0  # only so many of the last tokens are kept
    top: int = 0  # a query meets only so many entries, which an index chooses
    stride: int = 1
    expanded: int = 0  # the width for a prompt, which expands latent entries into a key and a value for each head
    is_borrowed: bool = False  # the cache is an earlier layer's

    def entries(self, context: float) -> float:
        return min(context, self.window or context) / self.stride

    def cache_size(self, context: float, parts: int = 1) -> float:
        return 0 if self.is_borrowed else self.entries(context) * ceil(self.kv_heads / parts) * self.cached

    def work(self, sequences: float, new: int, context: float, parts: int, cache_bytes: float, dtype: str) -> Attention:
        """Each sequence gets `new` tokens, and then has `context`. A query meets only what is before it."""
        heads, kv_heads, width = ceil(self.heads / parts), ceil(self.kv_heads / parts), self.width
        limit = min(self.window or context, self.top * self.stride or context, context)
        growing = min(new, max(0, limit - (context - new)))  # the queries that have not yet reached the limit
        keys = max(1, (limit - growing * (growing - 1) / 2 / new) / self.stride)
        read = min(context, limit + new - 1 if self.window else limit * new) / self.stride * kv_heads * self.cached
        added = sequences * new / self.stride * kv_heads * self.cached * cache_bytes
        if self.expanded and new > 1:
            kv_heads, width = heads, self.expanded
        queries = new * heads / kv_heads
        size, is_latent = sequences * read * cache_bytes, self.cached < width and not (self.expanded and new > 1)
        return Attention(sequences * kv_heads, queries, keys, width, size, added, dtype, is_latent)


class State(NamedTuple):
    """What a recurrent layer remembers of a sequence, in numbers."""

    matrix: int  # all of it is updated by each token
    convolution: int = 0

    def bytes(self, parts: int = 1) -> float:
        return (STATE_BYTES * self.matrix + 2 * self.convolution) / parts


class Experts(NamedTuple):
    total: int
    chosen: int  # for each token
    hidden: int  # that they take and give
    width: int
    gated: bool

    def size(self, parts: int = 1, expert_parts: int = 1) -> int:
        """With `expert_parts`, so many chips hold whole experts; otherwise each is cut like a dense layer."""
        width = ceil(self.width / parts) if expert_parts == 1 else self.width
        return ceil(self.total / expert_parts) * (2 + self.gated) * width * self.hidden


@dataclass(frozen=True)
class Block:
    """A norm, some work, and a sum into the residual stream.

    `role` is attention, feed-forward or experts; or shared experts, router or other, which join a neighbour's norm
    and sum; or output head.
    """

    role: str
    matrices: tuple[Matrix, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    state: State | None = None
    experts: Experts | None = None
    weights: Storage = SIXTEEN_BITS

    @property
    def is_summed(self) -> bool:
        return self.role in ("attention", "feed-forward", "experts")

    def size(self, parts: int = 1, expert_parts: int = 1) -> int:
        routed = self.experts.size(parts, expert_parts) if self.experts else 0
        return routed + sum(matrix.size(parts) for matrix in self.matrices)


def attention(hidden: int, lookup: Lookup, value_size: int, gate: int = 0, one_projection: bool = False) -> Block:
    """Grouped-query attention. With `one_projection`, one matrix gives both keys and values."""
    key_size = lookup.width - value_size
    keyed = 0 if lookup.is_borrowed else lookup.kv_heads * (key_size if one_projection else lookup.width)
    opening = Matrix(hidden, lookup.heads * key_size + gate, 0, keyed, lookup.kv_heads)
    return Block("attention", (opening, closing(lookup.heads * value_size, hidden)), (lookup,))


def feed_forward(hidden: int, width: int, gated: bool = True, role: str = "feed-forward") -> Block:
    return Block(role, (Matrix(hidden, (1 + gated) * width), closing(width, hidden)))
