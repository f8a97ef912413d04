"""From four dimensions to five, and back. Column v ls + s of a five-dimensional field is slice s of vector v."""

from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Table
from quarkstream.dirac.mobius.fifth import CHIRALITY, of_slice
from quarkstream.dirac.stencil import Hop
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.lattice.boundary import SliceWeights


def edges(ls: int, plus: int, minus: int) -> np.ndarray:
    """P+ on one slice and P- on another, with axes [chirality, s]."""
    return np.eye(ls)[[plus, minus]]


@Kernel
def _spread(x: Site, out: Any, eta: Any, first: Any, weights: Any, mask: SliceWeights) -> None:
    value = eta[x, first + x.column // weights.columns]
    out[x] = value * of_slice(x, weights)[CHIRALITY, None] * mask.at(x)


def spread(eta: Field, vectors: range, weights: np.ndarray, mask: SliceWeights) -> Field:
    """weights[chirality, s] times some columns of eta."""
    out = Field.empty(eta.sites, eta.element, F64, len(vectors) * weights.shape[1])
    _spread(out, eta, np.uint32(vectors.start), Table(eta.device, weights.T, F64), mask, columns=out.columns)
    return out


@Kernel
def _gather(x: Site, out: Any, first: Any, phi: Any, weights: Any) -> None:
    ls = weights.element.shape[0]
    out[x, first + x.column] = sum(phi[x, x.column * ls + s] * weights[x][s][CHIRALITY, None] for s in range(ls))


def gather(out: Field, vectors: range, phi: Field, weights: np.ndarray) -> None:
    """Make some columns of `out` the sums over s of weights[chirality, s] phi_s."""
    table = Table(phi.device, weights.T[None], F64)
    _gather(out, np.uint32(vectors.start), phi, table, columns=len(vectors))


@Kernel
def hop_and_add(x: Site, out: Any, hop: Hop, chi: Any, weights: Any) -> None:
    """out_s = weights_s0 chi_s + weights_s1 H chi_s."""
    own, hopped = of_slice(x, weights)
    out[x] = hop.at(x, chi) * hopped + chi[x] * own
