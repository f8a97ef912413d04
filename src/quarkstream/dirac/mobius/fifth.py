"""Matrices in the fifth dimension. On the host they have axes [chirality, s, s'], with P+ first."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Device, Table
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import across
from quarkstream.kernel.ir import Type
from quarkstream.kernel.tracer import Site

CHIRALITY = [0, 0, 1, 1]  # of each spin
_WORST_CONDITION = 1e6


def shift(ls: int, mass: float) -> np.ndarray:
    """(L psi)_s = P+ psi_(s-1) + P- psi_(s+1), where the terms that wrap are multiplied by -mass."""
    down = np.eye(ls, k=-1) - mass * np.eye(ls, k=ls - 1)
    return np.array([down, down.T])


def inverted(matrices: np.ndarray, name: str) -> np.ndarray:
    if not np.linalg.cond(matrices).max() < _WORST_CONDITION:
        raise InputError(f"{name} is singular for this mass, m5, b and c, but the solvers invert it")
    return np.linalg.inv(matrices)


def of_slice(x: Site, table: Any) -> Any:
    """Inside a kernel: the entry of a table with a column for each s."""
    return table[x] if x.columns == table.columns else table[x, x.column % table.columns]


class FifthMatrix(NamedTuple):
    """A site term that mixes the columns of a vector. Column s of its table has row s of it and of its adjoint."""

    rows: Any

    @classmethod
    def of(cls, device: Device, matrices: np.ndarray, precision: Type) -> "FifthMatrix":
        both = np.array([matrices, matrices.conj().swapaxes(1, 2)])
        return cls(Table(device, np.moveaxis(both, 2, 0), precision))

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        weights, slices = of_slice(x, self.rows)[int(adjoint)], across(psi, self.rows.columns)
        return np.array([spin @ weights[chirality] for spin, chirality in zip(slices, CHIRALITY)])
