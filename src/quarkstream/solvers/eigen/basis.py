"""Many vectors in a dense array, where matrix products can mix them."""

from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any

import numpy as np

from quarkstream.devices import Buffer
from quarkstream.devices.dense import long_overlaps
from quarkstream.kernel.storage import REAL, Element, Layout
from quarkstream.lattice import Field, LatticeSites
from quarkstream.launcher import share_of_cores

_GROUP_BYTES = 2**28  # of the time slices that are mixed at once


class Basis:
    """`array` has axes [t, the rest, vector]. Kernels see it in blocks: fields of a fixed number of columns.

    A spinor field can hold four colour vectors in each column, which then share each link that is read.
    """

    def __init__(self, sites: LatticeSites, element: Element, size: int) -> None:
        self.sites, self.element, self.size = sites, element, size
        lattice, length = sites.lattice, sites.count * prod(element.shape)
        slices, self._index = lattice.local_dims[3], lattice.natural_index
        self.array = lattice.device.empty(size * length, complex).reshape(slices, length // slices, size)
        if sites.parity is not None:  # each pair of neighbours along x has one site of either parity
            self._index = Buffer.wrap(lattice.sites, REAL, lattice.device.xp.right_shift(self._index.data, 1))

    def widened(self, size: int) -> "Basis":
        """A copy with room for more vectors."""
        wider = Basis(self.sites, self.element, size)
        if self.size:
            wider.array[..., : self.size] = self.array
        return wider

    def _block(self, first: int, field: Field) -> tuple[Any, Layout, Buffer]:
        per_column, shape = field.element.components // self.element.components, self.element.shape
        strides = (1,) * (per_column > 1) + tuple(self.size * prod(shape[axis + 1 :]) for axis in range(len(shape)))
        layout = Layout.strided(field.element, strides, self.size * prod(shape), per_column)
        return self.array.reshape(-1)[first:], layout, self._index

    def load(self, first: int, field: Field) -> None:
        """Fill a field with the vectors from `first` on."""
        field.read_from(*self._block(first, field))

    def store(self, first: int, field: Field) -> None:
        field.write_to(*self._block(first, field))


class Rayleigh:
    """The Rayleigh-Ritz step in the first `size` vectors of V, given AV. Results have axes [problem, vector].

    With `by_slice` each time slice is a problem of its own; otherwise there is one.
    """

    def __init__(self, V: Basis, AV: Basis, size: int, by_slice: bool) -> None:
        self._lattice, self._size, self._by_slice = V.sites.lattice, size, by_slice
        self._V, self._AV = V.array, AV.array
        together = max(_GROUP_BYTES // V.array[0].nbytes, 1)
        self._groups = [slice(first, first + together) for first in range(0, len(V.array), together)]
        self._mine = self._lattice.box[0] if by_slice else slice(None)

    def _add_up(self, parts: list[Any]) -> np.ndarray:
        """From this rank's time slices to whole problems."""
        lattice, slices = self._lattice, self._lattice.device.xp.concatenate(parts)
        host = lattice.device.to_host(slices if self._by_slice else slices.sum(axis=0, keepdims=True))
        if lattice.ranks.size == 1:
            return host
        totals = np.zeros((lattice.dims[3] if self._by_slice else 1, *host.shape[1:]), host.dtype)
        totals[self._mine] = host
        return np.asarray(lattice.ranks.sum(totals))

    def _projected(self, kets: Any) -> np.ndarray:
        parts = [long_overlaps(self._lattice.device, self._V[group], kets[group]) for group in self._groups]
        return self._add_up(parts)[:, : self._size, : self._size]

    def rotate(self) -> tuple[np.ndarray, np.ndarray]:
        """Turn V into orthonormal Ritz vectors, lowest first, and return their values and residual norms."""
        device, size, (slices, _, width) = self._lattice.device, self._size, self._V.shape
        values, rotations = _side_by_side(self._projected(self._AV), self._projected(self._V))
        scales, mixing = np.zeros((slices, 1, width)), np.zeros((slices, width, width), complex)
        scales[:, 0, :size], mixing[:, :size, :size] = values[self._mine], rotations[self._mine]
        scales, mixing, squares = device.asarray(scales), device.asarray(mixing), []
        for group in self._groups:
            self._V[group] = v = self._V[group] @ mixing[group]
            v *= scales[group]
            v -= self._AV[group] @ mixing[group]
            parts = v.view(float)
            parts *= parts
            squares.append(parts.reshape(len(v), self._lattice.local_dims[2], -1, 2 * width).sum(axis=2).sum(axis=1))
        return values, np.sqrt(self._add_up(squares).reshape(-1, width, 2).sum(axis=2)[:, :size])


def _generalised_eigh(matrices: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    whitening = np.linalg.inv(np.linalg.cholesky(overlaps))
    values, vectors = np.linalg.eigh(whitening @ matrices @ whitening.conj().swapaxes(1, 2))
    return values, whitening.conj().swapaxes(1, 2) @ vectors


def _side_by_side(matrices: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each core takes whole problems, as LAPACK's own threads gain nothing at this size."""
    threads = min(share_of_cores(), len(matrices)) if matrices.size > 2**16 else 1
    if threads == 1:
        return _generalised_eigh(matrices, overlaps)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(threads, "quarkstream-ritz") as pool:
        shares = (np.array_split(stack, threads) for stack in (matrices, overlaps))
        values, vectors = zip(*pool.map(_generalised_eigh, *shares))
    return np.concatenate(values), np.concatenate(vectors)
