"""The checks that every solver makes of its source and its guess."""

from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.field import SomeField
from quarkstream.solvers.space import Space

_WILD = 1e10  # a guess that is this many times its source would overflow single precision


@Kernel
def _weighted_norm2(x: Site, source: Any, factor: Any, mask: SliceWeights, total: Any) -> None:
    total.accumulate(norm2(source[x] * (factor * mask.at(x))))


def _norms(space: Space, source: Field, factor: float) -> np.ndarray:
    total = space.scalars(source.columns)
    _weighted_norm2(source, factor, space.mask, total, precision=F64)
    return np.sqrt(total.get())


def source_norms(space: Space, source: Field) -> np.ndarray:
    """Of each column. Norms outside this range would overflow, or hide a residual, when they are squared."""
    space.check(source, "the source")
    norms = space.grouped(source.norm2()) ** 0.5
    if not (norms < 1e100).all():
        raise InputError("the source is not finite, or its norm is above 1e100")
    if space.is_masked:
        whole, norms = norms, _norms(space, source, 1.0)
        if (whole[norms == 0] > 0).any():
            raise InputError("the source lies on the first or last time slice of an open field, where quarks vanish")
    if (tiny := norms < 1e-100).any() and _norms(space, source, 1e200)[tiny].any():
        raise InputError("a column of the source has a norm below 1e-100, but is not zero: rescale it")
    return norms


@Kernel
def _take_guess(x: Site, solution: Any, guess: Any, useful: Any, mask: SliceWeights) -> None:
    solution[x] = where(useful[x] > 0, guess[x] * mask.at(x), 0)


def first_solution(space: Space, source: SomeField, norms: np.ndarray, guess: Field | None) -> SomeField:
    """A new field in double precision: the guess for the columns in which it can help, and otherwise zero."""
    solution = source.like(F64)
    if guess is None:
        blas.clear(solution)
        return solution
    space.check(guess, "the guess")
    if guess.columns != source.columns:
        raise InputError(f"the guess has {guess.columns} columns, but the source has {source.columns}")
    lengths = space.grouped(guess.norm2()) ** 0.5
    if not np.isfinite(lengths).all():
        raise InputError("the guess is not finite")
    useful = Scalars(source.device, source.columns).set(lengths < _WILD * norms)
    _take_guess(solution, guess, useful, space.mask)
    return solution
