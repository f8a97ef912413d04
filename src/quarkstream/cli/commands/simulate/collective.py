"""quarkstream simulate MACHINE collective"""

from typing import Annotated, Any

import typer

from quarkstream.cli.commands.simulate._options import Plot, Trace, Variant, machine_of
from quarkstream.cli.commands.simulate._output import Figures, headline
from quarkstream.errors import InputError, OutOfMemoryError

_CHECKED_CHIPS = 64  # up to here a run on real data takes no noticeable time


def command(
    context: typer.Context,
    op: Annotated[str, typer.Option(help="allgather, allreduce, reducescatter, alltoall or dispatch.")] = "allreduce",
    chips: Annotated[int, typer.Option(help="How many chips take part.")] = 8,
    size: Annotated[int, typer.Option("--bytes", help="The full buffer on one chip.")] = 2**20,
    algorithm: Annotated[str, typer.Option(help="direct, ring, hierarchical, or auto for the fastest.")] = "auto",
    token_bytes: Annotated[int, typer.Option(min=1, help="In a dispatch, what goes to one expert.")] = 7168,
    variant: Variant = None,
    packets: Annotated[bool, typer.Option("--packets", help="Simulate each packet; the next four imply it.")] = False,
    program: Annotated[bool, typer.Option("--program", help="Run it as a program on the chips, too.")] = False,
    loss: Annotated[float, typer.Option(help="The chance that a packet is lost.")] = 0,
    reuse_paths: Annotated[bool, typer.Option(help="Send again on paths that proved good.")] = True,
    encryption: Annotated[bool, typer.Option(help="Add a nonce and a tag to each packet.")] = True,
    fail_link: Annotated[str | None, typer.Option(help="Cut one link: port, uplink or cable.")] = None,
    seed: Annotated[int, typer.Option(help="For the packets' paths and losses.")] = 0,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """The time of a collective, against its speed of light. A dispatch sends tokens to random experts."""
    from quarkstream.dataflow.network import collectives, execution
    from quarkstream.dataflow.network.packets import Conditions
    from quarkstream.dataflow.network.section import network_of
    from quarkstream.dataflow.perfetto import write_parts

    machine, conditions = machine_of(context), Conditions(loss, reuse_paths, encryption, fail_link, seed)
    network = conditions.applied_to(network_of(machine, variant))
    name = op.lower().replace("-", "").replace("_", "")
    name, item = ("alltoall", min(token_bytes, size)) if name == "dispatch" else (name, 0)
    packets = packets or conditions != Conditions(seed=seed)
    if packets and item and not program:
        raise InputError("a dispatch has no packet level by itself: add --program, or use --op alltoall")
    plan = collectives.collective(network, name, chips, size, algorithm, item)
    if (needed := size * (1 + (name == "alltoall"))) > machine.memory_bytes:
        raise OutOfMemoryError(
            f"the buffers need {needed / 1e9:.4g} GB on each chip, but {machine.name} has "
            f"{machine.memory_bytes / 1e9:.4g} GB"
        )
    seconds, parts, details = plan.seconds, plan.parts, dict[str, Any]()
    bound, whole = plan.bound, None
    if program:
        from quarkstream.room.programs.samples import sample_collective, sample_dispatch

        seconds, whole, figures = (
            sample_dispatch(machine, chips, size, item, variant, conditions)
            if item
            else sample_collective(machine, name, chips, size, algorithm, variant, conditions)
        )
        traffic, bound = whole.network and whole.network._asdict(), whole.bound
        details = {"flow_level_seconds": plan.seconds, "use": whole.use, "network": traffic} | figures
    elif packets:
        run = execution.run_packets(network, name, plan, chips, size, conditions)
        seconds, parts = run.seconds, {op: run.seconds}
        details = {"flow_level_seconds": plan.seconds, "packets": run.packets, "right_on_real_data": run.right}
    else:
        right = execution.verify(name, plan.schedule, chips) if chips <= _CHECKED_CHIPS else None
        details = {"seconds_in": parts, "right_on_real_data": right}
    light = collectives.speed_of_light(network, name, chips, size)
    result = headline(machine, op, chips, seconds, bound) | {
        "bytes": size,
        "level": "program" if program else "packet" if packets else "flow",
        "algorithm": plan.schedule.algorithm,
        "plan": str(plan),
        "speed_of_light_seconds": light,
        "share_of_speed_of_light": light / seconds if seconds else 1.0,
        "uplink_limit_seconds": collectives.uplink_limit(network, chips, size) if name == "alltoall" else None,
        "seconds_by_algorithm": {
            key: p.seconds for key, p in collectives.plans(network, name, chips, size, item).items()
        },
    }
    if plot:
        collectives.plot_sizes(plot, f"{op} on {chips:,} x {machine.name}", network, name, chips, size, item)
    if trace and whole:
        whole.write_trace(trace)
    elif trace:
        write_parts(trace, parts)
    return result | details
