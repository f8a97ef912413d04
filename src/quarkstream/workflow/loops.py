"""Disconnected quark loops in a job."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from quarkstream.errors import InputError
from quarkstream.measure.disconnected import estimate_loops
from quarkstream.measure.probing import check_probing
from quarkstream.workflow.job import Job
from quarkstream.workflow.quarks import Quarks
from quarkstream.workflow.record import Dataset, Sheet

_FIRST_HIT = 2**31  # keeps this noise apart from that of a source with the same seed


def datasets(job: Job) -> dict[str, Dataset]:
    tables = (job.loops or {}).items()
    return {f"loops/{name}": Dataset((range(table.hits), table.gammas, table.momenta)) for name, table in tables}


def check(job: Job, dims: Sequence[int], is_open: bool) -> None:
    for name, table in (job.loops or {}).items():
        try:
            check_probing(tuple(map(int, dims)), table.probing, table.time_dilution)
        except InputError as error:
            raise InputError(f"[loops.{name}]: {error}") from None


def measure_loops(quarks: Quarks, sheet: Sheet) -> None:
    for name, table in (quarks.job.loops or {}).items():
        hits = np.flatnonzero(sheet.missing(key := f"loops/{name}").any(axis=(1, 2))).tolist()
        if not hits:
            continue
        loops = estimate_loops(
            partial(quarks.solve, table.quark),
            quarks.U,
            table.gammas,
            seed=quarks.noise_stream << 32 | table.seed,
            hits=[_FIRST_HIT + hit for hit in hits],
            dilution=table.dilution,
            probing=table.probing,
            time_dilution=table.time_dilution,
            momenta=table.momenta,
        )
        for place, gamma, momentum in np.ndindex(loops.shape[:3]):
            sheet.put(key, (hits[place], gamma, momentum), loops[place, gamma, momentum])
