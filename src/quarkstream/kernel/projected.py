"""Inside kernels: sums of spin-projected, transported spinors, in the order that suits the device's registers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.kernel.tracer import Site


class Projected(NamedTuple):
    """projector ⊗ link, times a spinor. The link and the spinor are read only when they are needed."""

    projector: np.ndarray  # of rank two: it equals its first two columns times its first two rows
    link: Callable[[], Any]
    spinor: Callable[[], Any]

    def value(self) -> Any:
        """Only two spins meet the link."""
        half = self.projector[:2] @ self.spinor()
        return self.projector[:, :2] @ (self.link() @ half.T).T


def projected_sum(x: Site, terms: Sequence[Projected]) -> Any:
    if x.registers > 32:
        return sum(term.value() for term in terms)
    return _by_parts(terms, one_spin=x.registers < 32)


def _by_parts(terms: Sequence[Projected], one_spin: bool) -> Any:
    """With t_n the two spins that term n transports, the sum of P_n t_n is that of (P_n - P_n+1) (t_0 + ... + t_n).

    Each product then goes straight into one running sum, which is also the result's two upper spins.
    """
    projectors = [*(term.projector for term in terms), np.zeros((4, 4))]
    groups = [[0, 1]]
    matrices: Iterable[Any] = (term.link() for term in terms)
    if one_spin:  # with any work on the links before either
        groups, matrices = [[0], [1]], list(matrices)
    running, total = np.zeros((2, 3), object), 0
    for spins in groups:
        for n, U in enumerate(matrices):
            neighbour = terms[n].spinor()
            for colour in range(3):
                running[spins] += np.outer(projectors[n][spins] @ neighbour[:, colour], U[:, colour])
            total = total + (projectors[n] - projectors[n + 1])[:, spins] @ running[spins]
    return total
