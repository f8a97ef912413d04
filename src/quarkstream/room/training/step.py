"""The time of one step of training."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from quarkstream.room.cost import costs_of
from quarkstream.room.cost.groups import exchange, send
from quarkstream.room.cost.kernels import SOFTMAX_FLOPS, largest
from quarkstream.room.models.passes import COLLECTIVES, Cut, Pass
from quarkstream.room.training.plan import GRADIENT_BYTES, OPTIMISER_BYTES, Job, Layout, holdings

_ADAM_FLOPS = 12
# Unfused attention writes its scores, takes their softmax, drops some out with a mask of bytes, and reads them.
_SCORES_READ, _SCORES_WRITTEN = 6, 7


class Step(NamedTuple):
    """`parts` add up to its time. Those of communication count only what no computation hides."""

    layout: Layout
    parts: dict[str, float]
    bounds: dict[str, float]

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def bound(self) -> str:
        return largest(self.bounds)


class _Passes(NamedTuple):
    """Of one micro-batch."""

    forward: Pass
    backward: Pass
    attention: Pass  # forward
    head: Pass  # both ways, with the loss


def _attend(job: Job, work: Pass, sequences: int) -> None:
    work.mix(job.layer, sequences, job.tokens, job.tokens)
    if scores := sequences * job.tokens * job.scores(work.cut.tensor):
        work.stream("attention", 1, SOFTMAX_FLOPS * scores, _SCORES_READ * scores, _SCORES_WRITTEN * scores)


@lru_cache(maxsize=1024)
def _passes(job: Job, tensor: int, expert: int, sequences: int) -> _Passes:
    size, tokens, head = job.activation_bytes, sequences * job.tokens, job.model.head
    costs = costs_of(job.machine, is_steady=True)
    cut = Cut(costs, job.network, job.model.hidden, tensor, expert, size, size, job.splits_tokens)
    passes = _Passes(Pass(cut), Pass(cut, is_backward=True), Pass(cut), Pass(cut))
    for work in passes[:2]:
        work.project(job.layer, tokens)
        work.route(job.layer, tokens * max(1, expert // tensor))
    for work in passes[:3]:
        _attend(job, work, sequences)
    logits = tokens * head.matrices[0].shape(tensor)[0]
    for is_backward in (False, True):
        passes.head.is_backward = is_backward
        passes.head.project({head: 1}, tokens)
        passes.head.stream("output head", 1, SOFTMAX_FLOPS * logits, GRADIENT_BYTES * logits, GRADIENT_BYTES * logits)
    return passes


def _computed(job: Job, layout: Layout) -> tuple[Step, float]:
    """The step without the traffic between stages and replicas, and a stage's time for one micro-batch."""
    passes, count = _passes(job, layout.tensor, layout.expert, layout.micro_batch), layout.micro_batches(job)
    again = {"none": [], "attention": [passes.attention], "all": [passes.forward]}[layout.recompute]
    layer = sum(work.seconds for work in (passes.forward, passes.backward, *again))
    # The last stage has the head, and one layer fewer if they do not divide evenly.
    most, least = layout.stage_layers(job), len(job.model.layers) // layout.pipeline
    layers, heads = (least, 1) if least * layer + passes.head.seconds > most * layer else (most, 0)
    step = Step(layout, defaultdict(float), defaultdict(float))

    def add(name: str, work: Pass, times: float) -> None:
        for part, seconds in work.parts.items():
            step.parts[part if part in COLLECTIVES else name] += times * seconds
        for bound, seconds in work.bounds.items():
            step.bounds[bound] += times * seconds

    add("forward", passes.forward, count * layers)
    add("backward", passes.backward, count * layers)
    for work in again:
        add("recomputation", work, count * layers)
    add("output head", passes.head, count * heads)
    idle = (layout.pipeline - 1) / layout.interleave * most * layer
    step.parts["pipeline bubble"] = step.bounds["pipeline bubble"] = idle
    held = holdings(job, layout)
    updated = sum(each.parameters / (1 if layout.shard == "none" else each.copies) for each in held)
    update = Pass(passes.forward.cut)
    read, written = GRADIENT_BYTES + OPTIMISER_BYTES, OPTIMISER_BYTES + job.activation_bytes
    update.stream("optimiser", 1, _ADAM_FLOPS * updated, read * updated, written * updated)
    add("optimiser", update, 1)
    return step, most * layer


def least_seconds(job: Job, layout: Layout) -> float:
    """A lower bound that is quick, as it routes nothing over the whole network."""
    return _computed(job, layout)[0].seconds


def _exposed(job: Job, layout: Layout, stage: float) -> dict[str, float]:
    """`stage` is the time of one micro-batch in it, of which about a third goes forwards."""
    count, hiding, gathers, sums = layout.micro_batches(job), job.overlap * stage, 0.0, 0.0
    for parameters, copies, stride in holdings(job, layout):
        summing = "allreduce" if layout.shard == "none" else "reducescatter"
        sums += exchange(job.network, summing, copies, GRADIENT_BYTES * parameters, stride)
        if layout.shard != "none":
            gathers += exchange(job.network, "allgather", copies, job.activation_bytes * parameters, stride)
    if layout.shard == "all":  # each micro-batch gathers the weights twice, and hands on its gradients
        data = count * (max(0, gathers - hiding / 3) + max(0, gathers + sums - 2 * hiding / 3))
    else:  # gradients are final only in the last backward pass, and the weights are needed in the first forward one
        data = max(0, gathers - hiding / 3) + max(0, sums - 2 * hiding / 3)
    # The first layer's weights and its gradients have nothing to hide behind.
    exposed = {"data-parallel traffic": max(data, (gathers + sums) / layout.stage_layers(job))}
    if layout.pipeline > 1:
        size = layout.micro_batch * job.tokens * job.model.hidden * job.activation_bytes / layout.tensor
        both_ways = 2 * send(job.network, size, job.chips // layout.pipeline, job.chips)
        filling = (layout.pipeline - 1) * both_ways
        exposed["pipeline messages"] = filling + count * max(0, layout.interleave * both_ways - hiding)
    return exposed


def time_step(job: Job, layout: Layout) -> Step:
    step, stage = _computed(job, layout)
    exposed = _exposed(job, layout, stage)
    step.bounds["network"] += sum(exposed.values())
    return Step(layout, {name: seconds for name, seconds in (step.parts | exposed).items() if seconds}, step.bounds)
