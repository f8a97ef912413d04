"""Prepares a job's distilled matrices for the eigenvalue problem: the vacuum goes, and time is made reversible."""

from functools import partial

import numpy as np

from quarkstream.measure.distillation.symmetries import eigenvalue, reflected
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.distillation.tables import Matrix
from quarkstream.workflow.job import without_unset
from quarkstream.workflow.schema import parse


def _without_vacuum(data: Data, name: str, start: int) -> np.ndarray:
    """To first order in the scatter of the expectation values, so that the errors include it."""
    matrices = data.columns[f"matrices/{name}"]
    if (values := data.columns.get(f"vacuum/{name}")) is None:
        return matrices
    if not data.is_open:
        values, start = values.mean(axis=-1, keepdims=True), 0

    def products(sinks: np.ndarray, sources: np.ndarray) -> np.ndarray:
        return np.asarray(sinks[:, :, None] * sources[:, None, :, start, None].conj())

    mean = data.samples(values).mean(axis=0, keepdims=True)
    return np.asarray(matrices - products(mean, values) - products(values, mean) + products(mean, mean))


def prepared(data: Data, name: str, start: int) -> tuple[Data, int]:
    """The data with such matrices, and their sign when they come back round the lattice: 1, or 0 if there is none.

    Between operators such as gx and gx gt, a correlator is odd in time. A state then comes back with other overlaps,
    and so as if it were another, like a baryon's partner.
    """
    table, key = parse(Matrix, without_unset(data.parameters["matrices"][name])), f"matrices/{name}"
    data, quarks = data.having([key]), data.parameters["quarks"]
    if not data.names:
        return data, 0
    matrices, operators = _without_vacuum(data, name, start), table.interpolators
    are_mesons = all(hadron.is_meson for operator in operators for hadron in operator.hadrons)
    signs = [eigenvalue(operator, partial(reflected, "t")) for operator in operators]
    if not are_mesons or None in signs or any(quarks[quark].get("twisted_mass") for quark in table.quarks.values()):
        return data.with_column(key, matrices), 0
    times, parities = np.arange(matrices.shape[-1]), np.outer(*[np.real(np.array(signs))] * 2)[..., None]
    if data.is_open:
        return data.with_column(key, matrices * np.where(times < start, parities, 1)), 1
    return data.with_column(key, (matrices + parities * matrices[..., -times]) / 2), int((parities > 0).all())
