"""quarkstream simulate MACHINE train"""

from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import CHOSEN, Config, Expert, Tensor, Trace, Variant, machine_of
from quarkstream.cli.commands.simulate._output import Figures, headline


def command(
    context: typer.Context,
    config: Config,
    chips: Annotated[int, typer.Option(help="Chips in all.")] = 8,
    batch: Annotated[int | None, typer.Option(help="Sequences in a step. [default: 8 for each chip]")] = None,
    tokens: Annotated[int, typer.Option("--context", help="Tokens of a sequence.")] = 4096,
    total: Annotated[float, typer.Option("--tokens", min=1, max=1e18, help="Tokens of the whole run.")] = 1e12,
    tensor: Tensor = None,
    expert: Expert = None,
    pipeline: Annotated[int | None, typer.Option("--pp", "--pipeline-parallel", help="Stages of layers.")] = None,
    micro_batch: Annotated[int | None, typer.Option(help="Sequences that a replica takes at once.")] = None,
    interleave: Annotated[int | None, typer.Option(help="Pieces of the model in each stage.")] = None,
    shard: Annotated[str | None, typer.Option(help="What replicas share out: none, optimiser or all.")] = None,
    recompute: Annotated[str | None, typer.Option(help="What is computed twice: none, attention or all.")] = None,
    overlap: Annotated[bool, typer.Option(help="Communicate while computing.")] = True,
    sequence_parallel: Annotated[bool, typer.Option(help="Tensor-parallel chips share out the norms.")] = True,
    fused_attention: Annotated[bool, typer.Option(help="Scores never reach main memory.")] = True,
    dtype: Annotated[str | None, typer.Option(help="Of the products. [default: 16 bits]")] = None,
    variant: Variant = None,
    trace: Trace = None,
) -> Figures:
    """Training a language model: a step's time, memory and cost. What is not given of the layout is searched."""
    from quarkstream.dataflow.perfetto import write_parts
    from quarkstream.room.cost.money import running_cost
    from quarkstream.room.training.plan import memory
    from quarkstream.room.training.search import fastest, training_job

    machine, batch = machine_of(context), 8 * chips if batch is None else batch
    switches = {"overlap": overlap, "splits_tokens": sequence_parallel, "fused_attention": fused_attention}
    job = training_job(machine, config, chips, batch, tokens, dtype, variant, **switches)
    schedule = {"micro_batch": micro_batch, "interleave": interleave, "shard": shard, "recompute": recompute}
    step = fastest(job, tensor=tensor, expert=expert, pipeline=pipeline, **schedule)
    layout, rate = step.layout, batch * tokens / step.seconds
    context.meta[CHOSEN] = layout._asdict()
    if trace:
        write_parts(trace, step.parts)
    return headline(machine, f"train {job.model.name}", chips, step.seconds, step.bound) | {
        "data_parallel": layout.replicas(job),
        "tensor_parallel": layout.tensor,
        "pipeline_parallel": layout.pipeline,
        "expert_parallel": layout.expert,
        **{name: getattr(layout, name) for name in schedule},
        "dtype": str(job.dtype),
        "parameters": job.model.parameters,
        "batch": batch,
        "context": tokens,
        "tokens_per_second": rate,
        "share_of_peak": job.share_of_peak(step.seconds),
        "seconds_in": step.parts,
        "bytes_on_each_chip": memory(job, layout) | {"available": machine.memory_bytes},
        "whole_run": {"tokens": total, "days": total / rate / 86400} | running_cost(machine, chips, total / rate),
    }
