"""quarkstream simulate MACHINE llm"""

from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import (
    CHOSEN,
    Cache,
    Config,
    Expert,
    Plot,
    Tensor,
    Trace,
    Variant,
    Weights,
    machine_of,
)
from quarkstream.cli.commands.simulate._output import Figures, headline


def command(
    context: typer.Context,
    config: Config,
    batch: Annotated[int, typer.Option(min=1, help="Sequences being decoded, over all chips.")] = 1,
    tokens: Annotated[int, typer.Option("--context", min=1, max=2**31, help="Tokens in each sequence's cache.")] = 2048,
    prompt: Annotated[int | None, typer.Option(min=1, max=2**31, help="Tokens of a prompt. [default: context]")] = None,
    output: Annotated[int, typer.Option(min=1, max=2**31, help="Tokens of an answer.")] = 256,
    chips: Annotated[int | None, typer.Option(help="Chips in all. [default: what --tp and --ep need]")] = None,
    tensor: Tensor = None,
    expert: Expert = None,
    dtype: Weights = None,
    kv_dtype: Cache = None,
    target_ms: Annotated[float, typer.Option(help="The time per token that the largest batch must meet.")] = 30,
    variant: Variant = None,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """A language model on a fixed batch. It gives the time to the first token and per token, memory and cost."""
    from quarkstream.dataflow.perfetto import write_parts
    from quarkstream.room.cost.money import running_cost
    from quarkstream.room.llm import serving

    machine, prompt = machine_of(context), prompt or tokens
    layout = chips, tensor, expert, dtype, kv_dtype, variant
    on = serving.deploy(machine, config, *layout, batch=batch, context=tokens, prompt=prompt, output=output)
    context.meta[CHOSEN] = {"tensor": on.tensor, "expert": on.expert, "chips": on.chips}
    step, first, model = serving.decode(on, batch, tokens), serving.prefill(on, prompt), on.model
    largest, limit = serving.largest_batch(on, tokens, target_ms / 1e3)
    decoding, prefilling = step.seconds / batch, first.seconds / on.replicas / output  # for each token of an answer
    result = headline(machine, f"llm {model.name}", on.chips, step.seconds, step.bound) | {
        "cost_of_a_million_tokens": running_cost(machine, on.chips, 1e6 * (decoding + prefilling)),
        "share_of_cost_in_prefill": prefilling / (decoding + prefilling),
        "tensor_parallel": on.tensor,
        "expert_parallel": on.expert,
        "dtype": model.formats(on.cut.costs.usual_type),
        "batch": batch,
        "context": tokens,
        "prompt": prompt,
        "output": output,
        "time_to_first_token": first.seconds,
        "first_token_bound": first.bound,
        "time_per_token": step.seconds,
        "tokens_per_second": batch / step.seconds,
        "seconds_in": dict(step.parts),
        "parameters": model.parameters,
        "weight_bytes": round(model.weight_bytes()),
        "kv_cache_bytes": round(batch * (model.cache_size(tokens) * on.cache.bytes + model.state_bytes())),
        "bytes_on_each_chip": on.memory(batch, tokens) | {"available": machine.memory_bytes},
        "largest_batch": largest,
        "largest_batch_limit": limit,
        "target_seconds": target_ms / 1e3,
        "tokens_per_second_at_largest_batch": largest and largest / serving.decode(on, largest, tokens).seconds,
    }
    if plot:
        serving.plot_batches(plot, on, tokens, target_ms / 1e3)
    if trace:
        steps = {"prefill": first, "decode": step}
        write_parts(trace, {f"{name}: {part}": time for name in steps for part, time in steps[name].parts.items()})
    return result
