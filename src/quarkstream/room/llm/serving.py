"""Serving a model: how to spread it over chips, whether it fits, and how fast it answers."""

import os
from math import ceil

from quarkstream.arguments import whole_number
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.plots import plot_curves
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.cost import costs_of
from quarkstream.room.gemm.formats import Format
from quarkstream.room.llm.config import read_model
from quarkstream.room.llm.model import Model
from quarkstream.room.llm.step import ACTIVATION_BYTES, Deployment, Step

USUAL_TENSOR_PARALLELISM = 8
WORKING_TOKENS = 8192  # whose activations are in memory at once; a longer prompt goes through in pieces


def memory(on: Deployment, batch: int, context: int) -> dict[str, float]:
    """Bytes on each chip."""
    model, sequences = on.model, ceil(batch / on.replicas)
    width = 4 * model.hidden + 3 * ceil(model.ffn / on.tensor)
    return {
        "weights": model.weights(on.tensor, on.expert) * on.weights.bytes,
        "embedding": model.embedding(on.tensor) * ACTIVATION_BYTES,
        "cache": sequences * model.cache_size(context, on.tensor) * on.cache.bytes,
        "activations": WORKING_TOKENS * width * ACTIVATION_BYTES,
    }


def most_that_fit(on: Deployment, context: int) -> int:
    """The largest batch whose caches fit beside the weights."""
    needs = memory(on, 1, context)
    each = needs.pop("cache")
    return max(0, int((on.machine.memory_bytes - sum(needs.values())) // each)) * on.replicas


def _require_fit(on: Deployment, batch: int, context: int) -> None:
    if batch <= (most := most_that_fit(on, context)):
        return
    needs = memory(on, batch, context)
    remedy = f"the largest batch that fits is {most:,}" if most else "use more chips or a narrower type"
    raise OutOfMemoryError(
        f"a batch of {batch:,} with {context:,} tokens does not fit on {on.chips:,} x {on.machine.name}: "
        f"each chip needs {sum(needs.values()) / 1e9:.4g} GB "
        f"(weights {(needs['weights'] + needs['embedding']) / 1e9:.4g}, "
        f"KV cache {needs['cache'] / 1e9:.4g}) and has {on.machine.memory_bytes / 1e9:.4g}; {remedy}"
    )


def deploy(
    machine: Machine | str,
    model: Model | str | os.PathLike[str],
    chips: int | None = None,
    tensor: int | None = None,
    expert: int | None = None,
    dtype: str | None = None,
    cache_dtype: str | None = None,
    variant: str | None = None,
    context: int = 1,
) -> Deployment:
    """By default experts spread over all chips, and a dense model over up to 8, or as many more as `context` needs."""
    machine, model = load_machine(machine), model if isinstance(model, Model) else read_model(model)
    if any(count is not None and count < 1 for count in (chips, tensor, expert, context)):
        raise InputError("the numbers of chips and of tokens must be positive")
    chips = chips or max(tensor or 1, expert or 1)
    expert = expert or (chips if model.experts and chips != tensor else 1)
    network = network_of(machine, variant)
    network.require(chips)
    if expert > 1 and not model.experts:
        raise InputError(f"expert parallelism needs a mixture of experts, and {model.name} is dense")
    if chips % (tensor or 1) or chips % expert or (expert > 1 and expert % (tensor or 1)):
        raise InputError(
            f"tensor parallelism ({tensor or 1}) must divide expert parallelism ({expert}), if there is any, "
            f"and both must divide the {chips} chips"
        )
    if (tensor or 1) > model.heads:
        raise InputError(f"{model.heads} attention heads cannot be shared out among {tensor} chips")
    weights, cache = (Format.named(name or costs_of(machine).usual_type) for name in (dtype, cache_dtype))
    weights.peak(machine)
    widths = [
        width for width in range(1, min(chips, model.heads) + 1) if (expert if expert > 1 else chips) % width == 0
    ]
    usual = 1 if expert > 1 else max(width for width in widths if width <= USUAL_TENSOR_PARALLELISM)
    choices = [
        Deployment(machine, network, model, chips, width, expert, weights, cache)
        for width in ([tensor] if tensor else widths[widths.index(usual) :])
    ]
    return next((choice for choice in choices if most_that_fit(choice, context)), choices[-1])


def _step(on: Deployment, batch: int, new: int, context: int) -> Step:
    batch, context = whole_number("the batch", batch, 1, 2**63), whole_number("the number of tokens", context, 1)
    _require_fit(on, batch, context)
    return Step(on, ceil(batch / on.replicas), new, context, batch)


def decode(on: Deployment, batch: int, context: int) -> Step:
    """One more token for each of `batch` sequences, over all replicas, that have `context` tokens."""
    return _step(on, batch, 1, context)


def prefill(on: Deployment, prompt: int) -> Step:
    """The time to the first token, when each replica takes one prompt."""
    return _step(on, on.replicas, prompt, prompt)


def largest_batch(on: Deployment, context: int, seconds: float) -> tuple[int, str]:
    """The largest batch that fits and gets a token every `seconds`, and which of the two stops it."""
    if not seconds > 0:
        raise InputError(f"the latency target must be positive, not {seconds}")
    meets, misses = 0, most_that_fit(on, context) // on.replicas
    if not misses or decode(on, misses * on.replicas, context).seconds <= seconds:
        return misses * on.replicas, "memory"
    while misses - meets > 1:
        middle = (meets + misses) // 2
        if decode(on, middle * on.replicas, context).seconds <= seconds:
            meets = middle
        else:
            misses = middle
    return meets * on.replicas, "latency"


def plot_batches(path: str | os.PathLike[str], on: Deployment, context: int, target: float) -> None:
    """The time per token of every batch that fits."""
    most = most_that_fit(on, context)
    batches = sorted({round(most ** (step / 15)) for step in range(16)})
    curves = {"predicted": [1e3 * decode(on, batch, context).seconds for batch in batches]}
    curves["target"] = [1e3 * target] * len(batches)
    title = f"{on.model.name} with {context:,} tokens on {on.chips:,} x {on.machine.name}"
    plot_curves(path, title, "batch", "ms a token", batches, curves, "target")
