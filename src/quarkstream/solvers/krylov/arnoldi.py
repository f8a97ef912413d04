"""Fits a polynomial to an operator: Arnoldi's process on the device, then the roots of its GMRES polynomial."""

from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.kernel.algebra import index_below, inner, norm2, where
from quarkstream.kernel.storage import Element, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import blas
from quarkstream.solvers.krylov.method import HALF_NORM, normalised
from quarkstream.solvers.operator import Product

# A polynomial that leaves less than this gets no more roots: 16 bits could not use them, and might underflow.
_ENOUGH = 2e-3


def _so_far(x: Site, basis: Any, step: Any) -> list[Any]:
    """The basis vectors. The latest stands in for those still to come, so that they cost no memory traffic."""
    latest = index_below(step[x], basis.columns)
    return [basis[x, where(latest < k, latest, k)] for k in range(basis.columns)]


@Kernel
def _append(x: Site, v: Any, basis: Any, w: Any, length2: Any, step: Any) -> None:
    v[x] = basis[x, index_below(step[x], basis.columns)] = normalised(x, w, length2)


def _beyond_identity(x: Site, product: Any, out: Any, v: Any) -> None:
    out[x] = product - v[x]


@Kernel
def _real_overlaps(x: Site, w: Any, basis: Any, step: Any, overlaps: Any) -> None:
    products = enumerate(inner(v, w[x]).real for v in _so_far(x, basis, step))
    overlaps.accumulate([product * where(step[x] < k, 0, HALF_NORM**-2) for k, product in products])


@Kernel
def _orthogonalise(x: Site, w: Any, basis: Any, step: Any, overlaps: Any, length2: Any) -> None:
    w[x] = rest = w[x] - sum(v * overlap for v, overlap in zip(_so_far(x, basis, step), overlaps[x]))
    length2.accumulate(norm2(rest))


@Kernel
def _note(x: Site, notes: Any, overlaps: Any, length2: Any, step: Any) -> None:
    notes[x, index_below(step[x], notes.columns)] = [*overlaps[x], length2[x].sqrt() / HALF_NORM]
    step[x] = step[x] + 1


def _columns_apart(like: Buffer, columns: int) -> Buffer:
    """Room for copies of one column, which share no cache line."""
    one = like.layout
    layout = Layout(one.offsets, columns * one.tile_stride, one.tile_stride, one.tile, one.site_stride)
    data = like.device.empty(columns * like.data.size, like.data.dtype)
    return Buffer(like.sites, like.element, like.precision, columns, layout, data)


def arnoldi(M: Product, start: Buffer, steps: int) -> np.ndarray:
    """The Hessenberg matrix of M on the Krylov space of one column, `start`, which is overwritten.

    Inner products are real, as the spectrum is symmetric about the real axis. It has fewer columns than `steps` if
    the space is complete, as on a free field.
    """
    device, v, w, basis = M.device, M.vector(), start, _columns_apart(start, steps)
    length2, step, overlaps = Scalars(device), Scalars(device), Scalars(device, element=Element((steps,), False))
    notes = Scalars(device, steps, Element((steps + 1,), False))
    # The device counts the steps, so every step is the same program.
    with device.record() as extend:
        _append(v, basis, w, length2, step, columns=1)
        M.apply(v, _beyond_identity, w, v)  # less to cancel, so one pass of Gram-Schmidt is enough
        _real_overlaps(w, basis, step, overlaps, columns=1)
        _orthogonalise(w, basis, step, overlaps, length2, columns=1)
        _note(notes, overlaps, length2, step, columns=1)
    blas.norm2_into(w, length2)
    for _ in range(steps):
        extend()
    noted = notes.get().T
    hessenberg = np.eye(steps + 1, steps) + np.eye(steps + 1, steps, -1) * noted[-1]
    hessenberg[:-1] += noted[:-1]
    size = next((j for j, length in enumerate(noted[-1], 1) if not length > 1e-3), steps)
    return hessenberg[: size + 1, :size]


def gmres_residuals(hessenberg: np.ndarray) -> np.ndarray:
    """The share of |start| that the best polynomial of each degree leaves."""
    return np.sqrt(np.maximum(1 - np.cumsum(np.linalg.qr(hessenberg)[0][0] ** 2), 1e-16))


def gmres_roots(hessenberg: np.ndarray, degree: int) -> list[complex]:
    """The roots of the polynomial p with p(0) = 1 that minimises |p(M) start|, in an order that is stable to apply."""
    if not np.isfinite(hessenberg).all():
        return [1 + 0j]
    size = min(degree, hessenberg.shape[1], int((gmres_residuals(hessenberg) > _ENOUGH).sum()) + 1)
    solution = np.linalg.lstsq(hessenberg[: size + 1, :size], np.eye(size + 1, size), rcond=None)[0]
    return _leja_order([complex(1 / value) for value in np.linalg.eigvals(solution) if value] or [1 + 0j])


def _leja_order(roots: list[complex]) -> list[complex]:
    """Each root is as far as possible from those before it, which keeps partial products small."""
    ordered, left = [], np.array(roots)
    distances = abs(left)
    while len(left):
        ordered.append(complex(left[best := distances.argmax()]))
        distances = abs(left - ordered[-1]) * (distances if len(ordered) > 1 else 1)
        others = np.arange(len(left)) != best
        left, distances = left[others], distances[others]
    return ordered
