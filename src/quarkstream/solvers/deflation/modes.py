"""The low modes of a positive map."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Program, Scalars
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.solvers.deflation.blocks import WIDTH, add_combination, coefficients, project


@Kernel
def _divide(x: Site, weights: Any, values: Any) -> None:
    weights[x] = weights[x] / values[x]


@dataclass(frozen=True, eq=False)
class LowModes:
    """Orthonormal Ritz vectors and their ascending `values`."""

    values: np.ndarray
    blocks: list[Field]

    def correction(self, guess: Field, residual: Field, shifts: np.ndarray) -> Program:
        """Launches that add to `guess` what removes these modes from its `residual`, at each column's shift."""
        with guess.device.record() as program:
            for block, values in zip(self.blocks, self.values.reshape(-1, WIDTH)):
                weights = coefficients(guess)
                project(residual, block, weights)
                _divide(
                    weights,
                    Scalars(guess.device, guess.columns, Element((WIDTH,), False)).set(values + shifts[:, None]),
                )
                add_combination(guess, block, weights)
        return program
