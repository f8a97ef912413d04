"""Contractions of three quark lines, and the nucleon."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import GAMMA, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.measure.checks import check_propagators
from quarkstream.measure.gammas import Gamma, gamma_matrix
from quarkstream.measure.projection import AT_REST, ORIGIN, Momenta, SliceSums

_ONE = np.eye(4)
_PROJECTORS = {
    "positive": (_ONE + GAMMA[3]) / 2,
    "negative": (_ONE - GAMMA[3]) / 2,
    "polarised": (_ONE + GAMMA[3]) @ (_ONE - 1j * GAMMA[0] @ GAMMA[1]) / 2,
}


def projector_matrix(projector: Gamma) -> np.ndarray:
    if not isinstance(projector, str):
        return gamma_matrix(projector)
    if projector not in _PROJECTORS:
        raise InputError(f"projector must be {', '.join(_PROJECTORS)} or a 4x4 array, not {projector!r}")
    return _PROJECTORS[projector]


def projector_matrices(projector: Gamma | Sequence[Gamma]) -> tuple[np.ndarray, bool]:
    """An array of one projector or of a list of them, and whether it was a list."""
    many = isinstance(projector, list | tuple | np.ndarray) and not all(np.ndim(row) == 1 for row in projector)
    return np.array([projector_matrix(item) for item in (projector if many else [projector])]), many


def _cross(a: Any, b: Any) -> Any:
    """eps_ijk a[s, i] b[s, j], summed over spin."""
    return sum(v[[1, 2, 0]] * w[[2, 0, 1]] - v[[2, 0, 1]] * w[[1, 2, 0]] for v, w in zip(a, b))


def _constant(matrices: np.ndarray) -> str:
    """Spin matrices as a kernel's constant, so that their zeros fold away."""
    return matrices.astype(complex).tobytes().hex()


def _matrices(constant: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(constant), complex).reshape(-1, 4, 4)


def _diquark_column(x: Site, X: Any, Y: Any, K: np.ndarray) -> Any:
    spin, colour = x.column // 3, x.column % 3
    i, j = (colour + 1) % 3, (colour + 2) % 3
    Yi, Yj = K @ Y[x, 3 * spin + i], K @ Y[x, 3 * spin + j]
    return np.array([_cross(X[x, i + 3 * c], Yj) - _cross(X[x, j + 3 * c], Yi) for c in range(4)])


@Kernel
def _diquark(x: Site, out: Any, X: Any, Y: Any) -> None:
    out[x] = _diquark_column(x, X, Y, _ONE)


def diquark_field(X: Field, Y: Field) -> Field:
    """The propagator q[a, k; b, k'] = eps_ijk eps_i'j'k' X[s, i; a, i'] Y[s, j; b, j'], summed over s."""
    out = X.like(F64)
    _diquark(out, X, Y)
    return out


class Spins(NamedTuple):
    """The sink's diquark matrix, and terms to add up: each a diquark matrix of the source and its projectors."""

    sink: np.ndarray
    sources: Sequence[np.ndarray]
    projectors: Sequence[np.ndarray]


@Kernel
def _three_quarks(x: Site, out: Any, index: Any, lines: Any, sink: str, sources: str, projectors: str) -> None:
    """The terms that hold one column of the diquark, closed with the third quark, for each projector."""
    spin, colour = x.column // 3, x.column % 3

    def own(entries: Any) -> Any:
        return where(spin & 2 == 0, where(spin & 1 == 0, *entries[:2]), where(spin & 1 == 0, *entries[2:]))

    diquark, direct, crossed = _diquark_column(x, lines[0], lines[1], _matrices(sink)[0]), 0, 0
    for K, T in zip(_matrices(sources), _matrices(projectors).reshape(-1, out.element.shape[1], 4, 4)):
        q = K.T @ diquark
        diagonal, exchanged = own(q), 0
        for c in range(4):
            third = lines[2][x, 3 * c + colour]
            exchanged += third @ q[c]
            direct += T[:, c] @ (third @ diagonal)
        crossed += (T @ exchanged).T
    out[index[x]] = [direct, own(crossed)] if out.element.shape[0] == 2 else direct + own(crossed)


def three_quarks(
    A: Field,
    B: Field,
    C: Field,
    spins: Spins,
    momenta: Momenta,
    origin: Sequence[int],
    time_boundary: complex,
    added: bool = False,
) -> np.ndarray:
    """The direct shape T_ab (d_sc, B_sc, C_ba) and the exchanged one T_ab (d_sc, B_sa, C_bc), for d = Kᵀ A K'.

    The axes are [shape, projector, momentum if there is a list, time]. The two shapes may be `added` into one.
    """
    sums = SliceSums(A.lattice, Element((1 if added else 2, len(spins.projectors[0]))), 12, momenta, origin)
    constants = (_constant(np.array(matrices)) for matrices in spins)
    _three_quarks(sums.values, A.lattice.natural_index, (A, B, C), *constants, precision=F64)
    result: np.ndarray = sums.project(of=(A, B, C)).sum(axis=0)
    result[..., A.lattice.dims[3] - sums.start :] *= time_boundary**3
    return result


def nucleon(
    up: Field,
    down: Field,
    projector: Gamma | Sequence[Gamma] = "positive",
    *,
    diquark: Gamma = "Cg5",
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
    time_boundary: complex = -1,
) -> np.ndarray:
    """The proton, summed over each time slice with exp(i p·x). Complex, with axes [projector, momentum, time].

    `projector` is "positive" or "negative" parity, "polarised" or a matrix. Only lists give the first two axes.
    Space and time count from `origin`; slices reached across the boundary get `time_boundary` once for each quark.
    On an open field, time is the lattice's own.
    """
    check_propagators(up, down)
    (matrices, many), K = projector_matrices(projector), gamma_matrix(diquark)
    (result,) = three_quarks(down, up, up, Spins(K, [K], [matrices]), momenta, origin, time_boundary, added=True)
    return np.asarray(result if many else result[0])
