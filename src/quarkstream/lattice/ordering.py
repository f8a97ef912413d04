"""The order in which a device stores the sites of a lattice: even before odd, in cache blocks, across vector lanes."""

from collections.abc import Sequence

import numpy as np


def lane_translations(dims: Sequence[int], lanes: int) -> list[list[int]]:
    """Up to log2(lanes) independent half-lattice translations that keep parity, each as a list of its directions.

    A vector holds a site and its images under them. The neighbours of a vector are then again a vector, up to an
    exchange of lanes. There are always at least three, so any even extents fill eight lanes. Time is halved last:
    stencils sweep along it, and thin time slices stay in the cache.
    """
    odd_halves = [mu for mu in (3, 2, 1, 0) if dims[mu] // 2 % 2]
    translations = [[mu] for mu in (2, 1, 0, 3) if mu not in odd_halves]
    translations += [[mu, odd_halves[-1]] for mu in odd_halves[:-1]]
    return translations[: lanes.bit_length() - 1]


def _blocked(sites: np.ndarray, blocking: Sequence[Sequence[int]]) -> np.ndarray:
    """Reorder an array [t, z, y, x] so that nested blocks, given smallest first, are contiguous."""
    shape: list[int] = []
    for extent, wishes in zip(sites.shape, np.transpose(blocking)[::-1]):
        factors, inner = [], 1
        for wish in wishes:
            fitting = (size for size in range(inner, min(wish, extent) + 1, inner) if extent % size == 0)
            size = max(fitting, default=inner)
            factors.append(size // inner)
            inner = size
        shape += [extent // inner, *factors[::-1]]
    depth = len(blocking) + 1
    return sites.reshape(shape).transpose(np.arange(4 * depth).reshape(4, depth).T.ravel()).ravel()


def storage_order(
    dims: Sequence[int], translations: list[list[int]], blocking: Sequence[Sequence[int]], inside: np.ndarray
) -> tuple[np.ndarray, int, int]:
    """For each stored site, its natural index x + Lx (y + Ly (z + Lz t)); and where the boundary starts and stops.

    The boundary is the vectors that are not wholly `inside`. It lies between the even interior and the odd interior,
    so that each of the three is one launch.
    """
    natural = np.arange(np.prod(dims), dtype=np.uint32).reshape(tuple(dims)[::-1])
    halved = {directions[0] for directions in translations}
    corner = tuple(slice(dims[mu] // 2 if mu in halved else None) for mu in (3, 2, 1, 0))
    images = [natural]
    for directions in translations:
        shifts, axes = [-dims[mu] // 2 for mu in directions], [3 - mu for mu in directions]
        images += [np.roll(image, shifts, axes) for image in images]
    vectors = np.stack([_blocked(image[corner], blocking) for image in images], axis=1)
    odd = _blocked(np.indices(natural[corner].shape, np.uint8).sum(0, np.uint8) % 2, blocking) == 1
    if inside.all():
        return np.concatenate([vectors[~odd], vectors[odd]]).ravel(), 0, 0
    inner = inside.ravel()[vectors].all(axis=1)
    parts = [vectors[chosen].ravel() for chosen in (~odd & inner, ~odd & ~inner, odd & ~inner, odd & inner)]
    return np.concatenate(parts), len(parts[0]), natural.size - len(parts[3])
