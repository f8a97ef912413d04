"""Finds low modes as roughly as deflation allows: one pass of filtered noise, and one Rayleigh-Ritz step.

A mode serves a shift if its error has less energy than the shift. That asks little of the error's low frequencies,
which are costly to remove, and much of its high ones, which are cheap.
"""

from math import log

import numpy as np

from quarkstream import progress
from quarkstream.kernel.ir import F32
from quarkstream.lattice import Field, blas
from quarkstream.solvers.deflation.blocks import WIDTH, add_combination, coefficients, overlaps, packed
from quarkstream.solvers.deflation.survey import Survey, one_thread
from quarkstream.solvers.krylov.chebyshev import Polynomial, damp
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.operator import store

_REACH = 0.8  # the modes below the first cutoff, as a share of the vectors
_ENERGY = 0.7  # that each vector may keep above the cutoff, as a share of the shift
_BAND = 9  # the ratio of one filter's cutoff to the last one's
_STRENGTHS = (1.5, 5.0)  # the most is what 16 bits can follow
_MOST_CONDITION = 1e5
_CLEANING = 3.0
_DEPENDENT = 1e-9  # eigenvalues of the overlaps, relative, that are only rounding


def filters(spectrum: Survey, count: int, shift: float) -> list[Polynomial]:
    """Each damps all above its cutoff, and as much as the band up to the next cutoff still needs."""
    upper = spectrum.upper
    cutoff = float(np.clip(spectrum.level(_REACH * count), upper / _MOST_CONDITION, upper / 4))
    allowed, found = _ENERGY * count * (shift + spectrum.lower), list[Polynomial]()
    while cutoff < upper / 4 or not found:
        needed = log(2 * max(spectrum.energy(cutoff, _BAND * cutoff), allowed) / allowed) / 2
        strength = float(np.clip(needed, *_STRENGTHS))
        found.append(Polynomial.damping(cutoff, upper, strength))
        allowed, cutoff = allowed * 2 * np.cosh(strength) ** 2, cutoff * _BAND
    return [*found, Polynomial.damping(max(found[0].lower, upper / 16), upper, _CLEANING)]


def find_modes(K: LinearMap, stages: list[Polynomial], count: int) -> tuple[np.ndarray, list[Field]]:
    """Ritz values, and blocks of orthonormal Ritz vectors. A vector that the filters have lost is zero."""
    rough, exact = K.bind_compact(WIDTH, K.fastest), K.bind(F32, WIDTH)
    v, other, narrow, step = exact.vector(), exact.vector(), rough.vector(), rough.vector()
    with exact.device.record() as filter_noise:
        blas.copy(narrow, rough.folded(v), columns=rough.columns)
        for stage in stages[:-1]:
            damp(rough, stage, narrow, step)
        blas.copy(rough.folded(v), narrow, columns=rough.columns)
        damp(exact, stages[-1], v, other)  # this removes the rounding of the others
        exact.apply(v, store, other)
    blocks: list[Field] = []
    gram, projected = np.zeros((2, count, count), complex)
    for first in range(0, count, WIDTH):
        K.space.randomise(v, seed=4, stream=first)
        filter_noise()
        blocks.append(packed(v))
        for matrix, field in (gram, v), (projected, other):
            matrix[: first + WIDTH, first : first + WIDTH] = overlaps(blocks, field)
        progress.report("low modes", (first + WIDTH) / count)
    with one_thread():
        values, rotation = _ritz(gram, projected)
    modes = []
    for first in range(0, count, WIDTH):
        blas.clear(v)
        for block, weights in zip(blocks, rotation[:, first : first + WIDTH].reshape(-1, WIDTH, WIDTH)):
            add_combination(v, block, coefficients(v).set(weights.T))
        modes.append(packed(v))
    return values, modes


def _ritz(gram: np.ndarray, projected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the upper triangles."""
    squares, axes = np.linalg.eigh(gram, "U")
    kept = squares > _DEPENDENT * squares[-1]
    whitening = axes[:, kept] / np.sqrt(squares[kept])
    projected = np.triu(projected) + np.triu(projected, 1).conj().T
    values, vectors = np.linalg.eigh(whitening.conj().T @ projected @ whitening)
    lost = (0, len(gram) - len(values))
    return np.pad(np.maximum(values, 0), lost, "edge"), np.pad(whitening @ vectors, ((0, 0), lost))
