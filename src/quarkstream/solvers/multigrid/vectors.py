"""Near-null vectors: what is left of noise after many products with a polynomial."""

from collections.abc import Callable, Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.dirac.hop import apply_hop
from quarkstream.dirac.schur import SchurOperator
from quarkstream.dirac.wilson import WilsonClover
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.ir import F32
from quarkstream.kernel.numbers import Complex
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, Field, blas
from quarkstream.lattice.random import Key, RandomNumbers, fill_with_signs, random_key
from quarkstream.solvers.arnoldi import arnoldi, gmres_roots
from quarkstream.solvers.krylov import polynomial_roots
from quarkstream.solvers.method import HALF_NORM, Operator, normalise
from quarkstream.solvers.multigrid.coarse import CoarseOperator, CoarseSchur
from quarkstream.solvers.multigrid.plan import Coarsening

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
    M: Operator, vectors: Buffer, polynomials: Iterable[list[complex]], products: int, tolerance: float = 0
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


def _fine_polynomials(D: WilsonClover, products: int) -> Iterator[list[complex]]:
    """The GMRES polynomial for noise, then that for what it leaves of the noise.

    The second has roots nearer zero. Taking turns, 64 products filter better than 96 with the first alone.
    """
    yield (first := polynomial_roots(D, min(FILTER_DEGREE, products)))
    # A shorter first one leaves too little to fit to, and one round of it too many high modes.
    if len(first) == FILTER_DEGREE and products > 2 * FILTER_DEGREE:
        M = SchurOperator(D, F32, 1)
        rest = M.vector()
        fill_with_signs(rest, seed=2)
        filter_low_modes(M, rest, [first], len(first))
        yield gmres_roots(arnoldi(M, rest, FILTER_DEGREE), FILTER_DEGREE)


def fine_vectors(D: WilsonClover, step: Coarsening, tolerance: float) -> tuple[Field, Scalars]:
    """The vectors on the lattice, and their |M v|²."""
    M = SchurOperator(D, D.lattice.device.fastest, step.vectors)
    odd = M.vector()
    fill_with_signs(odd, seed=3)
    polynomials = _fine_polynomials(D, step.setup_iterations)
    residual2 = filter_low_modes(M, odd, polynomials, step.setup_iterations, tolerance)
    apply_hop(M.even, M.links, odd, D.is_adjoint, M.inverse, precision=M.precision)
    return joined(M.even, odd), residual2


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
    operator: CoarseOperator, hessenberg: Callable[[], np.ndarray], step: Coarsening, tolerance: float
) -> tuple[Any, Scalars]:
    """The vectors on a coarse level as an array [site, row, vector], and their |M v|²."""
    M, grid = CoarseSchur(operator, step.vectors), operator.grid
    basis, even, odd = grid.full_vector(step.vectors)
    _coarse_noise(odd, random_key(2, M.lattice.ranks.rank))

    def polynomials() -> Iterator[list[complex]]:  # fitted once the filter is ready, as that waits for the device
        yield gmres_roots(hessenberg(), min(FILTER_DEGREE, step.setup_iterations))

    residual2 = filter_low_modes(M, odd, polynomials(), step.setup_iterations, tolerance)
    operator.hop_to[EVEN].multiply(even, odd)
    return basis.matrix(grid.count, grid.rows), residual2
