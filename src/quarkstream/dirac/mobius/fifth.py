"""Matrices in the fifth dimension. On the host they have axes [chirality, s, s'], with P+ first."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Device, Table
from quarkstream.dirac.balanced import Balance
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
    """Inside a kernel: the entry of a table with a column for each s, or for each of the kernel's columns."""
    return table[x] if x.columns == table.columns else table[x, x.column % table.columns]


class FifthMatrix(NamedTuple):
    """A site term that mixes the columns of a vector. Column s of its table has row s of it and of its adjoint."""

    rows: Any

    @classmethod
    def of(cls, device: Device, matrices: np.ndarray, precision: Type, vectors: int = 1) -> "FifthMatrix":
        """A GPU reads it fastest in a launch with that many `vectors`."""
        both = np.array([matrices, matrices.conj().swapaxes(1, 2)])
        return cls(Table(device, np.concatenate([np.moveaxis(both, 2, 0)] * vectors), precision))

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        weights, slices = of_slice(x, self.rows)[int(adjoint)], across(psi, self.rows.element.shape[-1])
        return np.array([spin @ weights[chirality] for spin, chirality in zip(slices, CHIRALITY)])


class LowerFactor(NamedTuple):
    """P+ and a real multiple of P- for each s. In a hop it costs nothing, as the spin projection takes it in."""

    factors: Any

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        return np.concatenate([psi[:2], psi[2:] * of_slice(x, self.factors)])


WALL = 1.3


def balance(device: Device, inverse: np.ndarray, mass: float, precision: Type, columns: int) -> Balance:
    """For B = `inverse`. Its rows weigh more on the wall where a chirality enters, and its columns where that leaves.

    That lifts the light modes, which live there. Less weight on the opposite walls holds the largest ones down.
    """
    ls, own = inverse.shape[1], np.linalg.inv(inverse)
    powers = np.zeros(ls)
    np.add.at(powers, [0, 1, -2, -1], [1, 0.25, -0.12, -0.8])
    left = WALL ** (np.array([powers, powers[::-1]]) * max(1 - abs(mass), 0))
    left, right = left / np.median(abs(np.diagonal(own[0]))), left[::-1]  # 16 bits need entries near 1

    def dense(matrices: np.ndarray) -> FifthMatrix:
        return FifthMatrix.of(device, matrices, precision, columns // ls)

    def lower(weights: np.ndarray) -> LowerFactor:
        return LowerFactor(Table(device, np.resize(weights[1] / weights[0], columns), precision))

    return Balance(
        dense(left[..., None] * own * right[:, None]),
        lower(left),
        dense(left[0, :, None] * inverse * right[0]),
        lower(right),
        *(dense(weights[..., None] * np.eye(ls)) for weights in (left, right)),
    )
