"""Propagators that a job keeps on disk, for itself when it grows and for other jobs."""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from quarkstream.devices import Device
from quarkstream.errors import InputError
from quarkstream.io.hdf5 import reading_hdf5
from quarkstream.io.propagators import load_propagator, save_propagator
from quarkstream.lattice import Field
from quarkstream.lattice.ranks import world
from quarkstream.solvers import SolveReport
from quarkstream.workflow.job import Job, without_unset
from quarkstream.workflow.positions import Position


class Line(NamedTuple):
    """One of a job's propagators on each configuration."""

    quark: str
    source: str
    position: Position
    is_loose: bool = False
    is_mirrored: bool = False  # from a source that is smeared about the opposite momentum


class Kept:
    """The file of a propagator. Its name ends in a digest of all that the propagator depends on."""

    def __init__(self, job: Job, checksum: str, line: Line) -> None:
        parameters, source = job.parameters, job.sources[line.source]
        recipe = {
            "configuration": checksum,
            "gauge_fixing": job.gauge_fixing,
            "boundary": job.action.boundary,
            "quark": parameters["quarks"][line.quark],
            "kind": source.kind,
            "site": line.position.site,
            "noise": (source.seed, line.position.hit) if source.kind == "noise" else None,
            "smearing": parameters["smearing"].get(source.smearing),
            "mirrored": line.is_mirrored,
            "loose": (source.loose.tol, source.loose.method) if source.loose and line.is_loose else None,
        }
        self.recipe = json.dumps(without_unset(recipe), sort_keys=True)
        digest, site = sha256(self.recipe.encode()).hexdigest()[:16], "_".join(map(str, line.position.site))
        self.path = Path(
            job.propagators or "", checksum.replace(" ", ""), f"{line.quark}.{line.source}.{site}.{digest}.h5"
        )

    def load(self, device: Device) -> tuple[Field, SolveReport] | None:
        """None if there is no such file, or if it is damaged."""
        if not world().broadcast(self.path.exists()):
            return None
        with suppress(InputError, ElementTree.ParseError):
            with reading_hdf5(self.path) as file:
                solve = ElementTree.fromstring(file["propagator"].attrs["record_xml"]).attrib
            report = SolveReport(solve["solver"], int(solve["iterations"]), float(solve["residual"]))
            return load_propagator(self.path, device=device), report
        return None

    def save(self, S: Any, report: SolveReport) -> None:
        xml = ElementTree.Element(
            "Propagator", {key: str(getattr(report, key)) for key in ("solver", "iterations", "residual")}
        )
        xml.text = self.recipe
        if world().is_root:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.unlink(missing_ok=True)  # a damaged copy
        world().barrier()
        save_propagator(self.path, S, ElementTree.tostring(xml, "unicode"))
