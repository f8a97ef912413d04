"""Serving a fixed batch: how to spread the model over chips, and how fast it answers."""

import os
from bisect import bisect_right
from collections.abc import Iterator

from quarkstream.arguments import whole_number
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.plots import plot_curves
from quarkstream.errors import InputError
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.storage import SIXTEEN_BITS, Storage
from quarkstream.room.llm.step import Deployment
from quarkstream.room.models.config import read_model
from quarkstream.room.models.layouts import cuts
from quarkstream.room.models.model import Model
from quarkstream.room.models.passes import Pass

USUAL_OUTPUT = 256  # tokens of an answer


def deployments(
    machine: Machine | str,
    model: Model | str | os.PathLike[str],
    chips: int,
    tensor: int | None = None,
    expert: int | None = None,
    dtype: str | None = None,
    cache_dtype: str | None = None,
    variant: str | None = None,
) -> Iterator[Deployment]:
    """Every layout of `chips` that has the given `tensor` and `expert`, whether it fits or not."""
    machine, model = load_machine(machine), read_model(model)
    network = network_of(machine, variant)
    network.require(chips)
    if dtype:
        weights = Storage.named(dtype)
        costs_of(machine).arithmetic(weights)
        model = model.stored(lambda _, block: block.weights if block.role == "router" else weights)
    cache = Storage.named(cache_dtype) if cache_dtype else model.cache_type or SIXTEEN_BITS
    return (Deployment(machine, network, model, cache, chips, *cut) for cut in cuts(model, chips, tensor, expert))


def deploy(
    machine: Machine | str,
    model: Model | str | os.PathLike[str],
    chips: int | None = None,
    tensor: int | None = None,
    expert: int | None = None,
    dtype: str | None = None,
    cache_dtype: str | None = None,
    variant: str | None = None,
    *,
    batch: int = 1,
    context: int = 2048,
    prompt: int | None = None,
    output: int = USUAL_OUTPUT,
) -> Deployment:
    """The layout that answers a request of the batch soonest, or the roomiest if none holds the batch."""
    chips, prompt = max(tensor or 1, expert or 1) if chips is None else chips, prompt or context
    choices = list(deployments(machine, model, chips, tensor, expert, dtype, cache_dtype, variant))
    fitting = [on for on in choices if on.most_that_fit(context) >= batch and on.most_that_fit(prompt)]
    if len(fitting) < 2:
        return max(fitting or choices, key=lambda on: (on.most_that_fit(context), on.room))
    return min(fitting, key=lambda on: prefill(on, prompt).seconds + output * decode(on, batch, context).seconds)


def decode(on: Deployment, batch: int, context: int) -> Pass:
    """One more token for each of `batch` sequences, over all replicas, that have `context` tokens."""
    return on.step(whole_number("the batch", batch, 1, 2**63), 1, whole_number("the number of tokens", context, 1))


def prefill(on: Deployment, prompt: int) -> Pass:
    """The time to the first token, when each replica takes one prompt."""
    return on.step(on.replicas, whole_number("the number of tokens", prompt, 1), prompt)


def largest_batch(on: Deployment, context: int, seconds: float) -> tuple[int, str]:
    """The largest batch that fits and gets a token every `seconds`, and which of the two stops it."""
    if not seconds > 0:
        raise InputError(f"the latency target must be positive, not {seconds}")
    batches = range(on.replicas, on.most_that_fit(context) + 1, on.replicas)
    meeting = bisect_right(batches, seconds, key=lambda batch: decode(on, batch, context).seconds)
    return meeting * on.replicas, "memory" if meeting == len(batches) else "latency"


def plot_batches(path: str | os.PathLike[str], on: Deployment, context: int, target: float) -> None:
    """The time per token of every batch that fits."""
    most = on.most_that_fit(context)
    batches = sorted({round(most ** (step / 15)) for step in range(16)})
    curves = {"predicted": [1e3 * decode(on, batch, context).seconds for batch in batches]}
    curves["target"] = [1e3 * target] * len(batches)
    title = f"{on.model.name} with {context:,} tokens on {on.chips:,} x {on.machine.name}"
    plot_curves(path, title, "batch", "ms a token", batches, curves, "target")
