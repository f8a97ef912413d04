"""quarkstream flow"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.options import DeviceName, Dims, Json, parse_dims
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError


def command(
    file: Annotated[Path, typer.Argument(help="A gauge file in any format.")],
    until: Annotated[float, typer.Option(metavar="T", help="The last flow time, in lattice units.")],
    step: Annotated[float, typer.Option(metavar="E", help="The step of the Runge-Kutta scheme.")] = 0.02,
    action: Annotated[str, typer.Option(metavar="wilson|symanzik", help="The action that drives the flow.")] = "wilson",
    measure_every: Annotated[int, typer.Option(min=1, metavar="N", help="Steps between measurements.")] = 1,
    margin: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Slices at each open end that E leaves out; by default T/4.")
    ] = None,
    by_slice: Annotated[bool, typer.Option("--by-slice", help="Also show E and Q on each time slice.")] = False,
    dims: Dims = None,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Flow a gauge field: E(t), topological charge, t0 and w0."""
    from quarkstream.gauge.flow import flow_times, gradient_flow
    from quarkstream.io import load_gauge

    action = action.lower()
    try:
        flow_times(step, until, action)  # before the file is read
    except InputError as error:
        raise InputError(f"--{error}") from None
    with progress_bars():
        U = load_gauge(file, device, parse_dims(dims) if dims else None)
        flow = gradient_flow(U, step, until, action, measure_every, by_slice=by_slice, margin=margin)
        boundary = U.boundary.name
    columns = {name: getattr(flow, name) for name in ("time", "energy", "spatial_energy", "temporal_energy", "charge")}
    slices = {name: rows for name, rows in vars(flow).items() if name.endswith("_by_slice") and rows is not None}
    scales = {"t0": flow.t0, "w0": flow.w0}
    if as_json:
        return print_json(
            {"file": file, "boundary": boundary, "action": action, "step": step, **columns, **scales, **slices}
        )
    if by_slice:
        rows_by_slice = (
            (f"{t:g}", x0, f"{E:.8g}", f"{Q:.6f}")
            for t, *densities in zip(flow.time, slices["energy_by_slice"], slices["charge_by_slice"])
            for x0, (E, Q) in enumerate(zip(*densities))
        )
        print_table(["t", "slice", "E", "Q"], rows_by_slice)
    if boundary == "open":
        print("Time is open, so E, t0 and w0 are from the central slices.")
    rows = zip(flow.time, flow.energy, flow.charge)
    print_table(["t", "E", "t^2 E", "Q"], ((f"{t:g}", f"{E:.8g}", f"{t * t * E:.6f}", f"{Q:.6f}") for t, E, Q in rows))
    for name, value in scales.items():
        print(f"{name} is not reached by t = {until:g}" if value is None else f"{name} = {value:.6f}")
