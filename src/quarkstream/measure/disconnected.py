"""Disconnected quark loops, from noise with dilution and probing."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import require_type, whole_number
from quarkstream.devices import Kernel
from quarkstream.kernel.algebra import dagger, where
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field, GaugeField, Spinor
from quarkstream.measure.gammas import Gamma, gamma_list, gamma_matrix
from quarkstream.measure.probing import partition
from quarkstream.measure.projection import AT_REST, Momenta, SliceSums
from quarkstream.measure.sources import noise_source

_BATCH = 12  # columns that are solved together


@Kernel
def _place_part(x: Site, sources: TracedArray, first: Any, noise: TracedArray, labels: TracedArray, label: Any) -> None:
    sources[x, first + x.column] = where(labels[x] == label, noise[x], 0)


@Kernel
def _close(
    x: Site, out: TracedArray, index: TracedArray, solutions: TracedArray, sources: TracedArray, first: Any, count: int
) -> None:
    """The spin matrix of the loop at x, from `count` columns."""
    out[index[x]] = sum(solutions[x, first + n] @ dagger(sources[x, first + n]) for n in range(count))


def estimate_loops(
    solve: Callable[[Field], Field],
    U: GaugeField,
    gammas: Iterable[Gamma],
    *,
    seed: int,
    hits: Sequence[int],
    dilution: str | Sequence[str],
    probing: int,
    time_dilution: int,
    momenta: Momenta,
) -> np.ndarray:
    """`quark_loops`, for any way to `solve` for a quark field on U, and for the `hits` with these numbers."""
    matrices = np.array([gamma_matrix(gamma) for gamma in gamma_list(gammas)])
    lattice, boundary = U.lattice, U.boundary
    labels, used = partition(boundary, probing, time_dilution)
    sums = SliceSums(lattice, Element((4, 4)), 1, momenta)
    columns = noise_source(U, seed=seed, dilution=dilution).columns
    loops = np.zeros((len(hits), len(matrices), *sums.momenta.shape[:-1], boundary.slices), complex)
    parts, together = list(product(range(len(hits)), used)), _BATCH // columns
    for start in range(0, len(parts), together):
        batch = parts[start : start + together]
        sources = Spinor.empty(lattice, columns=columns * len(batch))
        firsts = np.arange(0, sources.columns, columns, dtype=np.uint32)
        for first, (hit, label) in zip(firsts, batch):
            noise = noise_source(U, seed=seed, dilution=dilution, hit=hits[hit])
            _place_part(sources, first, noise, labels, np.uint32(label), columns=columns)
            del noise  # the solver may need its room
        solutions = solve(sources)
        for first, (hit, _) in zip(firsts, batch):
            _close(sums.values, lattice.natural_index, solutions, sources, first, columns, columns=1)
            loops[hit] += np.einsum("gab,ba...->g...", matrices, sums.project(boundary)[0])
        del sources, solutions
        progress.report("quark loops", (start + len(batch)) / len(parts))
    return loops


def quark_loops(
    D: Any,
    gammas: Iterable[Gamma] = range(16),
    *,
    seed: int,
    hits: int = 1,
    dilution: str | Sequence[str] = ("spin", "colour"),
    probing: int = 2,
    time_dilution: int = 1,
    momenta: Momenta = AT_REST,
    **solving: Any,
) -> np.ndarray:
    """Estimates of Tr[gamma D⁻¹(x, x)], summed over each time slice with exp(i p·x): [hit, gamma, momentum, time].

    Each hit is unbiased, and independent of the others. Its noise is split in spin and colour by `dilution`, and
    into sets of sites that are at least `probing` steps apart, and a multiple of `time_dilution` slices. Only a list
    of `momenta` gives their axis. `solving`, such as `tol` and `solver`, goes to `D.solve`.
    """
    require_type(getattr(D, "U", None), GaugeField, "the Dirac operator of quark_loops")
    return estimate_loops(
        lambda sources: D.solve(sources, **solving),
        D.U,
        gammas,
        seed=seed,
        hits=range(whole_number("hits", hits, 1, 100_000)),
        dilution=dilution,
        probing=probing,
        time_dilution=time_dilution,
        momenta=momenta,
    )
