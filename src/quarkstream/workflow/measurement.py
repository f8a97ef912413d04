"""What a job computes on one configuration.

To add a kind of measurement, give `Job` its table, and `MEASUREMENTS` a line. Resuming, growing and merging follow.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from quarkstream.io.load import Configuration
from quarkstream.lattice import Lattice
from quarkstream.workflow import correlators, flows, loops
from quarkstream.workflow.contractions import measure_correlators
from quarkstream.workflow.distillation import matrices
from quarkstream.workflow.job import Job
from quarkstream.workflow.positions import check_positions
from quarkstream.workflow.quarks import Quarks
from quarkstream.workflow.record import Dataset, Layout, Record, Sheet


class Measurement(NamedTuple):
    """Each function does nothing for a job that does not ask for the measurement."""

    datasets: Callable[[Job], Layout]
    measure: Callable[[Quarks, Sheet], None]  # puts what the sheet is missing, and writes the files that do not exist
    check: Callable[[Job, Sequence[int], bool], None] = lambda job, dims, is_open: None  # raises InputError
    bytes_per_site: Callable[[Job], int] = lambda job: 0  # a lower bound on the device's memory, beside the links
    files: Callable[[Job, Record], dict[Path, int]] = lambda job, record: {}  # beside the output, with their sizes
    summarise: Callable[[Job, Record], None] = lambda job, record: None  # sets the datasets that follow from others


MEASUREMENTS = (
    Measurement(flows.datasets, flows.measure_flow),
    Measurement(
        matrices.datasets,
        matrices.measure_matrices,
        matrices.check,
        matrices.bytes_per_site,
        matrices.files,
        matrices.summarise,
    ),
    Measurement(
        correlators.datasets,
        measure_correlators,
        check_positions,
        lambda job: correlators.PROPAGATOR_BYTES * (len(job.quarks) + 2) * bool(job.quarks),  # a source, a residual
        correlators.files,
        correlators.summarise,
    ),
    Measurement(loops.datasets, loops.measure_loops, loops.check),
)
_DESCRIPTION = ("format", "dims", "boundary", "checksum", "plaquette", "seconds", "stamp")


def layout(job: Job) -> Layout:
    found = {f"configurations/{key}": Dataset(required=False) for key in _DESCRIPTION}
    return found | {key: dataset for kind in MEASUREMENTS for key, dataset in kind.datasets(job).items()}


def check(job: Job, dims: Sequence[int], is_open: bool) -> None:
    for kind in MEASUREMENTS:
        kind.check(job, dims, is_open)


def require_memory(job: Job, lattice: Lattice) -> None:
    size = 3 * 576 + max(kind.bytes_per_site(job) for kind in MEASUREMENTS)  # with the links in their forms
    lattice.device.require(size * lattice.local_volume, f"this job on a lattice of {lattice}")


def missing_files(job: Job, record: Record) -> dict[Path, int]:
    return {path: size for kind in MEASUREMENTS for path, size in kind.files(job, record).items() if not path.exists()}


def summarise(job: Job, record: Record) -> None:
    for kind in MEASUREMENTS:
        kind.summarise(job, record)


def describe_field(loaded: Configuration) -> Record:
    return {
        "configurations/format": loaded.header.format,
        "configurations/dims": loaded.header.dims,
        "configurations/boundary": loaded.U.boundary.name,
        "configurations/checksum": loaded.checksum,
        "configurations/plaquette": loaded.means()[0],
    }


def measure_configuration(job: Job, loaded: Configuration, known: Record) -> Record:
    """`known` describes the field, and has any results so far. The job is placed."""
    quarks, sheet = Quarks(job, loaded), Sheet(layout(job), deepcopy(known))
    for kind in MEASUREMENTS:
        kind.measure(quarks, sheet)
    summarise(job, sheet.record)
    return sheet.record
