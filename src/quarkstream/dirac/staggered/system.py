"""The equation of a light staggered quark, down to the rounding of its solution."""

from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.dirac.schur import EvenOddSystem
from quarkstream.kernel.algebra import where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, Field


@Kernel
def _follow(x: Site, eq: Any, correction: Any, factor: Any) -> None:
    change = eq.inverse.apply(x, eq.D.hop.at(x, correction, eq.D.adjoint), eq.D.adjoint)
    eq.psi[x] = where(factor[x] > 0, eq.psi[x] + change * factor[x], eq.psi[x])


class LightSystem(EvenOddSystem):
    """Finding the even sites anew divides the rounding of the odd ones by 2m. Once that shows, they are corrected."""

    _is_sharp = False

    def sharpen(self) -> bool:
        was_sharp, self._is_sharp = self._is_sharp, True
        return not was_sharp

    def solve_even(self) -> None:
        if not self._is_sharp:
            super().solve_even()

    def correct(self, correction: Field, factors: np.ndarray) -> None:
        super().correct(correction, factors)
        if self._is_sharp:
            factor, even = Scalars(self.device, self.columns).set(factors), self.lattice.parity[EVEN]
            _follow(self._equation, correction, factor, over=even, precision=F64, columns=self.columns)
