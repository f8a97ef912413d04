"""quarkstream spectrum"""

import math
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from quarkstream.arguments import SOLVERS, check_tol, parse_numbers
from quarkstream.cli.options import DeviceName, Dims, Json, parse_dims
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError

LARGEST = 1e6  # of kappa, of its inverse and of the mass


def command(
    files: Annotated[list[Path], typer.Argument(help="Gauge files, in any format that `info` reads.")],
    kappa: Annotated[float | None, typer.Option(help="The hopping parameter. Give this or --mass.")] = None,
    mass: Annotated[float | None, typer.Option(help="The bare mass. For Wilson quarks it is 1/(2 kappa) - 4.")] = None,
    action: Annotated[str, typer.Option(help="The quark action: wilson, hisq, asqtad, naive or mobius.")] = "wilson",
    csw: Annotated[float | None, typer.Option(help="The clover coefficient. Default: 0, for Wilson quarks.")] = None,
    cf: Annotated[float | None, typer.Option(help="The quarks' improvement at open boundaries. Default: 1.")] = None,
    naik_epsilon: Annotated[float | None, typer.Option(help="Corrects heavy HISQ quarks. Default: 0.")] = None,
    u0: Annotated[float | None, typer.Option(help="The tadpole factor of asqtad links. Default: 1.")] = None,
    m5: Annotated[float | None, typer.Option(help="The height of the domain wall. Default: 1.8.")] = None,
    ls: Annotated[int | None, typer.Option(help="The even extent of the fifth dimension. Default: 12.")] = None,
    b: Annotated[float | None, typer.Option(help="Möbius's b. Default: 1.5. Shamir's action has 1.")] = None,
    c: Annotated[float | None, typer.Option(help="Möbius's c. Default: 0.5. Shamir's action has 0.")] = None,
    source: Annotated[
        str | None, typer.Option(metavar="X,Y,Z,T", help="Default: the origin, or 0,0,0,T/2 on an open field.")
    ] = None,
    tol: Annotated[float, typer.Option(help="Bounds the true relative residual of every column.")] = 1e-10,
    solver: Annotated[str, typer.Option(help=f"One of {', '.join(SOLVERS)}.")] = "auto",
    device: DeviceName = "auto",
    out: Annotated[Path | None, typer.Option(metavar="F.h5", help="Also save the results as HDF5.")] = None,
    dims: Dims = None,
    as_json: Json = False,
) -> None:
    """The pion correlator of each gauge file. Time counts from the point source, or on an open field from its edge."""
    start = time.perf_counter()
    couplings: dict[str, Any] = {"csw": csw, "cf": cf, "m5": m5, "ls": ls, "b": b, "c": c}
    couplings |= {"naik_epsilon": naik_epsilon, "u0": u0}
    _check_options(kappa, mass, couplings, tol, solver)
    site = None if source is None else parse_numbers("--source", source, 4)
    from quarkstream.lattice.ranks import world
    from quarkstream.workflow.actions import Quark
    from quarkstream.workflow.spectrum import PionJob

    extents = None if dims is None else parse_dims(dims)
    couplings |= {key: (couplings[key],) for key in ("csw", "b", "c") if couplings[key] is not None}
    quark = Quark(action=action.lower(), kappa=kappa, mass=mass, **couplings)
    job = PionJob(files, quark, source=site, tol=tol, solver=solver, device=device, dims=extents, out=out)
    with progress_bars():
        result = job.run()
    result["seconds"]["total"] = time.perf_counter() - start
    if world().is_root:
        (print_json if as_json else _print_for_people)(result)


def _check_options(kappa: float | None, mass: float | None, couplings: dict[str, Any], tol: float, solver: str) -> None:
    if (kappa is None) == (mass is None):
        raise InputError("give either --kappa or --mass" + ("" if kappa is None else ", not both"))
    for name, value in {"kappa": kappa, "mass": mass, **couplings}.items():
        if value is not None and not math.isfinite(value):
            raise InputError(f"--{name.replace('_', '-')} must be finite, not {value}")
    if kappa is not None and not 1 / LARGEST < kappa < LARGEST:
        raise InputError(f"--kappa must be positive, between {1 / LARGEST:g} and {LARGEST:g}, not {kappa}")
    if mass is not None and not -4 < mass < LARGEST:
        raise InputError(f"--mass must be above -4, where kappa is positive, and below {LARGEST:g}, not {mass}")
    check_tol(tol, "--tol")
    if solver not in SOLVERS:
        raise InputError(f"--solver must be one of {', '.join(SOLVERS)}, not {solver!r}")


def _print_for_people(result: dict[str, Any]) -> None:
    for entry, *correlators in zip(result["configurations"], *result["correlators"].values()):
        print(f"{entry['file']}: {entry['iterations']} {entry['solver']} iterations, residual {entry['residual']:.1e}")
        rows = ((t, *(f"{value:.10e}" for value in values)) for t, values in enumerate(zip(*correlators)))
        print_table(("t", *result["correlators"]), rows)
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
