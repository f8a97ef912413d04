"""Between two coarse levels: transfers, and the Galerkin product."""

from typing import Any

import numpy as np

from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.solvers.multigrid.aggregates import Aggregates
from quarkstream.solvers.multigrid.coarse import CoarseMatrices, CoarseOperator
from quarkstream.solvers.multigrid.dense import daggered, gathered, mask, orthonormalise
from quarkstream.solvers.multigrid.grid import Grid


class _Members:
    """Sorts a stack of matrices into `blocks` blocks of `size` slots, given each one's place among all slots."""

    def __init__(self, grid: Grid, places: np.ndarray, blocks: int, size: int) -> None:
        members = np.full(blocks * size, -1)
        members[places] = np.arange(len(places))
        self.index, self.places = (grid.device.asarray(a.astype(np.uint32)) for a in (members.clip(0), places))
        self._present = mask(grid.device, members >= 0) if len(places) < len(members) else None

    def sorted(self, matrices: Any) -> Any:
        """Empty slots are zero."""
        result = gathered(matrices, self.index)
        return result if self._present is None else result * self._present


class _Blocks:
    """How the sites of `finer` fall into the sites of `grid`."""

    def __init__(self, finer: Grid, grid: Grid) -> None:
        aggregates = Aggregates(finer.dims, grid)
        (slots, size), (odd_slots, odd_size) = aggregates.slots(), aggregates.parity_slots()
        owner, slots, odd_slots = (finer.by_site(array) for array in (aggregates.owner, slots, odd_slots))
        self.all = _Members(grid, owner * size + slots, grid.count, size)
        self.odd = _Members(grid, (owner * odd_size + odd_slots)[finer.half :], grid.count, odd_size)
        by_chirality = (2 * owner[:, None] + [0, 1]) * size + slots[:, None]
        self.chiral_halves = _Members(grid, by_chirality.ravel(), 2 * grid.count, size)
        self.odd_owners = grid.device.asarray(owner[finer.half :])
        self.leaves = [mask(grid.device, finer.by_site(aggregates.leaves(mu, 1))) for mu in range(4)]


class CoarseTransfer:
    """The prolongator P from `grid` to the coarse level above it."""

    def __init__(self, basis: Any, finer: Grid, grid: Grid) -> None:
        """`basis` is a complex64 array [finer site, row, column]."""
        self.finer, self.grid, self.device = finer, grid, grid.device
        self._blocks = blocks = grid.derived(("blocks", finer), lambda: _Blocks(finer, grid))
        blocked = blocks.chiral_halves.sorted(basis.reshape(2 * finer.count, finer.rows // 2, -1))
        orthonormalise(Rows.of(self.device, blocked), 2 * grid.count)
        self.basis = gathered(blocked, blocks.chiral_halves.places).reshape(basis.shape)
        self.prolongator = BlockMatrices(self.device, self._matrices()[finer.half :, None], blocks.odd_owners)

    def _matrices(self) -> Any:
        """P as an array [finer site, finer row, row]."""
        half = self.finer.rows // 2
        matrices = self.device.xp.zeros((self.finer.count, self.finer.rows, self.grid.rows), "complex64")
        matrices[:, :half, : self.grid.rows // 2] = self.basis[:, :half]
        matrices[:, half:, self.grid.rows // 2 :] = self.basis[:, half:]
        return matrices

    def restrictor(self, finer: CoarseOperator) -> BlockMatrices:
        """P† A on odd sites: the Schur operator was divided by A."""
        odd = self._blocks.odd
        matrices = odd.sorted(daggered(self._matrices()[self.finer.half :]) @ finer.odd_site_term)
        return BlockMatrices(self.device, matrices.reshape(self.grid.count, -1, *matrices.shape[1:]), odd.index)

    def galerkin(self, finer: CoarseMatrices) -> CoarseMatrices:
        grid, blocks, right = self.grid, self._blocks, self._matrices()

        def stacked(matrices: Any) -> Any:
            return blocks.all.sorted(matrices).reshape(grid.count, -1, grid.rows)

        left = daggered(stacked(right))
        site, faces = left @ stacked(finer.site @ right), []
        for mu in range(4):
            hopped = finer.hop(mu) @ self.finer.at_neighbours(right, mu)
            faces.append(left @ stacked(hopped * blocks.leaves[mu]))
            within = left @ stacked(hopped) - faces[-1]
            site = site - within - grid.flip(daggered(within))
        return CoarseMatrices(grid, site, faces)
