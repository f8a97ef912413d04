"""quarkstream simulate MACHINE gemm"""

from typing import Annotated, Any

import typer

from quarkstream.cli.commands.simulate._options import Plot, Trace, machine_of
from quarkstream.cli.commands.simulate._output import Figures, headline
from quarkstream.errors import InputError


def command(
    context: typer.Context,
    m: Annotated[int, typer.Option("--m", help="Rows of A and of C.")] = 4096,
    n: Annotated[int, typer.Option("--n", help="Columns of B and of C.")] = 4096,
    k: Annotated[int, typer.Option("--k", help="Columns of A, and rows of B.")] = 4096,
    dtype: Annotated[
        str | None,
        typer.Option(help="fp64, fp32, fp16, bf16, fp8, fp6, fp4, mxfp4, int8, w4a16 and more. [default: 16 bits]"),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Simulate every instruction, not the steady state.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Also run on random numbers, and give the error.")] = False,
    trace: Trace = None,
    plot: Plot = None,
) -> Figures:
    """The time of C = A B on one chip, with the best tiles found."""
    from quarkstream.dataflow.perfetto import write_parts
    from quarkstream.dataflow.plots import plot_roofline
    from quarkstream.room.cost import costs_of
    from quarkstream.room.gemm.timing import gemm
    from quarkstream.room.gemm.values import error_on_random_data

    machine = machine_of(context)
    time = gemm(machine, m, n, k, dtype or costs_of(machine).usual_type, full)
    product, run, seconds = time.product, time.run, time.seconds
    figures: dict[str, Any] = {
        "dtype": dtype or str(product.format),
        "teraflops": product.flops / seconds / 1e12,
        "share_of_peak": time.share_of_peak,
        "share_of_bandwidth": time.share_of_bandwidth,
        "flops": product.flops,
        "least_bytes": product.bytes,
    }
    if run:
        figures |= {"bytes": run.bytes, "tiles": str(time.tiling), "from_steady_state": time.extrapolated}
        figures |= {"use": run.use, "bottleneck": run.bottleneck}
    if check and product.weight_bytes:
        raise InputError(f"{dtype} has a time but no program, so --check cannot run it")
    if check:
        figures["relative_error"] = error_on_random_data(machine, product, time.tiling)
    result = headline(machine, f"gemm {m}x{n}x{k}", 1, seconds, time.bound) | figures
    if plot:
        plot_roofline(machine, {result["workload"]: (product.flops, (run or product).bytes, seconds)}, plot)
    if trace and run:
        run.write_trace(trace)
    elif trace:
        write_parts(trace, {"gemm": seconds})
    return result
