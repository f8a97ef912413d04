"""Many vectors in a dense array, where matrix products can mix them."""

from math import prod
from typing import Any

import numpy as np

from quarkstream.kernel.storage import Element, Layout
from quarkstream.lattice import Field, Lattice


class Basis:
    """`array` has axes [vector, t, the rest]. Kernels see it in blocks: fields of a fixed number of columns.

    So one compiled kernel serves any number of vectors. A spinor field can hold four colour vectors in each column,
    which then share each link that is read. Vectors of one parity are zero on the other.
    """

    def __init__(self, lattice: Lattice, element: Element, size: int) -> None:
        self.lattice, self.element = lattice, element
        self._length = lattice.local_volume * prod(element.shape)
        slices = lattice.local_dims[3]
        self.array = lattice.device.empty(size * self._length, complex).reshape(size, slices, self._length // slices)

    def widened(self, size: int) -> "Basis":
        """A copy with room for more vectors."""
        wider = Basis(self.lattice, self.element, size)
        wider.array[: len(self.array)] = self.array
        return wider

    def _block(self, first: int, field: Field) -> tuple[Any, Layout]:
        per_column = prod(field.element.shape) // prod(self.element.shape)
        shape = self.element.shape
        strides = (self._length,) * (per_column > 1) + tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        layout = Layout.strided(field.element, strides, prod(self.element.shape), per_column * self._length)
        return self.array[first : first + per_column * field.columns], layout

    def load(self, first: int, field: Field) -> None:
        """Fill a field with the vectors from `first` on."""
        field.read_from(*self._block(first, field))

    def store(self, first: int, field: Field) -> None:
        array, layout = self._block(first, field)
        if field.sites.parity is not None:
            array.fill(0)
        field.write_to(array, layout)


class Rayleigh:
    """The Rayleigh-Ritz step in the first `size` vectors of V, given AV. Results have axes [problem, vector].

    With `by_slice` each time slice is a problem of its own; otherwise there is one.
    """

    def __init__(self, V: Basis, AV: Basis, size: int, by_slice: bool) -> None:
        self._lattice, self._size, self._by_slice = V.lattice, size, by_slice
        self._slices = [(V.array[:size, t], AV.array[:size, t]) for t in range(V.lattice.local_dims[3])]
        first = V.lattice.origin[3]
        self._problems = [first + t if by_slice else 0 for t in range(len(self._slices))]

    def _add_up(self, parts: list[Any]) -> np.ndarray:
        """From this rank's time slices to whole problems."""
        lattice = self._lattice
        host = lattice.device.to_host(lattice.device.xp.stack(parts))
        totals = np.zeros((lattice.dims[3] if self._by_slice else 1, *host.shape[1:]), host.dtype)
        np.add.at(totals, self._problems, host)
        return np.asarray(lattice.ranks.sum(totals))

    def rotate(self) -> tuple[np.ndarray, np.ndarray]:
        """Turn V into orthonormal Ritz vectors, lowest first, and return their values and residual norms."""
        device = self._lattice.device
        overlaps, projections = [], []
        for v, Av in self._slices:
            bra = v.conj()
            overlaps.append(bra @ v.T)
            projections.append(bra @ Av.T)
        values, rotations = _generalised_eigh(self._add_up(projections), self._add_up(overlaps))
        scales = device.asarray(values[..., None])
        mixing = device.asarray(np.ascontiguousarray(rotations.swapaxes(1, 2)))
        squares = []
        for problem, (v, Av) in zip(self._problems, self._slices):
            v[...] = mixing[problem] @ v
            residual = (mixing[problem] @ Av - scales[problem] * v).view(float)
            squares.append((residual * residual).sum(axis=1))
        return values, np.sqrt(self._add_up(squares))


def _generalised_eigh(matrices: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    whitening = np.linalg.inv(np.linalg.cholesky(overlaps))
    values, vectors = np.linalg.eigh(whitening @ matrices @ whitening.conj().swapaxes(1, 2))
    return values, whitening.conj().swapaxes(1, 2) @ vectors
