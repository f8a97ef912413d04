"""The gradient flow in a job."""

import numpy as np

from quarkstream import gauge
from quarkstream.workflow.job import Job
from quarkstream.workflow.quarks import Quarks
from quarkstream.workflow.record import Dataset, Sheet

_HISTORIES, _BY_SLICE, _SCALES = ("time", "energy", "charge"), ("energy_by_slice", "charge_by_slice"), ("t0", "w0")


def datasets(job: Job) -> dict[str, Dataset]:
    keys = (*_HISTORIES, *_BY_SLICE, *_SCALES) if job.flow else ()
    return {f"flow/{key}": Dataset(required=key in _HISTORIES) for key in keys}


def measure_flow(quarks: Quarks, sheet: Sheet) -> None:
    flow, is_open = quarks.job.flow, sheet.record["configurations/boundary"] == "open"
    if not flow or not any(sheet.missing(f"flow/{key}") for key in _HISTORIES):
        return
    result = gauge.gradient_flow(quarks.loaded.U, flow.step, flow.until, flow.action, flow.measure_every)
    for key in _HISTORIES + _BY_SLICE * is_open:
        sheet.put(f"flow/{key}", (), getattr(result, key))
    for key in _SCALES:
        sheet.record[f"flow/{key}"] = getattr(result, key) or np.nan
