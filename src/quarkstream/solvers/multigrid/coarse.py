"""Operators on coarse levels."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel, factorisations
from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.kernel.ir import F16, F32, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, ODD
from quarkstream.solvers.multigrid.dense import daggered, product
from quarkstream.solvers.multigrid.grid import Grid
from quarkstream.solvers.operator import Finish


class CoarseMatrices(NamedTuple):
    """A gamma5-Hermitian operator A - Y, where A acts within a site and Y hops."""

    grid: Grid
    site: Any  # [site, row, row]
    forward: Any  # [site, mu, row, row]

    def hops(self) -> Any:
        """The matrices for all DIRECTIONS. The backward ones follow from gamma5-hermiticity."""
        backward = self.grid.flip(daggered(self.grid.behind(self.forward)))
        return self.grid.device.xp.concatenate([self.forward, backward], 1)


class CoarseOperator:
    """A - Y = A (1 - K) at one mass."""

    def __init__(
        self, matrices: CoarseMatrices, mass_shift: float, twisted_mass: float, adjoint: bool, invert: bool = False
    ) -> None:
        self.grid = grid = matrices.grid
        device, xp = grid.device, grid.device.xp
        oriented = grid.flip if adjoint else xp.asarray
        site = oriented(matrices.site)
        if mass_shift or twisted_mass:
            shift = mass_shift + 1j * (-twisted_mass if adjoint else twisted_mass) * grid.gamma5
            site = site + device.asarray(np.diag(shift).astype(np.complex64))
        inverse = factorisations.inverse(device, site)
        hops = product(device, inverse[:, None], oriented(matrices.hops()))
        self.odd_site_term = site[grid.half :]
        self.site_inverse = BlockMatrices(device, inverse[:, None])
        # An iteration does not notice errors of a few percent in its hops, which are most of its memory traffic.
        self.hop_to = [grid.stencil(hops, parity, rough=not invert) for parity in (EVEN, ODD)]
        self.schur_inverse = grid.schur_inverse(hops) if invert else None


@Kernel
def _subtract(x: Site, v: Any, hopped: Any, finish: Finish, *arguments: Any) -> None:
    finish(x, v[x] - hopped[x], *arguments)


class CoarseSchur:
    """M = 1 - K K on the odd sites of a coarse level, for a fixed number of columns."""

    precision = F32

    def __init__(self, operator: CoarseOperator, columns: int) -> None:
        self.operator, self.grid, self.device, self.columns = operator, operator.grid, operator.grid.device, columns
        self.lattice = self.grid.lattice
        # The second hop would round its input anyway.
        self._even, self._odd = self.vector(self.device.arithmetic(F16)), self.vector()

    def vector(self, precision: Type | None = None) -> Rows:
        return self.grid.vector(self.columns, precision or F32)

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self.operator.hop_to[EVEN].multiply(self._even, v)
        self.operator.hop_to[ODD].multiply(self._odd, self._even)
        _subtract(v, self._odd, finish, *arguments)
