"""quarkstream simulate MACHINE scaling"""

from typing import Annotated, Any

import typer

from quarkstream.arguments import parse_numbers, show_dims
from quarkstream.cli.commands.simulate._options import Plot, Trace, Variant, machine_of
from quarkstream.cli.commands.simulate._output import headline
from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, print_table

_HEADER = "chips", "lattice", "best split", "box", "seconds", "Tflop/s", "efficiency", "bound", "GB a chip", "joules"


def command(
    context: typer.Context,
    dims: Annotated[str, typer.Option(help="X,Y,Z,T of the lattice, or with --weak of each chip's.")] = "64,64,64,128",
    chips: Annotated[str, typer.Option(help="Numbers of chips, as 8,64,512. [default: powers of two]")] = "",
    work: Annotated[str, typer.Option(help="hop, or an iteration of bicgstab or cg.")] = "bicgstab",
    weak: Annotated[bool, typer.Option("--weak", help="Let the lattice grow with the chips.")] = False,
    precision: Annotated[str, typer.Option(help="fp16, fp32 or fp64.")] = "fp32",
    columns: Annotated[int, typer.Option(help="Right-hand sides solved together.")] = 12,
    variant: Variant = None,
    trace: Trace = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Strong or weak scaling of the hop or a Krylov solver. Each number of chips gets its best split."""
    from quarkstream.dataflow.perfetto import write_parts
    from quarkstream.room.lattice.scaling import scaling
    from quarkstream.room.sustained import running_cost

    machine = machine_of(context)
    extents, counts = parse_numbers("--dims", dims, 4), parse_numbers("--chips", chips)
    found = scaling(machine, extents, counts, work, weak, precision, columns, variant)
    points = [
        {"chips": p.chips, "dims": p.dims, "split": p.cut.grid, "box": p.cut.box, "seconds": p.seconds}
        | {"teraflops": p.flops / p.seconds / 1e12, "efficiency": found.efficiency(p), "bound": p.bound}
        | {"seconds_in": p.parts, "halo_bytes": p.halo_bytes, "memory_bytes": p.memory_bytes}
        | {"cost": running_cost(machine, p.chips, p.seconds)}
        for p in found.points
    ]
    best = found.points[-1] if weak else min(found.points, key=lambda point: point.seconds)
    if plot:
        found.plot(plot)
    if trace:
        write_parts(trace, best.parts)
    if as_json:
        result = headline(machine, found.title, best.chips, best.seconds, best.bound)
        print_json(result | {"split": best.cut.grid, "points": points, "refused": found.refused})
        return
    print(f"One {'hop' if work == 'hop' else 'iteration'} on {machine.name}, simulated: {found.title}")
    print_table(_HEADER, map(_row, points))
    for reason in found.refused.values():
        print(f"Left out: {reason}.")


def _row(point: dict[str, Any]) -> list[str]:
    joules = point["cost"]["joules"]
    return [
        f"{point['chips']:,}",
        *(show_dims(point[key]) for key in ("dims", "split", "box")),
        *(f"{point[key]:.4g}" for key in ("seconds", "teraflops")),
        f"{point['efficiency']:.0%}",
        point["bound"],
        f"{point['memory_bytes'] / 1e9:.3g}",
        f"{joules:.4g}" if joules else "",
    ]
