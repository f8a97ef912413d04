"""Near-null vectors: what is left of noise after many products with a polynomial."""

from collections.abc import Callable, Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F32
from quarkstream.kernel.numbers import Complex
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, Field, Lattice, blas
from quarkstream.lattice.random import Key, RandomNumbers, random_key
from quarkstream.solvers.attempts import polynomial_roots
from quarkstream.solvers.krylov.arnoldi import arnoldi, gmres_roots
from quarkstream.solvers.krylov.method import HALF_NORM, normalise
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.multigrid.capability import Coarsenable
from quarkstream.solvers.multigrid.coarse import CoarseOperator, CoarseSchur
from quarkstream.solvers.multigrid.plan import Coarsening
from quarkstream.solvers.operator import Product

FILTER_DEGREE = 16
_SLOW_BYTES = 2**30


def _damp(x: Site, product: Any, v: Any, queue: Any) -> None:
    v[x] = v[x] - product * queue[x][0]


@Kernel
def _enqueue(x: Site, queue: Any, steps: Any) -> None:
    queue[x] = steps


@Kernel
def _advance(x: Site, queue: Any) -> None:
    queue[x] = np.roll(queue[x], -1)


def _measure(x: Site, product: Any, total: Any) -> None:
    total.accumulate(norm2(product))


def worst_residual(residual2: Scalars) -> float:
    """The largest |M v| / |v|, from what `filter_low_modes` returns."""
    return float(np.sqrt(residual2.get().max()) / HALF_NORM)


def filter_low_modes(
    M: Product, vectors: Buffer, polynomials: Iterable[list[complex]], products: int, tolerance: float = 0
) -> Scalars:
    """Multiply by the polynomials with these roots in turn, again and again. What survives, M nearly annihilates.

    This ends after about `products`, or once |M v| / |v| is below `tolerance`. It returns |M v|², without
    waiting for the last product.
    """
    device = M.device
    length2, residual2 = Scalars(device, M.columns), Scalars(device, M.columns)
    # The steps queue on the device, so that one launch serves every root. A fixed length makes that one kernel.
    queue = Scalars(device, element=Element((FILTER_DEGREE,)))
    with device.record() as next_root:
        M.apply(vectors, _damp, vectors, queue)
        _advance(queue)
    with device.record() as rescale:
        blas.norm2_into(vectors, length2)
        normalise(vectors, vectors, length2)
    with device.record() as measure:
        M.apply(vectors, _measure, residual2)
    for roots in cycle(polynomials):
        if vectors.nbytes > _SLOW_BYTES:
            device.synchronize()  # Ctrl-C cannot end a wait, so none should last longer than one polynomial
        _enqueue(queue, list(np.resize(1 / np.array(roots), FILTER_DEGREE)))
        for _ in roots:
            next_root()
        rescale()
        products -= len(roots)
        if products <= 0 or tolerance:
            measure()
        if products <= 0 or (tolerance and worst_residual(residual2) < tolerance):
            break
    return residual2


def _fine_polynomials(schur: LinearMap, products: int) -> Iterator[list[complex]]:
    """The GMRES polynomial for noise, then that for what it leaves of the noise.

    The second has roots nearer zero. Taking turns, 64 products filter better than 96 with the first alone.
    """
    yield (first := polynomial_roots(schur, min(FILTER_DEGREE, products)))
    # A shorter first one leaves too little to fit to, and one round of it too many high modes.
    if len(first) == FILTER_DEGREE and products > 2 * FILTER_DEGREE:
        M = schur.bind(F32, 1)
        rest = M.vector()
        M.space.randomise(rest, seed=2)
        filter_low_modes(M, rest, [first], len(first))
        yield gmres_roots(arnoldi(M, rest, FILTER_DEGREE), FILTER_DEGREE)


def fine_vectors(D: Coarsenable, step: Coarsening, tolerance: float, odd: Field | None) -> tuple[Field, Scalars]:
    """The vectors on the lattice, and their |M v|². They are made from noise, or from the `odd` sites of others."""
    M = D.reduced.bind(D.lattice.device.fastest, step.vectors)
    products = step.setup_iterations if odd is None else step.refresh_iterations
    if odd is None:
        M.space.randomise(odd := M.vector(), seed=3)
    residual2 = filter_low_modes(M, odd, _fine_polynomials(D.reduced, products), products, tolerance)
    D.even_from_odd(odd, M.scratch)
    return joined(M.scratch, odd), residual2


def independent(lattice: Lattice, vectors: Any) -> Any:
    """Orthogonal combinations of the columns of an array [block, row, column], whose blocks all ranks share.

    Filtered again and again, the vectors would otherwise all become the lowest mode.
    """
    device, flat = lattice.device, vectors.reshape(-1, vectors.shape[-1])
    overlaps = lattice.ranks.sum(device.to_host(flat.conj().T @ flat).astype(complex))
    lower = np.linalg.cholesky(overlaps + 1e-6 * np.trace(overlaps) * np.eye(len(overlaps)))
    return flat @ device.asarray((HALF_NORM * np.linalg.inv(lower).conj().T).astype(np.complex64))


def joined(even: Field, odd: Field) -> Field:
    whole = Field.empty(even.lattice, even.element, even.precision, even.columns)
    for half in (even, odd):
        blas.copy(whole, half, over=half.sites)
    return whole


@Kernel
def _coarse_noise(x: Site, out: Any, key: Key) -> None:
    numbers = RandomNumbers(x, key, x.index, x.column)
    out[x] = [Complex(numbers.uniform() - 0.5, numbers.uniform() - 0.5) for _ in range(out.element.shape[0])]


def coarse_hessenberg(operator: CoarseOperator, steps: int) -> np.ndarray:
    M = CoarseSchur(operator, 1)
    start = M.vector()
    _coarse_noise(start, random_key(1, M.lattice.ranks.rank))
    return arnoldi(M, start, steps)


def coarse_vectors(
    operator: CoarseOperator, hessenberg: Callable[[], np.ndarray], step: Coarsening, tolerance: float, start: Any
) -> tuple[Any, Scalars]:
    """The vectors on a coarse level as an array [site, row, vector], and their |M v|². They may `start` from others."""
    M, grid = CoarseSchur(operator, step.vectors), operator.grid
    basis, even, odd = grid.full_vector(step.vectors)
    products = step.setup_iterations if start is None else step.refresh_iterations
    if start is None:
        _coarse_noise(odd, random_key(2, M.lattice.ranks.rank))
    else:
        basis.matrix(grid.count, grid.rows)[...] = start.reshape(grid.count, grid.rows, -1)

    def polynomials() -> Iterator[list[complex]]:  # fitted once the filter is ready, as that waits for the device
        yield gmres_roots(hessenberg(), min(FILTER_DEGREE, products))

    residual2 = filter_low_modes(M, odd, polynomials(), products, tolerance)
    operator.hop_to[EVEN].multiply(even, odd)
    return basis.matrix(grid.count, grid.rows), residual2
