"""The geometry of coarse levels: their sites, and products that reach their neighbours."""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from math import prod
from typing import Any, TypeVar

import numpy as np

from quarkstream.devices import factorisations
from quarkstream.devices.blocks import ROWS_PER_SITE, BlockMatrices, Rows
from quarkstream.kernel.ir import F32, Type
from quarkstream.lattice import Lattice
from quarkstream.lattice.halo import SharedSites
from quarkstream.solvers.multigrid.dense import gathered, product
from quarkstream.solvers.multigrid.ghosts import Ghosts, SplitProduct

DIRECTIONS = [(mu, sign) for sign in (1, -1) for mu in range(4)]
_AXES = np.arange(4, dtype=np.uint32)
Table = TypeVar("Table")


class Grid:
    """This rank's sites of a coarse level, even before odd. Each has `rows` complex unknowns.

    Within a parity, the sites whose neighbours are all on this rank come first.
    """

    def __init__(self, lattice: Lattice, dims: tuple[int, ...], rows: int) -> None:
        self.lattice, self.device, self.dims, self.rows = lattice, lattice.device, dims, rows
        self.split = lattice.split.resized(lattice.ranks.gather(dims))
        self.count, self.volume = prod(dims), self.split.volume  # here, and on all ranks
        self.half = self.count // 2
        coordinates, inside = np.indices(dims[::-1]).reshape(4, -1)[::-1], self.split.interior(dims).ravel()
        order = np.lexsort((~inside, coordinates.sum(0) % 2))
        self._interior = int(inside.sum()) // 2
        self.coordinates = coordinates[:, order]  # [mu, site]
        self.index = np.argsort(order).reshape(dims[::-1])  # [t, z, y, x]
        self._neighbours = np.stack([np.roll(self.index, -sign, 3 - mu).ravel()[order] for mu, sign in DIRECTIONS], 1)
        self.gamma5 = np.repeat([1, -1], rows // 2)
        self._flip_signs = self.device.asarray(np.outer(self.gamma5, self.gamma5).astype(np.complex64))
        self._derived: dict[Hashable, Any] = {}
        self._half_sites = SharedSites(lattice, self.half * rows // ROWS_PER_SITE)

    @classmethod
    def of(cls, lattice: Lattice, dims: tuple[int, ...], rows: int) -> "Grid":
        """The one that all gauge fields on this lattice share."""
        key = ("multigrid level", *lattice.ranks.gather(dims), rows)
        return lattice.derived.get(key) or lattice.derived.setdefault(key, cls(lattice, dims, rows))  # type: ignore[no-any-return]

    def derived(self, key: Hashable, make: Callable[[], Table]) -> Table:
        """A table that follows from the geometry, made on first use."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]  # type: ignore[no-any-return]

    def by_site(self, array: np.ndarray) -> np.ndarray:
        """From axes that broadcast to [t, z, y, x]."""
        return np.broadcast_to(array, self.index.shape)[tuple(self.coordinates[::-1])]  # type: ignore[no-any-return]

    def flip(self, matrices: Any) -> Any:
        """gamma5 matrices gamma5."""
        return matrices * self._flip_signs

    def vector(self, columns: int, precision: Type = F32) -> Rows:
        """On the sites of one parity."""
        return Rows(self._half_sites, columns, precision)

    def full_vector(self, columns: int) -> tuple[Rows, Rows, Rows]:
        """On all sites, with views of its even and its odd half."""
        whole = Rows.zeros(self.device, self.count * self.rows, columns)
        even, odd = (Rows(self._half_sites, columns, data=data) for data in whole.data.reshape(2, -1))
        return whole, even, odd

    def _reach(self, directions: range, parity: int | None) -> tuple[Ghosts, Any]:
        """The ghosts that the sites of `parity` need, and a table [site, direction] of local sites and then ghosts."""
        return self.derived((directions, parity), lambda: self._lay_out(directions, parity))

    def _lay_out(self, directions: Sequence[int], parity: int | None) -> tuple[Ghosts, Any]:
        size = self.count if parity is None else self.half
        steps = [sign * np.eye(4, dtype=int)[mu] for mu, sign in (DIRECTIONS[direction] for direction in directions)]
        outgoing, incoming = (
            self.split.faces(self.lattice.ranks.rank, self.index, steps, parity, sending) for sending in (True, False)
        )
        table, ghost = self._neighbours[size * (parity or 0) :][:size, directions] % size, size
        for direction, sites in chain(*incoming.values()):
            table[sites % size, direction] = ghost + np.arange(len(sites))
            ghost += len(sites)
        sent = {peer: np.concatenate([face.sites for face in faces]) % size for peer, faces in outgoing.items()}
        received = {peer: sum(len(face.sites) for face in faces) for peer, faces in incoming.items()}
        return Ghosts(self.lattice, size, sent, received), self.device.asarray(table.astype(np.uint32, order="C"))

    def ahead(self, values: Any) -> Any:
        """A device array [site, ...], read one step forward in each direction: [site, mu, ...]."""
        ghosts, table = self._reach(range(4), None)
        return gathered(self._with_ghosts(values, ghosts), table)

    def behind(self, values: Any) -> Any:
        """A device array [site, mu, ...], each of whose entries is read one step back along its mu."""
        ghosts, table = self._reach(range(4, 8), None)
        index = self.derived("behind", lambda: self.device.asarray(4 * self.device.to_host(table) + _AXES))
        return gathered(self._with_ghosts(values, ghosts).reshape(-1, *values.shape[2:]), index)

    def _with_ghosts(self, values: Any, ghosts: Ghosts) -> Any:
        return ghosts.extended(values) if self.split.cut else values

    def stencil(self, matrices: Any, parity: int, rough: bool = False) -> BlockMatrices | SplitProduct:
        """The product with matrices [site, direction, row, row] that takes a vector of the other parity to `parity`."""
        ghosts, table = self._reach(range(len(DIRECTIONS)), parity)
        own = matrices[parity * self.half :][: self.half]

        def part(sites: slice) -> BlockMatrices:
            return BlockMatrices(self.device, own[sites], table[sites], rough=rough)

        if not self.split.cut:
            return part(slice(None))
        interior = part(slice(self._interior)) if self._interior else None
        return SplitProduct(ghosts, self.rows, interior, part(slice(self._interior, None)))

    def schur_inverse(self, matrices: Any) -> BlockMatrices | SplitProduct:
        """The exact inverse of 1 - K K on odd sites, as one dense product. K has the matrices of `stencil`.

        Every rank inverts all of it, with its own sites first, and keeps the rows of those.
        """
        device, ranks, size = self.device, self.lattice.ranks, self.volume // 2 * self.rows
        if ranks.size > 1:
            matrices = device.asarray(self._on_all_ranks(device.to_host(matrices)))
        dense = self.derived("incidence", self._incidence) @ matrices.reshape(self.volume, len(DIRECTIONS), -1)
        to_even, to_odd = dense.reshape(self.volume, -1, self.rows, self.rows).swapaxes(1, 2).reshape(2, size, size)
        twice = product(device, to_odd, to_even)
        inverse = factorisations.inverse(device, device.xp.eye(size, dtype="complex64") - twice)
        strips = inverse[: self.half * self.rows].reshape(-1, 1, 16, size)
        rows = BlockMatrices(device, strips, device.xp.zeros(len(strips), "uint32"))
        if ranks.size == 1:
            return rows
        others = {peer: count for peer, count in enumerate(ranks.gather(self.half)) if peer != ranks.rank}
        ghosts = Ghosts(self.lattice, self.half, dict.fromkeys(others, np.arange(self.half)), others)
        return SplitProduct(ghosts, self.rows, None, rows)

    def _on_all_ranks(self, own: np.ndarray) -> np.ndarray:
        """An array [site, ...] over the whole level. Within each parity this rank's sites come first."""
        ranks = self.lattice.ranks
        parts = ranks.gather(own)
        parts.insert(0, parts.pop(ranks.rank))
        return np.concatenate([np.split(part, 2)[parity] for parity in (0, 1) for part in parts])

    def _incidence(self) -> Any:
        """In that order of sites: whether [site, site of the other parity, direction] is a hop."""
        coordinates = tuple(self._on_all_ranks(self.coordinates.T + self.split.box(self.lattice.ranks.rank)[0]).T)
        index = np.empty([sum(lengths) for lengths in self.split.extents], int)
        index[coordinates] = np.arange(self.volume) % (self.volume // 2)
        neighbours = np.stack([np.roll(index, -sign, mu)[coordinates] for mu, sign in DIRECTIONS], 1)
        return self.device.asarray((neighbours[:, None] == np.arange(self.volume // 2)[:, None]).astype(np.complex64))
