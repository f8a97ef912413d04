"""quarkstream simulate MACHINE scaling"""

from typing import Annotated

import typer

from quarkstream.arguments import parse_numbers, show_dims
from quarkstream.cli.commands.simulate._options import Plot, Trace, Variant, machine_of
from quarkstream.cli.commands.simulate._output import Figures, between, headline
from quarkstream.cli.output import print_table

_HEADER = (
    "chips", "lattice", "best split", "box", "seconds", "range", "Tflop/s", "efficiency", "bound", "GB a chip",
    "joules",
)  # fmt: skip


def command(
    context: typer.Context,
    dims: Annotated[str, typer.Option(help="X,Y,Z,T of the lattice, or with --weak of each chip's.")] = "64,64,64,128",
    chips: Annotated[str, typer.Option(help="Numbers of chips, as 8,64,512. [default: powers of two]")] = "",
    work: Annotated[str, typer.Option(help="hop, or an iteration of bicgstab, cg or multigrid.")] = "bicgstab",
    weak: Annotated[bool, typer.Option("--weak", help="Let the lattice grow with the chips.")] = False,
    precision: Annotated[str, typer.Option(help="fp16, fp32 or fp64.")] = "fp32",
    columns: Annotated[int, typer.Option(help="Right-hand sides solved together.")] = 12,
    variant: Variant = None,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """Strong or weak scaling of the hop or a solver. Each number of chips gets its best split."""
    from quarkstream.dataflow.perfetto import write_parts
    from quarkstream.room.cost.money import running_cost
    from quarkstream.room.lattice.scaling import scaling

    machine = machine_of(context)
    extents, counts = parse_numbers("--dims", dims, 4), parse_numbers("--chips", chips)
    found = scaling(machine, extents, counts, work, weak, precision, columns, variant)
    points = [
        {"chips": p.chips, "dims": p.dims, "split": p.cut.grid, "box": p.cut.box, "seconds": p.seconds}
        | {"teraflops": p.flops / p.seconds / 1e12, "efficiency": found.efficiency(p), "bound": p.bound}
        | {"seconds_in": p.parts, "halo_bytes": p.halo_bytes, "memory_bytes": p.memory_bytes}
        | {"levels": [{"box": box, "seconds": seconds} for box, seconds in p.levels]}
        | {"cost": running_cost(machine, p.chips, p.seconds)}
        for p in found.points
    ]
    best = found.points[-1] if weak else min(found.points, key=lambda point: point.seconds)
    if plot:
        found.plot(plot)
    if trace:
        write_parts(trace, best.parts)
    result = headline(machine, found.title, best.chips, best.seconds, best.bound)
    return result | {"work": work, "split": best.cut.grid, "points": points, "refused": found.refused}


def show(result: Figures) -> None:
    points, each = result["points"], "hop" if result["work"] == "hop" else "iteration"
    print(f"One {each} on {result['machine']}, simulated: {result['workload']}")
    print_table(_HEADER, map(_row, points, result.get("range", {}).get("points", [None] * len(points))))
    for reason in result["refused"].values():
        print(f"Left out: {reason}.")


def _row(point: Figures, ranges: Figures | None) -> list[str]:
    joules = point["cost"]["joules"]
    return [
        f"{point['chips']:,}",
        *(show_dims(point[key]) for key in ("dims", "split", "box")),
        f"{point['seconds']:.4g}",
        between((ranges or {}).get("seconds")),
        f"{point['teraflops']:.4g}",
        f"{point['efficiency']:.0%}",
        point["bound"],
        f"{point['memory_bytes'] / 1e9:.3g}",
        f"{joules:.4g}" if joules else "",
    ]
