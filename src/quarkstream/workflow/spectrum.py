"""From gauge files to point-source pions: the work of `quarkstream spectrum`."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import check_target, show_dims
from quarkstream.devices import get_device
from quarkstream.errors import ConvergenceError, InputError, naming
from quarkstream.files import atomic_path
from quarkstream.io.hdf5 import hdf5_bytes
from quarkstream.io.load import Configuration, GaugeReader
from quarkstream.lattice import Lattice
from quarkstream.lattice.ranks import world
from quarkstream.workflow.actions import Couplings, Operators, Quark
from quarkstream.workflow.additions import refuse_additions
from quarkstream.workflow.results import SPECTRUM_FORMAT

_DESCRIBED = ("file", "dims", "boundary", "source", "checksum", "plaquette", "solver", "iterations", "residual")
_DATASETS = {"correlators/pion", "correlators/j5q", *(f"configurations/{key}" for key in _DESCRIBED)}
_LEAST_BYTES_PER_SITE = 3 * 576 + 3 * 2304  # links, as read and as the hop wants them; source, solution and residual


class PionJob:
    """Making one checks the output path, every file's header and the memory, and reads no links."""

    def __init__(
        self,
        files: Sequence[Path],
        quark: Quark,
        *,
        source: Sequence[int] | None,
        tol: float,
        solver: str,
        device: str,
        dims: Sequence[int] | None,
        out: Path | None,
    ) -> None:
        self.quark, self.source, self.solver, self.out = quark.completed(Couplings(), tol), source, solver, out
        if out is not None:
            with naming(out):
                check_target(out, SPECTRUM_FORMAT)
            if out.exists() and out.stat().st_size:
                refuse_additions(out, _DATASETS)
        self.device = get_device(device)
        self.files, self.dims, time_extents = files, dims, set()
        for file in files:
            lattice = Lattice(self._reader(file).headers[0].dims, self.device)
            time_extents.add(lattice.dims[3])
            with naming(file):
                if source and any(coordinate >= extent for coordinate, extent in zip(source, lattice.dims)):
                    raise InputError(f"--source {','.join(map(str, source))} lies outside {show_dims(lattice.dims)}")
                if out is not None and len(time_extents) > 1:
                    raise InputError(f"its time extent differs from that of {files[0]}, so --out cannot hold both")
                self.device.require(_LEAST_BYTES_PER_SITE * lattice.local_volume, f"a propagator on {lattice}")

    def _reader(self, file: Path) -> GaugeReader:
        return GaugeReader(file, self.device, self.dims)

    def run(self) -> dict[str, Any]:
        seconds = {"load": 0.0, "setup": 0.0, "solve": 0.0}
        correlators, configurations = [], []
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
                    found, described = self._measure(loaded, seconds)
                del loaded
                correlators.append(found)
                configurations.append({"file": str(file), **described})
                progress.report("configurations", done / len(self.files))
        result = {
            "correlators": {name: [found[name] for found in correlators] for name in correlators[0]},
            "iterations": max(entry["iterations"] for entry in configurations),
            "residual": max(entry["residual"] for entry in configurations),
            "ranks": world().size,
            "device": self.device.name,
            "parameters": self._parameters(),
            "configurations": configurations,
            "seconds": seconds,
        }
        if predict:
            result["predicted"] = predict()
        if self.out is not None and world().is_root:
            _save(self.out, result)
        return result

    def _parameters(self) -> dict[str, Any]:
        quark = self.quark
        couplings = {key: np.squeeze(getattr(quark, key)).tolist() for key in quark.kind.defaults}
        kappa = {"kappa": quark.kappa or 1 / (2 * quark.bare_mass + 8)} if quark.action == "wilson" else {}
        return {"action": quark.action, **kappa, "mass": quark.bare_mass, **couplings, "tol": quark.tol}

    def _measure(self, loaded: Configuration, seconds: dict[str, float]) -> tuple[dict[str, Any], dict[str, Any]]:
        U, boundary = loaded.U, loaded.U.boundary
        x, y, z, t = site = self.source or (0, 0, 0, boundary.source_time)
        boundary.check_quark_time("--source", t)
        D = Operators(U)[self.quark]
        source, origin = self.quark.kind.source(U.lattice, "point", site), (x, y, z, 0 if boundary.is_open else t)
        correlators = self.quark.kind.spectrum(D, source, origin, tol=self.quark.tol, solver=self.solver)
        report = D.last_solve
        seconds["setup"] += report.setup_seconds
        seconds["solve"] += report.solve_seconds
        if not np.isfinite(list(correlators.values())).all():
            raise ConvergenceError("the correlator is not finite")
        return correlators, {
            "dims": U.lattice.dims,
            "boundary": boundary.name,
            "source": site,
            "checksum": loaded.checksum,
            "plaquette": loaded.means()[0],
            "solver": report.solver,
            "iterations": report.iterations,
            "residual": report.residual,
        }


def _save(path: Path, result: dict[str, Any]) -> None:
    entries = result["configurations"]
    datasets = {f"configurations/{key}": [entry[key] for entry in entries] for key in entries[0]}
    datasets |= {f"correlators/{name}": rows for name, rows in result["correlators"].items()}
    # A reader of version 1 would take these for Wilson quarks on a periodic field.
    version = 2 if "open" in datasets["configurations/boundary"] or result["parameters"]["action"] != "wilson" else 1
    with naming(path), atomic_path(path) as temporary:
        temporary.write_bytes(
            hdf5_bytes(result["parameters"] | {"format": SPECTRUM_FORMAT, "version": version}, datasets)
        )
