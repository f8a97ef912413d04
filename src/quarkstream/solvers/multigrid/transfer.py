"""Between two coarse levels: transfers, and the Galerkin product."""

from functools import cached_property
from typing import Any

import numpy as np

from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.solvers.multigrid.aggregates import Aggregates
from quarkstream.solvers.multigrid.coarse import CoarseMatrices, CoarseOperator
from quarkstream.solvers.multigrid.dense import daggered, gathered, orthonormalise, product
from quarkstream.solvers.multigrid.grid import Grid

_ROUTES = 5  # a forward hop leaves its block through one of four faces, or stays within it


class _Members:
    """Sorts a stack of matrices into `blocks` blocks of `size` slots, given each one's place among all slots."""

    def __init__(self, grid: Grid, places: np.ndarray, blocks: int, size: int) -> None:
        members = np.full(blocks * size, -1)
        members[places] = np.arange(len(places))
        self.index, self.places = (grid.device.asarray(a.astype(np.uint32)) for a in (members.clip(0), places))
        present = (members >= 0).astype(np.complex64)[:, None, None]
        self._present = grid.device.asarray(present) if len(places) < len(members) else None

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
        leaves = np.stack([finer.by_site(aggregates.leaves(mu, 1)) for mu in range(4)], 1)[:, None]
        routes = np.concatenate([leaves * np.eye(4), ~leaves], 1)  # whether [site, route, mu] is a hop's way
        self.routes = grid.device.asarray(routes.astype(np.complex64))
        by_route = (_ROUTES * owner[:, None] + np.arange(_ROUTES)) * size + slots[:, None]
        self.by_route = _Members(grid, by_route.ravel(), _ROUTES * grid.count, size)


class CoarseTransfer:
    """The prolongator P from `grid` to the coarse level above it."""

    def __init__(self, basis: Any, finer: Grid, grid: Grid) -> None:
        """`basis` is a complex64 array [finer site, row, column]."""
        self.finer, self.grid, self.device = finer, grid, grid.device
        self._blocks = blocks = grid.derived(("blocks", finer), lambda: _Blocks(finer, grid))
        blocked = blocks.chiral_halves.sorted(basis.reshape(2 * finer.count, finer.rows // 2, -1))
        # These are nearly dependent.
        self.factors = orthonormalise(Rows.of(self.device, blocked), 2 * grid.count, passes=3)
        self.basis = gathered(blocked, blocks.chiral_halves.places).reshape(basis.shape)

    @cached_property
    def prolongator(self) -> BlockMatrices:
        return BlockMatrices(self.device, self._matrices()[self.finer.half :, None], self._blocks.odd_owners)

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
        matrices = odd.sorted(product(self.device, daggered(self._matrices()[self.finer.half :]), finer.odd_site_term))
        return BlockMatrices(self.device, matrices.reshape(self.grid.count, -1, *matrices.shape[1:]), odd.index)

    def galerkin(self, finer: CoarseMatrices) -> CoarseMatrices:
        grid, blocks, right = self.grid, self._blocks, self._matrices()
        left = daggered(blocks.all.sorted(right).reshape(grid.count, -1, grid.rows))
        site = blocks.all.sorted(product(self.device, finer.site, right)).reshape(grid.count, -1, grid.rows)
        site = product(self.device, left, site)
        hops = product(self.device, finer.forward, self.finer.ahead(right)).reshape(self.finer.count, 4, -1)
        hops = product(self.device, blocks.routes, hops).reshape(-1, self.finer.rows, grid.rows)
        hops = blocks.by_route.sorted(hops).reshape(grid.count, _ROUTES, -1, grid.rows)
        hops = product(self.device, left[:, None], hops)
        within = hops[:, -1].copy()
        return CoarseMatrices(grid, site - within - grid.flip(daggered(within)), hops[:, :-1].copy())
