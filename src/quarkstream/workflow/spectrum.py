"""From gauge files to point-source pions: the work of `quarkstream spectrum`."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from quarkstream import progress
from quarkstream.arguments import check_target
from quarkstream.devices import get_device
from quarkstream.dirac.wilson import WilsonClover, bare_mass
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path
from quarkstream.io.hdf5 import hdf5_bytes
from quarkstream.io.load import Configuration, GaugeReader
from quarkstream.lattice import Lattice
from quarkstream.lattice.ranks import world
from quarkstream.measure import meson, point_source
from quarkstream.workflow.results import SPECTRUM_FORMAT, VERSION

_LEAST_BYTES_PER_SITE = 3 * 576 + 3 * 2304  # links, as read and as the hop wants them; source, solution and residual


class PionJob:
    """Making one checks the output path, every file's header and the memory, and reads no links."""

    def __init__(
        self,
        files: Sequence[Path],
        *,
        kappa: float | None,
        mass: float | None,
        csw: float,
        tol: float,
        solver: str,
        device: str,
        dims: Sequence[int] | None,
        out: Path | None,
    ) -> None:
        self.mass, self.csw, self.tol, self.solver, self.out = bare_mass(kappa, mass), csw, tol, solver, out
        self.kappa = kappa or 1 / (2 * self.mass + 8)
        if out is not None:
            _check_output(out)
        self.device = get_device(device)
        self.files, self.dims, time_extents = files, dims, set()
        for file in files:
            lattice = Lattice(self._reader(file).headers[0].dims, self.device)
            time_extents.add(lattice.dims[3])
            with naming(file):
                if out is not None and len(time_extents) > 1:
                    raise InputError(f"its time extent differs from that of {files[0]}, so --out cannot hold both")
                self.device.require(_LEAST_BYTES_PER_SITE * lattice.local_volume, f"a propagator on {lattice}")

    def _reader(self, file: Path) -> GaugeReader:
        return GaugeReader(file, self.device, self.dims)

    def run(self) -> dict[str, Any]:
        seconds = {"load": 0.0, "setup": 0.0, "solve": 0.0}
        pions, configurations = [], []
        predict = getattr(self.device, "report", None)  # simulated chips only
        if predict:
            predict(reset=True)
        with ThreadPoolExecutor(1, "quarkstream-fetch") as disk:
            reader, fetching = self._reader(self.files[0]), None
            for done, file in enumerate(self.files, 1):
                start = time.perf_counter()
                if fetching:
                    fetching.result()
                loaded = reader.load()
                seconds["load"] += time.perf_counter() - start
                if done < len(self.files):
                    reader = self._reader(self.files[done])
                    fetching = disk.submit(reader.fetch)
                with naming(file):
                    pion, described = self._measure(loaded, seconds)
                del loaded
                pions.append(pion)
                configurations.append({"file": str(file), **described})
                progress.report("configurations", done / len(self.files))
        result = {
            "correlators": {"pion": pions},
            "iterations": max(entry["iterations"] for entry in configurations),
            "residual": max(entry["residual"] for entry in configurations),
            "ranks": world().size,
            "device": self.device.name,
            "parameters": {"kappa": self.kappa, "mass": self.mass, "csw": self.csw, "tol": self.tol},
            "configurations": configurations,
            "seconds": seconds,
        }
        if predict:
            result["predicted"] = predict()
        if self.out is not None and world().is_root:
            _save(self.out, result)
        return result

    def _measure(self, loaded: Configuration, seconds: dict[str, float]) -> tuple[Any, dict[str, Any]]:
        D = WilsonClover(loaded.U, mass=self.mass, csw=self.csw)
        S = D.solve(point_source(D.lattice), self.tol, solver=self.solver)
        report = D.last_solve
        assert report is not None
        seconds["setup"] += report.setup_seconds
        seconds["solve"] += report.solve_seconds
        return meson(S, S).real, {
            "dims": D.lattice.dims,
            "checksum": loaded.checksum,
            "plaquette": loaded.plaquette,
            "solver": report.solver,
            "iterations": report.iterations,
            "residual": report.residual,
        }


def _check_output(out: Path) -> None:
    with naming(out):
        check_target(out)
        if out.exists() and _is_other_data(out):
            raise InputError("--out would overwrite a file that holds other data")


def _is_other_data(path: Path) -> bool:
    """Anything but an empty file, or this command's own output."""
    import h5py

    with suppress(OSError), h5py.File(path) as file:
        return str(file.attrs.get("format")) != SPECTRUM_FORMAT
    return path.stat().st_size > 0  # not HDF5, damaged, or open in another program


def _save(path: Path, result: dict[str, Any]) -> None:
    entries = result["configurations"]
    datasets = {f"configurations/{key}": [entry[key] for entry in entries] for key in entries[0]}
    datasets["correlators/pion"] = result["correlators"]["pion"]
    with naming(path), atomic_path(path) as temporary:
        temporary.write_bytes(
            hdf5_bytes(result["parameters"] | {"format": SPECTRUM_FORMAT, "version": VERSION}, datasets)
        )
