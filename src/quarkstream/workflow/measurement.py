"""What a job computes on one configuration."""

import numpy as np

from quarkstream import gauge
from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.io.load import Configuration
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.workflow.correlators import measure_correlators
from quarkstream.workflow.job import Flow, Job
from quarkstream.workflow.results import Record


def check_positions(job: Job, dims: tuple[int, ...]) -> None:
    for name, source in job.sources.items():
        for position in source.positions:
            if any(coordinate >= extent for coordinate, extent in zip(position, dims)):
                raise InputError(f"[sources.{name}]: position {list(position)} lies outside {show_dims(dims)}")
    for name, wanted in (job.three_point or {}).items():
        if (longest := max(wanted.separations)) >= dims[3]:
            raise InputError(f"[three_point.{name}]: a separation of {longest} does not fit {show_dims(dims)}")


def require_memory(job: Job, lattice: Lattice) -> None:
    """A lower bound: the links in their forms, a propagator for each quark, the source and a residual."""
    size = 3 * 576 + 2304 * (len(job.quarks) + 2) * bool(job.quarks)
    lattice.device.require(size * lattice.local_volume, f"this job on a lattice of {lattice}")


def measure_configuration(job: Job, loaded: Configuration) -> Record:
    record: Record = {
        "configurations/format": loaded.header.format,
        "configurations/dims": loaded.header.dims,
        "configurations/checksum": loaded.checksum,
        "configurations/plaquette": loaded.plaquette,
    }
    if job.flow:
        record |= _flow(loaded.U, job.flow)
    if job.quarks:
        record |= measure_correlators(job, loaded)
    return record


def _flow(U: GaugeField, flow: Flow) -> Record:
    result = gauge.gradient_flow(U, flow.step, flow.until, flow.action, flow.measure_every)
    values = {key: getattr(result, key) for key in ("time", "energy", "charge", "t0", "w0")}
    return {f"flow/{key}": np.nan if value is None else value for key, value in values.items()}
