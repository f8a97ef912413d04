"""Chooses the polynomial and the number of low modes, from the survey of a spectrum and a model of the costs.

Nothing is timed, so the same input makes the same choice. Costs count what a product spends on each column.
"""

from dataclasses import dataclass, field
from math import ceil, log, sqrt
from typing import NamedTuple

from quarkstream.kernel.ir import F32
from quarkstream.solvers.deflation.blocks import WIDTH
from quarkstream.solvers.deflation.modes import LowModes
from quarkstream.solvers.deflation.search import filters, find_modes
from quarkstream.solvers.deflation.survey import GLANCE, LOOK, Survey, survey
from quarkstream.solvers.krylov.chebyshev import Polynomial
from quarkstream.solvers.maps import LinearMap, Shifted
from quarkstream.solvers.memory import MOST_COLUMNS, fits

_COUNTS = (32, 48, 64, 96, 128, 192, 256, 384, 512)
_PLAIN, _DEFLATED = (3.5, 33), (2.5, 97)  # the strength of a polynomial, and its highest degree
_CONVERGED = 0.6  # the share of the Ritz vectors that are good modes
_INEXACT = 1.6  # the products that a solve with them takes, over the bound for exact ones
_FEW_PRODUCTS = 2000  # below this, even the survey would not pay


class Costs(NamedTuple):
    shared: float  # of a product, for all columns together
    least: float  # of a product for each column, however many there are
    filtering: float  # a product with one of a block of vectors
    mode: tuple[float, float]  # to deflate one: for all columns together, and for each
    pair: float  # of modes, in the Rayleigh-Ritz step


# From `quarkstream bench` on an H200, and on one core with AVX-512.
_GPU, _CPU = Costs(5.5, 2.4, 1.4, (0.18, 0.15), 0.25), Costs(1, 1, 0.9, (0.03, 0.04), 0.05)


@dataclass
class Learnt:
    """What the solves of all shifts of a map have found out."""

    modes: LowModes | None = None
    version: object = None
    surveys: dict[int, Survey] = field(default_factory=dict)  # by their steps
    work: float = 0  # the products that solves so far would have taken without low modes. As many again are expected.


def learnt(K: LinearMap) -> Learnt:
    state = K.remember("low modes", Learnt)
    if state.version != K.version:
        state.modes, state.version, state.work, state.surveys = None, K.version, 0, {}
    return state


def _polynomial(spectrum: Survey, shift: float, level: float) -> Polynomial:
    """`level` is the eigenvalue at which low modes end, or zero."""
    lower, upper = max(spectrum.lower, level) + shift, spectrum.upper + shift
    strength, most = _DEFLATED if level else _PLAIN
    # An odd degree stays positive above its interval. An interval that it cannot damp is of no use.
    degree = min(max(Polynomial.damping(lower, upper, strength).degree, 3), most) | 1
    return Polynomial(min(max(lower, upper / (2 * degree) ** 2), 0.9 * upper), upper, degree)


def _level(modes: LowModes | None) -> float:
    return float(modes.values[int(_CONVERGED * len(modes.values))]) if modes else 0.0


class Plan:
    """For `columns` right-hand sides."""

    def __init__(self, M: Shifted, columns: int, tol: float) -> None:
        self.M, self.columns, self._tol = M, columns, tol
        self._costs = _GPU if M.base.lattice.device.is_gpu else _CPU
        self._learnt = learnt(M.base)
        self._glance = self._survey(GLANCE)

    def _survey(self, steps: int) -> Survey:
        if steps not in self._learnt.surveys:
            self._learnt.surveys[steps] = survey(self.M.base, steps)
        return self._learnt.surveys[steps]

    def _products(self, level: float) -> float:
        return log(2 / self._tol) / 2 * sqrt((self._glance.upper + self.M.shift) / (level + self.M.shift))

    def _solve_cost(self, count: int, level: float) -> float:
        width, costs = min(self.columns, MOST_COLUMNS), self._costs
        degree, product = (
            _polynomial(self._glance, self.M.shift, level if count else 0).degree,
            max(costs.shared + width, costs.least * width),
        )
        iteration = product * (degree + (6 if count else 3.5)) + count * (costs.mode[0] + costs.mode[1] * width)
        return self._products(level) / degree * iteration * ceil(self.columns / width) * (_INEXACT if count else 1)

    def _search_cost(self, spectrum: Survey, count: int) -> float:
        degree = sum(stage.degree for stage in filters(spectrum, count, self.M.shift))
        return count * (degree * self._costs.filtering + count * self._costs.pair)

    def best_count(self) -> int:
        """How many low modes to find now, if any."""
        K, state = self.M.base, self._learnt
        products = self._products(self._glance.lower)
        solves = 1 + state.work / (products * self.columns)
        if products * min(solves, 4) < _FEW_PRODUCTS:
            return 0
        spectrum, have = self._survey(LOOK), len(state.modes.values) if state.modes else 0
        costs = {0: solves * self._solve_cost(have, _level(state.modes) or spectrum.lower)}
        for count in _COUNTS:
            if 2 * have <= count <= K.space.dimension / 16 and fits(K.lattice, search_bytes(K, count) * 2):
                level = spectrum.level(_CONVERGED * count)
                costs[count] = self._search_cost(spectrum, count) + solves * self._solve_cost(count, level)
        return min(costs, key=costs.__getitem__)

    def search(self, count: int) -> None:
        K = self.M.base
        self._learnt.modes = None
        self._learnt.modes = LowModes(*find_modes(K, filters(self._survey(LOOK), count, self.M.shift), count))

    def deflate(self) -> int:
        """Find low modes if that pays, and return their number."""
        if count := self.best_count():
            self.search(count)
        self._learnt.work += self._products(self._glance.lower) * self.columns
        return count

    @property
    def modes(self) -> LowModes | None:
        """Those that have been found, if they help at this shift."""
        modes = self._learnt.modes
        helps = modes and self._solve_cost(len(modes.values), _level(modes)) < self._solve_cost(0, self._glance.lower)
        return modes if helps else None

    def polynomial(self, modes: LowModes | None) -> Polynomial:
        return _polynomial(self._glance, self.M.shift, _level(modes))


def search_bytes(K: LinearMap, count: int) -> float:
    return (2 * count + 5 * WIDTH) * F32.bytes * K.space.reals
