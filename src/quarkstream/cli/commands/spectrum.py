"""quarkstream spectrum"""

import math
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from quarkstream.arguments import SOLVERS, check_tol
from quarkstream.cli.options import DeviceName, Dims, Json, parse_dims
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError

LARGEST = 1e6  # of kappa, of its inverse and of the mass


def command(
    files: Annotated[list[Path], typer.Argument(help="Gauge files, in any format that `info` reads.")],
    kappa: Annotated[float | None, typer.Option(help="The hopping parameter. Give this or --mass.")] = None,
    mass: Annotated[float | None, typer.Option(help="The bare mass, 1/(2 kappa) - 4.")] = None,
    csw: Annotated[float, typer.Option(help="The clover coefficient; 0 gives Wilson quarks.")] = 0.0,
    tol: Annotated[float, typer.Option(help="Bounds the true relative residual of every column.")] = 1e-10,
    solver: Annotated[str, typer.Option(help=f"One of {', '.join(SOLVERS)}.")] = "auto",
    device: DeviceName = "auto",
    out: Annotated[Path | None, typer.Option(metavar="F.h5", help="Also save the results as HDF5.")] = None,
    dims: Dims = None,
    as_json: Json = False,
) -> None:
    """The pion correlator of each gauge file. The source is a point at the origin, and time is antiperiodic."""
    start = time.perf_counter()
    _check_options(kappa, mass, csw, tol, solver)
    from quarkstream.lattice.ranks import world
    from quarkstream.workflow.spectrum import PionJob

    extents = None if dims is None else parse_dims(dims)
    job = PionJob(files, kappa=kappa, mass=mass, csw=csw, tol=tol, solver=solver, device=device, dims=extents, out=out)
    with progress_bars():
        result = job.run()
    result["seconds"]["total"] = time.perf_counter() - start
    if world().is_root:
        (print_json if as_json else _print_for_people)(result)


def _check_options(kappa: float | None, mass: float | None, csw: float, tol: float, solver: str) -> None:
    if (kappa is None) == (mass is None):
        raise InputError("give either --kappa or --mass" + ("" if kappa is None else ", not both"))
    for name, value in (("--kappa", kappa), ("--mass", mass), ("--csw", csw)):
        if value is not None and not math.isfinite(value):
            raise InputError(f"{name} must be finite, not {value}")
    if kappa is not None and not 1 / LARGEST < kappa < LARGEST:
        raise InputError(f"--kappa must be positive, between {1 / LARGEST:g} and {LARGEST:g}, not {kappa}")
    if mass is not None and not -4 < mass < LARGEST:
        raise InputError(f"--mass must be above -4, where kappa is positive, and below {LARGEST:g}, not {mass}")
    check_tol(tol, "--tol")
    if solver not in SOLVERS:
        raise InputError(f"--solver must be one of {', '.join(SOLVERS)}, not {solver!r}")


def _print_for_people(result: dict[str, Any]) -> None:
    for pion, entry in zip(result["correlators"]["pion"], result["configurations"]):
        print(f"{entry['file']}: {entry['iterations']} {entry['solver']} iterations, residual {entry['residual']:.1e}")
        print_table(("t", "pion"), ((t, f"{value:.10e}") for t, value in enumerate(pion)))
    print(
        "seconds:",
        ", ".join(f"{name} {value:.2f}" for name, value in result["seconds"].items()),
        f"on {result['device']}",
    )
    if predicted := result.get("predicted"):
        print(
            f"predicted on {predicted['machine']} (simulated, not validated on hardware): "
            f"{predicted['seconds']:.3g} s, of which {predicted['host_seconds']:.3g} s on its host"
        )
