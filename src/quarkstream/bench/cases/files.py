"""Files and NumPy arrays. The files are in the system's temporary folder, and loads find them cached."""

from collections.abc import Callable, Iterator
from functools import partial
from math import nan

from quarkstream import io
from quarkstream.bench.case import Bench, case, with_columns
from quarkstream.bench.host import host_rates
from quarkstream.bench.result import Result
from quarkstream.lattice import Field, Propagator, Spinor

NOT_RUN = "not run"


def too_large(bench: Bench, site_bytes: int) -> bool:
    """Whether a quick run leaves out a file or array. Its time follows from that of smaller ones."""
    return bench.quick and site_bytes * bench.lattice.volume > 2**32


def _through_host(
    bench: Bench, name: str, how: str, site_bytes: int, work: Callable[..., object], *inputs: Callable[[], object]
) -> Result:
    size = site_bytes * bench.lattice.volume
    if too_large(bench, site_bytes):
        return Result(name, nan, note=NOT_RUN)
    result = bench.time(name, work, *inputs, budget=0)
    result.host_seconds = size / host_rates(bench.device)[how]
    result.details = {"host GB/s": size / result.seconds / 1e9}
    return result


@case
def files(bench: Bench) -> Iterator[Result]:
    path = bench.folder / "links"
    for format in ("nersc", "ildg", "openqcd"):
        yield _through_host(bench, f"save {format}", "write", 576, partial(io.save_gauge, path, bench.U, format))
        yield _through_host(bench, f"load and verify {format}", "read", 576, partial(io.load_gauge, path, bench.device))


@case
def propagator_files(bench: Bench) -> Iterator[Result]:
    path = bench.folder / "propagator.h5"
    yield _through_host(bench, "save a propagator", "write", 2304, partial(io.save_propagator, path), bench.quark)
    yield _through_host(bench, "load a propagator", "read", 2304, partial(io.load_propagator, path, None, bench.device))


@case
def arrays(bench: Bench) -> Iterator[Result]:
    def array(columns: int) -> object:
        return bench.quark(columns).to_numpy()

    for columns in bench.columns:
        read = partial((Propagator if columns == 12 else Spinor).from_numpy, lattice=bench.lattice)
        for name, work, given in (("to_numpy", Field.to_numpy, bench.quark), ("from_numpy", read, array)):
            yield _through_host(
                bench, with_columns(name, columns), "copy", 192 * columns, work, partial(given, columns)
            )
