"""Sums over time slices, with momentum."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from quarkstream.devices import Buffer
from quarkstream.kernel.storage import Element
from quarkstream.lattice import Boundary, Field, Lattice
from quarkstream.measure.checks import check_momenta, check_site

Momenta = Any  # (px, py, pz) in units of 2 pi/L, or a list of them
AT_REST = (0, 0, 0)
ORIGIN = (0, 0, 0, 0)
_FEW_MOMENTA = 100


def axis_phases(lattice: Lattice, mu: int, momenta: Any, origin: Sequence[int] = ORIGIN) -> np.ndarray:
    """exp(i p (x - origin)) along direction mu of this rank's box, with axes [*momenta.shape, x]."""
    distance = np.arange(lattice.local_dims[mu]) + lattice.origin[mu] - origin[mu]
    return np.exp(2j * np.pi / lattice.dims[mu] * np.multiply.outer(momenta, distance))


def plane_wave(lattice: Lattice, momentum: np.ndarray, origin: Sequence[int] = ORIGIN) -> np.ndarray:
    """exp(i p·(x - origin)) on this rank's part of a time slice, with axes [z, y, x]."""
    x, y, z = (axis_phases(lattice, mu, momentum[mu], origin) for mu in range(3))
    return z[:, None, None] * y[:, None] * x


class SliceSums:
    """A kernel fills `values[natural_index[x]]`; `project` sums them over time slices with exp(i p·(x - origin))."""

    def __init__(
        self,
        lattice: Lattice,
        element: Element,
        columns: int,
        momenta: Momenta = AT_REST,
        origin: Sequence[int] = ORIGIN,
    ) -> None:
        self.lattice, self.momenta = lattice, check_momenta("momenta", momenta)
        self.origin = check_site("origin", origin, lattice)
        self._shape, self._is_complex = (columns, *element.shape), element.is_complex
        nt, nz, ny, nx = lattice.local_shape
        numbers, count = columns * element.components, self.momenta.size // 3
        if count > _FEW_MOMENTA:
            lattice.device.require(48 * count * (nx * ny + nt * nz * numbers), f"a sum at {count} momenta")
        self._planes = lattice.device.empty(lattice.local_volume * numbers, np.float64).reshape(nt * nz, ny * nx, -1)
        self.values = Buffer.wrap(lattice.sites, element, self._planes, columns)

    def project(self, boundary: Boundary | None = None, of: Sequence[Field] = ()) -> np.ndarray:
        """A host array with axes [column, *element, momentum if there is a list, time since `start`].

        Time starts at the origin's, but at 0 if it is open. By default the sums, and the quark fields that
        they are `of`, tell the `boundary`.
        """
        lattice, momenta = self.lattice, self.momenta.reshape(-1, 3)
        total = np.zeros((prod(self._shape), len(momenta), lattice.dims[3]), complex)
        sums = self._moving(momenta) if momenta.any() else self._at_rest()
        sums = sums[..., ::2] + 1j * sums[..., 1::2] if self._is_complex else sums
        total[..., lattice.box[0]] = sums.T
        total = lattice.ranks.sum(total)
        boundary = boundary or Boundary.of_quarks(lattice, np.flatnonzero(total.any(axis=(0, 1))).tolist(), of)
        self.start = 0 if boundary.is_open else self.origin[3]
        total = np.roll(total, -self.start, axis=-1)
        return total.reshape(*self._shape, *self.momenta.shape[:-1], -1)

    def _at_rest(self) -> np.ndarray:
        """This spares a short job the start-up of cuBLAS."""
        planes = self.lattice.device.to_host(self._planes.sum(axis=1))
        return np.asarray(planes.reshape(*self.lattice.local_shape[:2], -1).sum(axis=1, keepdims=True))

    def _moving(self, momenta: np.ndarray) -> np.ndarray:
        """The sums [time, momentum, real number], by real products: over each x-y plane, then along z."""
        lattice, device = self.lattice, self.lattice.device
        # A momentum and its opposite share their cosine and sine.
        signs = np.where(momenta[:, 0], np.sign(momenta[:, 0]), np.sign(momenta[:, 1]))
        transverse, which = np.unique(signs * (momenta[:, 0] + 1j * momenta[:, 1]), return_inverse=True)
        along_z, which_z = np.unique(momenta[:, 2], return_inverse=True)
        x, y, z = (
            axis_phases(lattice, *item, self.origin) for item in enumerate((transverse.real, transverse.imag, along_z))
        )
        in_plane = (y[:, :, None] * x[:, None, :]).reshape(len(transverse), -1)
        first, second = (device.asarray(np.concatenate([phases.real, phases.imag])) for phases in (in_plane, z))
        slices = device.to_host(second @ (first @ self._planes).reshape(*lattice.local_shape[:2], -1))
        cos_z, sin_z = slices.reshape(len(slices), 2, len(along_z), 2, len(transverse), -1).transpose(1, 3, 0, 2, 4, 5)
        cos, sin = cos_z[:, :, which_z, which] + 1j * sin_z[:, :, which_z, which]
        return np.asarray(cos + 1j * signs[:, None] * sin)
