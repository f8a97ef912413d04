"""The spectrum of a positive map in outline, from the Gauss quadrature of one noise vector."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from quarkstream.solvers.krylov.lanczos import Lanczos
from quarkstream.solvers.maps import LinearMap

GLANCE, LOOK = 24, 128  # steps that find the top of the spectrum, and that count its low modes
_BLOCK = 8
_MARGIN = 1.03


class Survey(NamedTuple):
    """`weights[i]` eigenvalues lie around `nodes[i]`."""

    nodes: np.ndarray
    weights: np.ndarray

    @property
    def upper(self) -> float:
        return _MARGIN * float(self.nodes[-1]) or 1.0

    @property
    def lower(self) -> float:
        """Zero, unless there is a gap that so few steps can tell."""
        return max(float(self.nodes[0]) - self.upper * (3 / len(self.nodes)) ** 2, 0)

    def level(self, count: float) -> float:
        """About the eigenvalue with `count` others below it."""
        counts = np.cumsum(self.weights) - self.weights / 2
        return float(np.interp(count, [0, *counts], np.sqrt([self.lower, *self.nodes])) ** 2)

    def energy(self, least: float, most: float) -> float:
        """The sum of the eigenvalues in a range."""
        roots, sums = np.sqrt([0, *self.nodes]), np.cumsum(self.weights * self.nodes) - self.weights * self.nodes / 2
        return float(np.diff(np.interp(np.sqrt([least, most]), roots, [0, *sums]))[0])


def one_thread() -> AbstractContextManager[object]:
    """On small matrices, the threads of a BLAS can take a second to agree."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")  # type: ignore[no-any-return]


def survey(K: LinearMap, steps: int) -> Survey:
    operator = K.bind_compact(1)
    noise, process, blocks = operator.vector(), Lanczos(operator, _BLOCK), []
    K.space.randomise(noise, seed=3)
    process.start(noise, np.sqrt(noise.norm2()))
    for _ in range(steps // _BLOCK):
        blocks.append(process.advance())
        process.follow(process)
    alpha, beta, _ = np.concatenate(blocks, axis=1)[..., 0]
    ended = np.flatnonzero(~(beta > 1e-2 * alpha[0]))  # as on a free field, with its few distinct eigenvalues
    size = ended[0] + 1 if len(ended) else steps
    with one_thread() if size > GLANCE else nullcontext():
        nodes, vectors = np.linalg.eigh(np.diag(alpha[:size]) + np.diag(beta[: size - 1], -1))
    return Survey(np.maximum(nodes, 0), vectors[0] ** 2 * K.space.dimension)
