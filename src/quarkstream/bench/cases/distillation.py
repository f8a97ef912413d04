"""Laplacian modes, perambulators, elementals and their contractions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from quarkstream import gauge, io, measure
from quarkstream.bench.case import Bench, case
from quarkstream.bench.cases.measure import MOMENTA
from quarkstream.bench.result import Result
from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.lattice import GaugeField


def _count(bench: Bench, on_large: int) -> int:
    """As many vectors for each site as `on_large` on slices of 32³."""
    return min(max(on_large * bench.lattice.volume // bench.lattice.dims[3] // 32**3, 3), on_large)


def _smeared(bench: Bench) -> GaugeField:
    return gauge.stout_smear(bench.U, 0.12, 10, "xyz")


def _modes(bench: Bench, on_large: int) -> LaplaceModes:
    return measure.laplacian_eigenpairs(_smeared(bench), _count(bench, on_large), 1e-2 if bench.quick else 1e-8)


@case
def distillation_basis(bench: Bench) -> Iterator[Result]:
    find = partial(measure.laplacian_eigenpairs, count=_count(bench, 128), tol=1e-8)
    yield bench.time(f"{_count(bench, 128)} Laplacian modes to 1e-8", find, partial(_smeared, bench), iterates=True)


@case
def perambulator(bench: Bench) -> Iterator[Result]:
    """The first call makes the multigrid set-up."""
    inputs = bench.operator, partial(_modes, bench, 64)
    work = partial(measure.perambulator, time=bench.U.boundary.source_time)
    yield bench.time(f"perambulator of {_count(bench, 64)} vectors", work, *inputs, iterates=True)


@case
def elementals(bench: Bench) -> Iterator[Result]:
    """Flops are those of the products that are done. Momenta along z, and opposite ones, share theirs."""
    xp, size, modes = bench.device.xp, 4096 if bench.device.is_gpu else 512, _modes(bench, 128)
    square, count = xp.full((size, size), 1 + 1j), modes.vectors.columns
    yield replace(bench.time(f"FP64 complex matrix product, {size}³", lambda: square @ square), flops=8 * size**3)
    mesons = partial(measure.meson_elementals, modes, links=bench.U)
    yield bench.time(f"meson elementals of {count} vectors, at rest", mesons)
    yield bench.time(f"the same at {len(MOMENTA)} momenta", partial(mesons, MOMENTA))
    yield bench.time("the same with three derivatives", partial(mesons, MOMENTA, ["", "x", "y", "z"]))
    del mesons, modes
    baryons = f"baryon elementals of {_count(bench, 32)} vectors"
    yield bench.time(baryons, measure.baryon_elementals, partial(_modes, bench, 32))


@case
def distillation(bench: Bench) -> Iterator[Result]:
    """Every step with three vectors, which fit beside any lattice."""
    modes, time = measure.laplacian_eigenpairs(_smeared(bench), 3, 1e-2), bench.U.boundary.source_time
    heavy = bench.operator().with_mass(mass=1.0)
    tau, mesons = [measure.perambulator(heavy, modes, time)], measure.meson_elementals(modes, MOMENTA)
    channels = {
        "rho": [measure.meson_operator("d", "u", "gx"), measure.meson_operator("d", "u", "1", derivative="x")],
        "two pions": [measure.two_pions(2), measure.two_pions(2, (0, 0, 1), (0, 0, -1))],
        "nucleon": [measure.baryon_operator("u", "d", "u")],
    }

    def contract(name: str) -> None:
        measure.Distillation(modes, {"u": tau, "d": tau}, bench.U).correlators(channels[name], time)

    for name in channels:
        yield bench.time(f"distilled {name}, with elementals", partial(contract, name))
    files: dict[str, tuple[Callable[..., None], Callable[..., object], object]] = {
        "modes": (io.save_modes, partial(io.load_modes, device=bench.device), modes),
        "perambulators": (io.save_perambulators, io.load_perambulators, tau),
        "elementals": (io.save_elementals, io.load_elementals, mesons),
    }
    for name, (save, load, item) in files.items():
        yield bench.time(f"save {name}", partial(save, path := bench.folder / f"{name}.h5", item))
        yield bench.time(f"load {name}", partial(load, path))
