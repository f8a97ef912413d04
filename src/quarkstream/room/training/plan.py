"""A training job, and one way to spread it over chips."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.network.description import Network
from quarkstream.room.cost.storage import Storage
from quarkstream.room.gemm.formats import Format
from quarkstream.room.models.blocks import Block
from quarkstream.room.models.model import Model

SHARDINGS = ("none", "optimiser", "all")
RECOMPUTATIONS = ("none", "attention", "all")
GRADIENT_BYTES = 4
OPTIMISER_BYTES = 12  # Adam's two moments, and an FP32 copy of the weight
_SCORE_BYTES = 5  # that unfused attention keeps: a softmax, a dropout mask, and their product


@dataclass(frozen=True, eq=False)
class Job:
    """A step takes `batch` sequences of `tokens`."""

    machine: Machine
    network: Network
    model: Model
    chips: int
    batch: int
    tokens: int
    dtype: Storage
    overlap: bool = True  # gradients, gathered weights and the pipeline's messages travel while the chips compute
    splits_tokens: bool = True  # sequence parallelism
    fused_attention: bool = True

    @property
    def activation_bytes(self) -> float:
        return max(2, self.dtype.bytes)

    @cached_property
    def layer(self) -> dict[Block, float]:
        """The blocks of an average layer."""
        return {block: count / len(self.model.layers) for block, count in self.model.blocks.items()}

    def scores(self, tensor: int) -> float:
        """Of one token in an average layer, if its attention is not fused."""
        heads = sum(count * ceil(each.heads / tensor) for each, count in self.model.lookups.items())
        return 0 if self.fused_attention else heads / len(self.model.layers) * self.tokens

    def flops(self) -> float:
        """Of a step without recomputation, with the masked half of attention left out."""
        works = ((n, each.work(1, self.tokens, self.tokens, 1, 2, "")) for each, n in self.model.lookups.items())
        attention = sum(n * work.groups * work.queries * work.keys * work.width for n, work in works)
        return 6 * self.batch * (self.tokens * self.model.active_weights() + attention)

    def share_of_peak(self, seconds: float) -> float:
        return self.flops() / seconds / self.chips / Format.named(self.dtype.name).peak(self.machine)


class Layout(NamedTuple):
    """Neighbouring chips are tensor-parallel, the next ones data-parallel, and the furthest in one pipeline."""

    tensor: int
    expert: int
    pipeline: int
    micro_batch: int
    interleave: int  # the pieces of the model that each stage holds
    shard: str
    recompute: str

    def replicas(self, job: Job) -> int:
        return job.chips // (self.tensor * self.pipeline)

    def micro_batches(self, job: Job) -> int:
        return ceil(job.batch / (self.replicas(job) * self.micro_batch))

    def stage_layers(self, job: Job) -> int:
        return ceil(len(job.model.layers) / self.pipeline)


class Holding(NamedTuple):
    """Parameters on one chip that `copies` chips, `stride` apart, all train."""

    parameters: float
    copies: int
    stride: int


def holdings(job: Job, layout: Layout) -> list[Holding]:
    """Those of the fullest stage. Experts that lie apart have fewer copies than the rest."""
    model, (tensor, expert, pipeline, *_), sizes = job.model, layout, Counter[int]()
    for block, count in job.layer.items():
        stride = expert if block.experts and expert > 1 else tensor
        sizes[stride] += round(layout.stage_layers(job) * count * block.size(tensor, expert))
    sizes[tensor] += model.head.size(tensor) + (pipeline == 1) * model.tables // tensor
    return [Holding(size, job.chips // (pipeline * stride), stride) for stride, size in sizes.items()]


def _kept(job: Job, layout: Layout) -> float:
    """Numbers that the backward pass needs of one token in one layer, without the scores."""
    tensor, numbers = layout.tensor, 0.0
    for block, count in job.layer.items():
        shapes = [matrix.shape(tensor) for matrix in block.matrices]
        inner = sum(outputs for outputs, _ in shapes[:-1]) + (shapes[-1][1] if shapes else 0)
        if experts := block.experts:
            inner += experts.chosen * (2 * experts.hidden + (2 + experts.gated) * experts.width) // tensor
        numbers += count * (inner + block.is_summed * 2 * job.model.hidden / (tensor if job.splits_tokens else 1))
    return numbers


def memory(job: Job, layout: Layout) -> dict[str, float]:
    """Bytes on each chip of the first stage, which waits longest for its gradients."""
    held, size, layers = holdings(job, layout), job.activation_bytes, layout.stage_layers(job)
    whole, share = sum(each.parameters for each in held), sum(each.parameters / each.copies for each in held)
    resident = min(whole, share + 2 * whole / layers) if layout.shard == "all" else whole
    kept, scores = size * _kept(job, layout), _SCORE_BYTES * job.scores(layout.tensor)
    boundary = size * job.model.hidden / (layout.tensor if job.splits_tokens else 1)
    each = {"none": kept + scores, "attention": kept, "all": boundary}[layout.recompute]
    waiting = layout.pipeline + (layout.interleave > 1) * (layout.pipeline - 1) / layout.interleave
    logits = (layout.pipeline == 1) * GRADIENT_BYTES * job.model.head.matrices[0].shape(layout.tensor)[0]
    token_bytes = min(waiting, layout.micro_batches(job)) * layers * each + max(kept + scores - each, logits)
    return {
        "weights": resident * size,
        "gradients": resident * GRADIENT_BYTES,
        # Weights in FP32 need no second copy.
        "optimiser": (whole if layout.shard == "none" else share) * (OPTIMISER_BYTES - 4 * (size >= 4)),
        "activations": layout.micro_batch * job.tokens * token_bytes,
    }
