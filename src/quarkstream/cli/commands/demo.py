"""quarkstream demo"""

import time
from pathlib import Path
from typing import Annotated

import typer

from quarkstream.arguments import show_dims
from quarkstream.cli.options import DeviceName, Json, plot_file
from quarkstream.cli.output import print_json, print_table, progress_bars

PLOT = Path("quarkstream-demo.png")


def command(
    plot: Annotated[Path, typer.Option(callback=plot_file, help="The effective-mass plot: .png, .pdf or .svg.")] = PLOT,
    seed: Annotated[int, typer.Option(help="Another seed gives another ensemble.")] = 1,
    device: DeviceName = "auto",
    as_json: Json = False,
) -> None:
    """Make a small ensemble and measure its pion mass. It needs no input and no GPU."""
    start = time.perf_counter()
    from quarkstream.lattice.ranks import world
    from quarkstream.workflow.demo import BETA, COUNT, DIMS, KAPPA, run_demo
    from quarkstream.workflow.plots import plot_masses
    from quarkstream.workflow.statistics import independent, show_value

    title = f"{COUNT} quenched {show_dims(DIMS)} fields at beta {BETA}, Wilson quarks at kappa {KAPPA}"
    if not as_json:
        print(f"Making and measuring {title}", flush=True)
    with progress_bars():
        demo = run_demo(device, seed)
    if not world().is_root:
        return
    fit, plaquette = demo.fit, (demo.plaquettes.mean(), independent(demo.plaquettes).error)
    plot_masses(plot, {"pion": fit}, title)
    seconds = time.perf_counter() - start
    if as_json:
        return print_json(
            {"dims": DIMS, "beta": BETA, "kappa": KAPPA, "configurations": COUNT, "plaquette": plaquette[0]}
            | {"pion_mass": fit.mass, "pion_mass_error": fit.error, "window": fit.window}
            | {"effective_mass": fit.effective_mass, "effective_error": fit.effective_error}
            | {"plot": plot, "seconds": seconds}
        )
    values = map(show_value, fit.effective_mass, fit.effective_error)
    print()
    print_table(("t", "effective mass"), ((t + 0.5, value) for t, value in enumerate(values)))
    print(f"\nplaquette  {show_value(*plaquette)}")
    print(f"pion mass  a m = {fit.mass:.3f} +/- {fit.error:.3f}")
    print(f"plot       {plot}\ntime       {seconds:.1f} s")
