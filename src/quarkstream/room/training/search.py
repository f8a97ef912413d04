"""Chooses what the user leaves open of a training job's layout."""

import os
from collections.abc import Iterator
from itertools import product

from quarkstream.arguments import whole_number
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.section import network_of
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.storage import SIXTEEN_BITS, Storage
from quarkstream.room.models.config import read_model
from quarkstream.room.models.layouts import cuts, divisors
from quarkstream.room.models.model import Model
from quarkstream.room.training.plan import RECOMPUTATIONS, SHARDINGS, Job, Layout, memory
from quarkstream.room.training.step import Step, least_seconds, time_step

_MICRO_BATCHES = 1, 2, 4, 8
_INTERLEAVINGS = 1, 2, 4
_CLOSE = 1.01  # a layout that cannot gain this much is not routed


def training_job(
    machine: Machine | str,
    model: Model | str | os.PathLike[str],
    chips: int,
    batch: int,
    tokens: int,
    dtype: str | None = None,
    variant: str | None = None,
    **switches: bool,
) -> Job:
    """`switches` are those of `Job`. A config.json's quantisation is for inference, and is left out."""
    machine = load_machine(machine)
    network, costs = network_of(machine, variant), costs_of(machine)
    network.require(chips)
    stored = Storage.named(dtype or costs.usual_type)
    if str(costs.arithmetic(stored)) != stored.name:
        raise InputError(f"{machine.name} cannot train in {stored}, for which it has no arithmetic")
    wide = stored if stored.bytes >= 2 else SIXTEEN_BITS
    model = read_model(model).stored(lambda _, block: wide if block.role in ("router", "output head") else stored)
    batch, tokens = whole_number("the batch", batch, 1, 2**31), whole_number("the number of tokens", tokens, 1, 2**24)
    return Job(machine, network, model, chips, batch, tokens, stored, **switches)


def _layouts(
    job: Job,
    tensor: int | None = None,
    expert: int | None = None,
    pipeline: int | None = None,
    micro_batch: int | None = None,
    interleave: int | None = None,
    shard: str | None = None,
    recompute: str | None = None,
) -> Iterator[Layout]:
    layers = len(job.model.layers)
    for name, value, choices in (("shard", shard, SHARDINGS), ("recompute", recompute, RECOMPUTATIONS)):
        if value not in (None, *choices):
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if any(count is not None and count < 1 for count in (pipeline, micro_batch, interleave)):
        raise InputError("the stages, the micro-batch and the interleaving must be positive")
    unit = max(tensor or 1, expert or 1)
    if job.chips % (unit * (pipeline or 1)) or (pipeline or 1) * (interleave or 1) > layers:
        raise InputError(
            f"{pipeline or 1} stages of {unit} chips must divide the {job.chips:,} chips, and with their interleaving "
            f"({interleave or 1}) be no more than the {layers} layers"
        )
    recomputations = [each for each in RECOMPUTATIONS if each != "attention" or not job.fused_attention]
    for stages in [pipeline] if pipeline else [count for count in divisors(job.chips // unit) if count <= layers]:
        for cut, micro, pieces, sharding, again in product(
            cuts(job.model, job.chips // stages, tensor, expert),
            [micro_batch] if micro_batch else _MICRO_BATCHES,
            [interleave] if interleave else _INTERLEAVINGS[: 1 if stages == 1 else None],
            [shard] if shard else SHARDINGS[1:],
            [recompute] if recompute else recomputations,
        ):
            layout = Layout(cut[0], cut[1], stages, micro, pieces, sharding, again)
            # Interleaving needs a full pipeline.
            is_full = pieces == 1 or layout.micro_batches(job) >= stages
            if stages * pieces <= layers and micro <= job.batch / layout.replicas(job) and (is_full or interleave):
                yield layout


def fastest(job: Job, **given: int | str | None) -> Step:
    """The fastest layout that fits. `given` fixes fields of `Layout`."""
    needs = {layout: memory(job, layout) for layout in _layouts(job, **given)}  # type: ignore[arg-type]
    if not needs:
        raise InputError(
            f"a batch of {job.batch:,} cannot give a micro-batch to each replica on {job.chips:,} chips: use a larger "
            "batch, fewer chips, or more of them for each replica"
        )
    fitting = [layout for layout in needs if sum(needs[layout].values()) <= job.machine.memory_bytes]
    if not fitting:
        least = min(needs.values(), key=lambda parts: sum(parts.values()))
        raise OutOfMemoryError(
            f"training does not fit on {job.chips:,} x {job.machine.name}: each chip needs at least "
            f"{sum(least.values()) / 1e9:.4g} GB ({', '.join(f'{key} {x / 1e9:.3g}' for key, x in least.items())}) "
            f"and has {job.machine.memory_bytes / 1e9:.4g}; use more chips, or shard or recompute more"
        )
    (_, first), *others = sorted((least_seconds(job, layout), layout) for layout in fitting)
    best = time_step(job, first)
    for least_time, layout in others:
        if least_time * _CLOSE < best.seconds:
            best = min(best, time_step(job, layout), key=lambda step: step.seconds)
    return best
