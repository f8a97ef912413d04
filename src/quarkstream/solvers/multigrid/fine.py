"""Between the lattice and the first coarse level: transfers, and the Galerkin product."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.devices.blocks import ROWS_PER_SITE, BlockMatrices, Rows
from quarkstream.kernel.ir import F16, F32, NO_SITE
from quarkstream.kernel.storage import REAL, SPINOR, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, ODD, Field, Lattice, blas
from quarkstream.solvers.memory import overlaid
from quarkstream.solvers.multigrid.aggregates import Aggregates
from quarkstream.solvers.multigrid.capability import Coarsenable, NearestNeighbours
from quarkstream.solvers.multigrid.coarse import CoarseMatrices
from quarkstream.solvers.multigrid.dense import adjoint_blocks, orthonormalise
from quarkstream.solvers.multigrid.grid import DIRECTIONS, Grid
from quarkstream.solvers.multigrid.vectors import joined


@Kernel
def _to_blocks(x: Site, psi: Any, blocked: Any, places: Any, matrix: Any, adjoint: bool) -> None:
    blocked[places[x]] = psi[x] if matrix is None else matrix.apply(x, psi[x], adjoint)


@Kernel
def _from_blocks(x: Site, psi: Any, blocked: Any, places: Any) -> None:
    psi[x] = blocked[places[x]]


def _table(lattice: Lattice, values: np.ndarray) -> Buffer:
    """Integers for kernels, from an array that broadcasts to this rank's [t, z, y, x]."""
    natural = lattice.device.asarray(np.ascontiguousarray(np.broadcast_to(values, lattice.local_shape), np.uint32))
    return Buffer.wrap(lattice.sites, REAL, natural.ravel().take(lattice.natural_index.data))


class Blocking:
    """Some of a lattice's sites, rearranged into matrices [block, chirality, site and component, column]."""

    def __init__(self, grid: Grid, owner: np.ndarray, slots: np.ndarray, size: int, chosen: Any = True) -> None:
        """`slots` number the chosen sites within the block of their `owner`, below `size`."""
        rounded = size + -size % 4  # for rows in a multiple of 8
        self.device, self.blocks, self.rows = grid.device, 2 * grid.count, 6 * rounded
        self.places = _table(grid.lattice, np.where(chosen, owner * (2 * rounded) + slots, np.uint32(NO_SITE)))
        # Blocks that are unequal, or odd in every extent, differ in their number of sites of one parity.
        extents = np.divide(grid.lattice.local_dims, grid.dims)
        self.has_gaps = bool(rounded > size or (extents % 1).any() or (extents % 2).all())

    def vector(self, columns: int) -> Rows:
        """In the precision that block products read fastest. Slots without a site are zero."""
        rows, precision = self.blocks * self.rows, self.device.arithmetic(F16)
        if self.has_gaps:
            return Rows.zeros(self.device, rows, columns, precision)
        return Rows(Sites(self.device, rows // ROWS_PER_SITE), columns, precision)

    def by_site(self, vector: Rows) -> Buffer:
        """The same memory, for kernels to index by `places`."""
        columns = vector.columns
        rows = (chirality * self.rows + i for chirality in (0, 1) for i in range(6))
        offsets = tuple(2 * columns * row + part for row in rows for part in (0, 1))
        pack = 2 - columns % 2
        layout = Layout(offsets, 12 * columns, 2 * pack, pack=pack, column_stride=2)
        return Buffer(vector.sites, SPINOR, vector.precision, columns, layout, vector.data)

    def fill(self, vector: Rows, psi: Field, matrix: Any, adjoint: bool) -> None:
        _to_blocks(psi, self.by_site(vector), self.places, matrix, adjoint, precision=psi.precision)

    def empty_into(self, psi: Field, vector: Rows) -> None:
        _from_blocks(psi, self.by_site(vector), self.places)

    def blocked(self, psi: Field, over: Sites | None = None) -> Rows:
        vector = self.vector(psi.columns)
        _to_blocks(psi, self.by_site(vector), self.places, None, False, over=over, precision=psi.precision)
        return vector


class _OneChirality:
    """Inside a kernel: a field whose upper spins are multiplied by weights[0], and its lower ones by weights[1]."""

    def __init__(self, field: Any, weights: Any) -> None:
        self.field, self.weights = field, np.repeat(np.array(weights, object), 2)[:, None]

    def __getitem__(self, x: Site) -> Any:
        return self.field[x] * self.weights


class _Inside(NamedTuple):
    """1 for the hops that stay within a block, and otherwise 0. Bit k of `bits` stands for DIRECTIONS[k]."""

    bits: Any

    def at(self, x: Site, mu: int, sign: int) -> Any:
        return (self.bits[x] >> DIRECTIONS.index((mu, sign)) & 1).to(F32)


@Kernel
def _within_block(
    x: Site, basis: Any, out: Any, places: Any, chirality: Any, D: NearestNeighbours, inside: Any
) -> None:
    out[places[x]] = D.within(x, _OneChirality(basis, chirality), inside)


@Kernel
def _across_face(x: Site, basis: Any, out: Any, places: Any, chirality: Any, D: NearestNeighbours, mu: int) -> None:
    out[places[x]] = D.forward(x, _OneChirality(basis, chirality), mu)


class _Blocks:
    """How the sites of a lattice fall into the sites of a grid."""

    def __init__(self, grid: Grid) -> None:
        aggregates = Aggregates(grid.lattice.local_dims, grid)
        owner, leaves = aggregates.owner, [aggregates.leaves(mu, sign) for mu, sign in DIRECTIONS]
        self.all, self.odd = (Blocking(grid, owner, *s) for s in (aggregates.slots(), aggregates.parity_slots()))
        self.faces = [Blocking(grid, owner, *aggregates.slots(mu), leaves[mu]) for mu in range(4)]
        inside = [~leaves[mu] * np.uint32(1 << mu) + ~leaves[mu + 4] * np.uint32(16 << mu) for mu in range(4)]
        self.inside = _table(grid.lattice, sum(inside))  # type: ignore[arg-type]


class FineBasis:
    """The vectors that span `grid`, on the lattice."""

    def __init__(self, basis: Field, grid: Grid) -> None:
        """`basis` is orthonormalised on each block and chirality, in place."""
        self.basis, self.grid, self.device = basis, grid, basis.device
        self.blocks = blocks = grid.derived("blocks", lambda: _Blocks(grid))
        blocked = blocks.all.blocked(basis)
        self.factors = orthonormalise(blocked, blocks.all.blocks, passes=2)
        blocks.all.empty_into(basis, blocked)

    def galerkin(self, D: Coarsenable) -> CoarseMatrices:
        """P† D P, without the twisted mass."""
        blocks, parts = self.blocks, D.parts(self.basis.columns)
        # Constant weights halve a kernel's reading, but double its compiling, which only the largest one repays.
        constant, variable = np.eye(2, dtype=int).tolist(), np.eye(2).tolist()
        site = self._project(blocks.all, _within_block, constant, parts, _Inside(blocks.inside))
        faces = [self._project(face, _across_face, variable, parts, mu) for mu, face in enumerate(blocks.faces)]
        return CoarseMatrices(self.grid, site, self.device.xp.stack(faces, 1))

    def _project(self, blocking: Blocking, part: Kernel, chiralities: Any, *arguments: Any) -> Any:
        """P† part P as an array [coarse site, row, row], where `part` is zero outside the sites of `blocking`."""
        basis, grid = self.basis, self.grid
        work, halves = blocking.blocked(basis), []
        restrictor = adjoint_blocks(self.device, work.matrix(blocking.blocks, -1))
        for chirality in chiralities:
            part(basis, blocking.by_site(work), blocking.places, chirality, *arguments, precision=F32)
            result = Rows.zeros(self.device, grid.count * grid.rows, basis.columns)
            restrictor.multiply(result, work)
            halves.append(result.matrix(grid.count, grid.rows))
        return self.device.xp.concatenate(halves, axis=2)


class FineTransfer:
    """The prolongator and restrictor on odd sites, where the Schur operator lives."""

    def __init__(self, fine: FineBasis) -> None:
        basis, self._odd, self._grid = fine.basis, fine.blocks.odd, fine.grid
        matrices = self._odd.blocked(basis, basis.lattice.parity[ODD]).matrix(self._odd.blocks, -1)
        self._prolongator = BlockMatrices(fine.device, matrices[:, None])
        self._restrictor = adjoint_blocks(fine.device, matrices, rough=True)
        del matrices
        self._even_basis = Field.empty(basis.lattice.parity[EVEN], SPINOR, basis.precision, basis.columns)
        blas.copy(self._even_basis, basis)

    def basis(self) -> Field:
        """Only its even half is kept as a field. The odd half is what the prolongator makes of unit vectors."""
        units = np.tile(np.eye(self._even_basis.columns, dtype=np.complex64), (self._odd.blocks, 1))
        return joined(self._even_basis, self.prolonged(self._grid.device.asarray(units)))

    def prolonged(self, coarse: Any) -> Field:
        """A new field on odd sites, from an array [..., row, column] with as many columns as there are vectors."""
        even = self._even_basis
        odd = Field.empty(even.lattice.parity[ODD], SPINOR, even.precision, even.columns)
        self.prolong(odd, Rows.of(self._grid.device, coarse), self._odd.vector(even.columns))
        return odd

    def workspace(self, columns: int, scratch: Buffer) -> Rows:
        """It shares the memory of `scratch`, unless the blocks have empty slots, which must stay zero."""
        work = self._odd.vector(columns)
        return work if self._odd.has_gaps else overlaid(work, scratch)

    def restrict(self, coarse: Rows, residual: Field, work: Rows, site_term: Any, adjoint: bool) -> None:
        """P† A residual: the Schur operator was divided by A."""
        self._odd.fill(work, residual, site_term, adjoint)
        self._restrictor.multiply(coarse, work)

    def prolong(self, psi: Field, coarse: Rows, work: Rows) -> None:
        self._prolongator.multiply(work, coarse)
        self._odd.empty_into(psi, work)
