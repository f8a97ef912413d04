"""Partitions of the sites, such that those which share a noise vector lie far apart."""

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.devices import Buffer
from quarkstream.errors import InputError
from quarkstream.kernel.storage import REAL
from quarkstream.lattice import Boundary


def check_probing(dims: tuple[int, ...], probing: int, time_dilution: int) -> tuple[int, int]:
    distance = whole_number("probing", probing, 1, min(dims))
    if distance > 1 and (distance % 2 or any(extent % distance for extent in dims)):
        raise InputError(f"probing must be 1, or an even number that divides the extents {dims}, not {distance}")
    return distance, whole_number("time_dilution", time_dilution, 1, dims[3])


def _labels(sites: np.ndarray, distance: int) -> np.ndarray:
    """Sites [t z y x, ...] with equal labels are at least `distance` steps apart.

    They form a checkerboard of spacing distance/2, and where that is even, also hold the centres of its cells.
    """
    spacing = distance // 2
    if spacing == 0:
        return np.zeros_like(sites[0])
    if spacing % 2 == 0:
        sites = sites - spacing // 2 * (sites[0] % spacing >= spacing // 2)
    cells, within = np.divmod(sites, spacing)
    return np.asarray(2 * np.ravel_multi_index(tuple(within), [spacing] * 4) + cells.sum(axis=0) % 2)


def partition(boundary: Boundary, probing: int, time_dilution: int) -> tuple[Buffer, list[int]]:
    """Each site's label, and the labels of all sites on which quarks live."""
    lattice = boundary.lattice
    distance, period = check_probing(lattice.dims, probing, time_dilution)
    sites = np.indices((boundary.slices, *[distance] * 3))  # space repeats this block
    block = (_labels(sites, distance) * period + sites[0] % period).astype(np.uint32)
    t, z, y, x = np.ogrid[lattice.box]
    labels = lattice.device.asarray(block[t, z % distance, y % distance, x % distance])
    used = np.unique(block[list(boundary.quark_times)]).tolist()
    return Buffer.wrap(lattice.sites, REAL, labels.ravel().take(lattice.natural_index.data)), used
