"""Chooses between Krylov and multigrid, from the convergence seen so far and a model of their costs.

Nothing is timed, so the same input makes the same choice. Only the ratios of the costs matter.
"""

from math import log
from typing import NamedTuple

from quarkstream.lattice import Lattice


class Cost(NamedTuple):
    """In milliseconds: a fixed part, and for each million sites a part that the columns share and one for each."""

    fixed: float
    shared: float
    per_column: float

    def of(self, lattice: Lattice, columns: int = 0) -> float:
        return self.fixed + (self.shared + self.per_column * columns) * lattice.volume / lattice.ranks.size / 1e6


class Costs(NamedTuple):
    product: Cost  # one Schur product inside BiCGStab, with its share of the rest
    setup: Cost
    decade: Cost  # of the residual, by multigrid


# Fitted to `quarkstream bench` on an H200, and on two cores with AVX2. The fixed cost of a GPU's set-up
# is well above its warm one, as a process also has to load kernels and libraries for its first.
_GPU = Costs(Cost(0.015, 0.08, 0.068), Cost(42, 195, 0), Cost(2.2, 3.0, 1.55))
_CPU = Costs(Cost(0.1, 15, 22), Cost(100, 44_000, 0), Cost(7, 560, 380))
# Noise has many high modes, so its early rate stays above zero at the critical mass. These fit the fewest products that
# BiCGStab took at a rate, with Wilson, clover and twisted quarks at beta 5.7 to 6.4. Most fields need more.
_CRITICAL_RATE, _SLOWING = 0.029, 0.47


def device_costs(lattice: Lattice) -> Costs:
    return _GPU if lattice.device.is_gpu else _CPU


def _optimism(lattice: Lattice) -> float:
    """How much a rate seen early flatters BiCGStab. It slows down among many low modes, and speeds up after a few."""
    return min(max(0.5 + 0.2 * log(lattice.volume / 8**4, 2), 0.5), 1.5)


class Forecast:
    """For `batches` batches of `columns`. `credit` is what multigrid would have saved on earlier solves."""

    def __init__(
        self, lattice: Lattice, columns: int, batches: int, tol: float, has_setup: bool, credit: float
    ) -> None:
        costs = device_costs(lattice)
        self.tol, self.batches, self._optimism = tol, batches, _optimism(lattice)
        self._product, self._decade = costs.product.of(lattice, columns), costs.decade.of(lattice, columns)
        self._setup = 0 if has_setup else max(costs.setup.of(lattice) - credit, 0)

    def saving(self, products: int) -> float:
        """What multigrid, once set up, would have saved on a batch that took BiCGStab this many products."""
        return max(products * self._product + log(self.tol, 10) * self._decade, 0)

    def favours_multigrid(self, trail: list[float], products_per_step: int) -> bool:
        """`trail` is the relative residual at the start and after each step of BiCGStab."""
        half = len(trail) // 2
        steps, best = len(trail) - 1 - half, min(trail)
        if steps < 1 or best <= self.tol:
            return False
        gained = max(log(min(trail[: half + 1]) / best, 10), 1e-3)
        return self._pays(best, steps * products_per_step / gained)

    def favours_multigrid_at_once(self, early_rate: float) -> bool:
        """Before any step, from the decades that a product gains on noise."""
        return self._pays(1, _SLOWING / max(early_rate - _CRITICAL_RATE, 0.005))

    def _pays(self, residual: float, products_per_decade: float) -> bool:
        decades = log(residual / self.tol, 10) - (self.batches - 1) * log(self.tol, 10)
        return decades * self._optimism * products_per_decade * self._product > self._setup + decades * self._decade
