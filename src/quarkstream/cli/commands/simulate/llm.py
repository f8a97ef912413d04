"""quarkstream simulate MACHINE llm"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import Plot, Trace, Variant, machine_of
from quarkstream.cli.commands.simulate._output import Figures, headline


def command(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="A Hugging Face config.json, or its folder.")],
    batch: Annotated[int, typer.Option(min=1, help="Sequences being decoded, over all chips.")] = 1,
    tokens: Annotated[int, typer.Option("--context", min=1, max=2**31, help="Tokens in each sequence's cache.")] = 2048,
    prompt: Annotated[int | None, typer.Option(min=1, max=2**31, help="Tokens of a prompt. [default: context]")] = None,
    chips: Annotated[int | None, typer.Option(help="Chips in all. [default: what --tp and --ep need]")] = None,
    tensor: Annotated[int | None, typer.Option("--tp", "--tensor-parallel", help="Chips that cut each matrix.")] = None,
    expert: Annotated[int | None, typer.Option("--ep", "--expert-parallel", help="Chips that share experts.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Of the weights, as for gemm. [default: 16 bits]")] = None,
    kv_dtype: Annotated[str | None, typer.Option(help="Of the key-value cache. [default: 16 bits]")] = None,
    target_ms: Annotated[float, typer.Option(help="The time per token that the largest batch must meet.")] = 30,
    variant: Variant = None,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """Serving a language model. It gives the time to the first token and per token, memory and the largest batch."""
    from quarkstream.dataflow.perfetto import write_parts
    from quarkstream.room.cost.money import running_cost
    from quarkstream.room.llm import serving

    machine, prompt = machine_of(context), prompt or tokens
    on = serving.deploy(machine, config, chips, tensor, expert, dtype, kv_dtype, variant, max(tokens, prompt))
    step, first = serving.decode(on, batch, tokens), serving.prefill(on, prompt)
    largest, limit = serving.largest_batch(on, tokens, target_ms / 1e3)
    result = headline(machine, f"llm {on.model.name}", on.chips, step.seconds, step.bound) | {
        "cost_of_a_million_tokens": running_cost(machine, on.chips, 1e6 * step.seconds / batch),
        "tensor_parallel": on.tensor,
        "expert_parallel": on.expert,
        "dtype": str(on.weights),
        "batch": batch,
        "context": tokens,
        "prompt": prompt,
        "time_to_first_token": first.seconds,
        "first_token_bound": first.bound,
        "time_per_token": step.seconds,
        "tokens_per_second": batch / step.seconds,
        "seconds_in": dict(step.parts),
        "weight_bytes": round(on.model.weights() * on.weights.bytes),
        "kv_cache_bytes": round(batch * on.model.cache_size(tokens) * on.cache.bytes),
        "bytes_on_each_chip": serving.memory(on, batch, tokens) | {"available": machine.memory_bytes},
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
