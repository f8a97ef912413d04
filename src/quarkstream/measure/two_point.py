"""Meson correlators, for any spin matrices at sink and source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.kernel.algebra import GAMMA5, dagger, real
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.measure.checks import check_propagators
from quarkstream.measure.gammas import NUMBERED, Gamma, gamma_list, gamma_matrix
from quarkstream.measure.projection import AT_REST, ORIGIN, Momenta, SliceSums

# The sixteen gamma matrices, each times the phase that makes it Hermitian.
_BASIS = np.array([matrix * (1 if np.allclose(matrix, dagger(matrix)) else 1j) for matrix in NUMBERED])
_PER_PASS = 16
Pairs = tuple[tuple[int, int], ...]  # places in `_BASIS`, for sink and source


@Kernel
def _traces(x: Site, out: Any, index: Any, S1: Any, S2: Any, pairs: Pairs) -> None:
    """Tr[S1† sink S2 source] for each pair. The column is the source's colour."""
    first, second = (np.stack([S[x, spin * (S.columns // 4) + x.column] for spin in range(4)], 1) for S in (S1, S2))
    # Products whose weights in all the traces agree up to a phase are added up first: 16 sums give the 16 mesons.
    weights = np.einsum("gac,gdb->abcdg", *_BASIS[np.transpose(pairs)])
    sums: defaultdict[tuple[complex, ...], Any] = defaultdict(int)
    for colour in range(3):
        for a, b, c, d in np.argwhere(weights.any(axis=-1)):
            phase = next(filter(None, weights[a, b, c, d]))
            product = first[a, b, colour].conjugate() * second[c, d, colour]
            sums[tuple(weights[a, b, c, d] / phase)] += product * phase
    traces = sum(np.array(pattern) * np.array(total) for pattern, total in sums.items())
    out[index[x]] = traces if out.element.is_complex else real(traces)


def _basis_traces(S1: Field, S2: Field, pairs: Pairs, momenta: Momenta, origin: Sequence[int]) -> np.ndarray:
    """One pass over the propagators. With one flavour, the traces are real on each site."""
    colours = S1.columns // 4
    sums = SliceSums(S1.lattice, Element((len(pairs),), S1 is not S2), colours, momenta, origin)
    _traces(sums.values, S1.lattice.natural_index, S1, S2, pairs, precision=F64, columns=colours)
    return np.asarray(sums.project(of=(S1, S2)).sum(axis=0))


def mesons(
    S1: Field,
    S2: Field,
    gammas: Iterable[Gamma | tuple[Gamma, Gamma]] = range(16),
    *,
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
) -> np.ndarray:
    """`meson` for each of `gammas`, along the first axis. Each is one gamma matrix, or a pair (sink, source)."""
    check_propagators(S1, S2, columns=(12, 4))
    pairs = [item if isinstance(item, tuple | list) and len(item) == 2 else (item, item) for item in gamma_list(gammas)]
    sinks = np.array([GAMMA5 @ gamma_matrix(sink) for sink, _ in pairs])
    sources = np.array([gamma_matrix(source) @ GAMMA5 for _, source in pairs])
    at_sink, at_source = (np.einsum("gab,mba->gm", matrices, _BASIS) / 4 for matrices in (sinks, sources))
    weights = at_sink[:, :, None] * at_source[:, None, :]
    needed: Any = list(map(tuple, np.argwhere(weights.any(axis=0)).tolist())) or [(0, 0)]
    passes = (tuple(needed[start : start + _PER_PASS]) for start in range(0, len(needed), _PER_PASS))
    traces = np.concatenate([_basis_traces(S1, S2, some, momenta, origin) for some in passes])
    return np.tensordot(weights[:, *zip(*needed)], traces, 1)


def meson(
    S1: Field,
    S2: Field,
    gamma: Gamma = "g5",
    source_gamma: Gamma | None = None,
    *,
    momenta: Momenta = AT_REST,
    origin: Sequence[int] = ORIGIN,
) -> np.ndarray:
    """Tr[g5 S1† g5 gamma S2 source_gamma], summed over each time slice with exp(i p·x). Complex, with time last.

    `source_gamma` defaults to `gamma`. A list of `momenta` adds an axis. Space and time count from `origin`,
    but on an open field time is the lattice's own.
    """
    pair = (gamma, gamma if source_gamma is None else source_gamma)
    return mesons(S1, S2, [pair], momenta=momenta, origin=origin)[0]
