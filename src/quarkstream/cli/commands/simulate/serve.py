"""quarkstream simulate MACHINE serve"""

from math import inf
from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import (
    CHOSEN,
    Cache,
    Config,
    Expert,
    Plot,
    Tensor,
    Variant,
    Weights,
    machine_of,
)
from quarkstream.cli.commands.simulate._output import Figures, headline

_LENGTHS = "N, LEAST..MOST, lognormal:MEDIAN,SIGMA, or a file of lengths."
_PERCENTILES = 50, 90, 99


def command(
    context: typer.Context,
    config: Config,
    rate: Annotated[float, typer.Option(help="Requests a second.")] = 1,
    prompt: Annotated[str, typer.Option(help=f"Tokens of a prompt: {_LENGTHS}")] = "1024",
    output: Annotated[str, typer.Option(help="Tokens of an answer, likewise.")] = "256",
    first_token_ms: Annotated[float, typer.Option(help="The target for the first token.")] = inf,
    between_tokens_ms: Annotated[float, typer.Option(help="The target between tokens.")] = inf,
    percentile: Annotated[float, typer.Option(min=1, max=100, help="That must meet the targets.")] = 99,
    chips: Annotated[int | None, typer.Option(help="Chips in all. [default: the fewest that meet the targets]")] = None,
    max_chips: Annotated[int, typer.Option(min=1, help="The most that the search tries.")] = 64,
    tensor: Tensor = None,
    expert: Expert = None,
    dtype: Weights = None,
    kv_dtype: Cache = None,
    chunk: Annotated[int | None, typer.Option(help="The most tokens of prompts in a step. [default: searched]")] = None,
    requests: Annotated[int, typer.Option(help="How many are measured, at least.")] = 1000,
    seed: Annotated[int, typer.Option(help="For the arrivals and lengths.")] = 0,
    variant: Variant = None,
    plot: Plot = None,
) -> Figures:
    """A language model under a stream of requests. It finds the cheapest layout that meets the targets."""
    from quarkstream.room.cost.money import running_cost
    from quarkstream.room.llm import search
    from quarkstream.room.llm.batching import Targets
    from quarkstream.room.llm.traffic import Traffic

    machine, traffic = machine_of(context), Traffic(rate, prompt, output, seed)
    targets = Targets(first_token_ms / 1e3, between_tokens_ms / 1e3, percentile)
    layout = {"tensor": tensor, "expert": expert, "dtype": dtype, "cache_dtype": kv_dtype, "variant": variant}
    found = search.plan(machine, config, traffic, targets, chips, max_chips, requests, chunk, **layout)
    on, service, chunk = found[0]
    context.meta[CHOSEN] = {"tensor": on.tensor, "expert": on.expert, "chips": on.chips, "chunk": chunk}
    if plot:
        search.plot_percentiles(plot, on, service)
    result = headline(machine, f"serve {on.model.name}", on.chips, service.mean_request, service.limit)
    return result | {
        "cost": running_cost(machine, on.chips, 1 / min(rate, service.requests_per_second)),
        "cost_of_a_million_tokens": running_cost(machine, on.chips, 1e6 / service.tokens_per_second),
        "tensor_parallel": on.tensor,
        "expert_parallel": on.expert,
        "chunk": chunk,
        "dtype": on.model.formats(on.cut.costs.usual_type),
        "keeps_up": service.keeps_up,
        "meets_targets": service.meets(targets),
        "time_to_first_token": {f"p{p:g}": service.first_token(p) for p in sorted({*_PERCENTILES, percentile})},
        "time_between_tokens": {f"p{p:g}": service.between_tokens(p) for p in sorted({*_PERCENTILES, percentile})},
        "tokens_per_second": service.tokens_per_second,
        "mean_batch": service.mean_batch,
        "busy": service.busy,
        "other_layouts": [f"--tp {o.tensor} --ep {o.expert}" for o, each, _ in found[1:] if each.meets(targets)],
    }
