"""The kinds of kernel that workloads are made of."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from quarkstream.dataflow.machine import Machine
from quarkstream.room.cost.storage import Storage
from quarkstream.room.gemm.formats import Format, Product

SOFTMAX_FLOPS = 10  # for each score: a maximum, a scaled difference, an exponential, a sum and a rounding


class Time(NamedTuple):
    seconds: float
    bound: str  # what takes most of them


class Attention(NamedTuple):
    """One fused kernel. Each group of queries reads its own keys and values."""

    groups: float  # sequences times key-value heads
    queries: float  # in each group
    keys: float  # that a query meets, on average
    width: int  # of a key and a value together
    cache_bytes: float  # that all groups read
    new_bytes: float  # that they add to the cache
    dtype: str
    is_latent: bool = False  # one cached vector serves as key and as value

    @property
    def query_bytes(self) -> float:
        """Of the queries and their results, and of the new keys and values on their way to the cache."""
        return 2 * (self.groups * self.queries * self.width + self.new_bytes)


class Routed(NamedTuple):
    """The experts of one layer on one chip. Each has a matrix from `hidden` to `width`, two if gated, and one back."""

    tokens: float  # that the chip sorts
    total: int  # experts that they choose among
    visits: float  # of tokens to experts
    active: float  # experts that have any
    hidden: int
    width: int
    gated: bool

    @property
    def matrices(self) -> tuple[tuple[int, int], ...]:
        return ((1 + self.gated) * self.width, self.hidden), (self.hidden, self.width)

    @property
    def moved(self) -> float:
        """Numbers read and written outside the products: to gather the tokens, activate, and add up the results."""
        return self.visits * (3 * self.hidden + (2 + self.gated) * self.width)


class Stencil(NamedTuple):
    """A kernel of the lattice that reads neighbouring sites. Flops and bytes are those of one site."""

    sites: float
    longest: int  # extent of the box
    flops: float
    dtype: str
    read: float
    written: float
    neighbours: float  # bytes, of those read, that each of the eight neighbours needs too


class Costs(ABC):
    """Rates are per second, for the whole chip."""

    vector_flops: dict[str, float]
    read: float
    write: float
    start: float  # seconds from the end of one kernel until the next one's data flow

    def __init__(self, machine: Machine) -> None:
        self.machine, have = machine, machine.roofline.teraflops
        self.usual_type = next((dtype for dtype in ("bf16", "fp16", "fp32") if dtype in have), next(iter(have), "bf16"))

    def arithmetic(self, weights: Storage) -> Format:
        """Weights under 16 bits that the machine cannot multiply are expanded inside the kernel."""
        form = Format.named(weights.arithmetic or self.usual_type)
        if weights.bytes < 2 and form.element.family not in self.machine.roofline.teraflops:
            form = Format.named(self.usual_type)
        form.peak(self.machine)
        return form

    def times_weights(self, tokens: int, outputs: int, inputs: int, weights: Storage) -> Product:
        form = self.arithmetic(weights)
        return Product(tokens, outputs, inputs, form, 0 if weights.bytes == form.bytes else weights.bytes)

    @abstractmethod
    def kernel(self, flops: float, dtype: str, read: float, written: float) -> Time:
        """Vector work on a stream of bytes from and to main memory."""

    @abstractmethod
    def product(self, product: Product) -> Time: ...

    @abstractmethod
    def attention(self, work: Attention) -> Time: ...

    @abstractmethod
    def experts(self, work: Routed, weights: Storage) -> Time: ...

    @abstractmethod
    def stencil(self, work: Stencil) -> Time: ...


def largest(parts: dict[str, float]) -> str:
    return max(parts, key=parts.__getitem__)
