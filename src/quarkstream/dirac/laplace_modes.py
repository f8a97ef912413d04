"""The low modes of the Laplacian, which distillation is built on.

Minus the Laplacian is 6 - H, where H hops to the other parity. Its low modes follow from the highest of H² on odd sites
alone, which needs half the memory and half the hops.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quarkstream.arguments import check_phases, require_type, whole_number
from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.dirac.laplace import NO_PHASES, spatial_neighbours, spatial_phases, spins_as_columns
from quarkstream.kernel.storage import COLOUR_VECTOR, REAL, SPINOR
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import EVEN, ODD, Field, GaugeField
from quarkstream.lattice.boundary import Phases
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.solvers.eigen.subspace import MAX_COUNT, Eigenpairs, Problem, lowest_eigenpairs
from quarkstream.solvers.space import Space
from quarkstream.solvers.system import ByTime

_COLUMNS = 4
_LEAST_HOP = 3.0  # about a ninth of H's eigenvalues are above this. Below it, the even sites would lose digits.
_SCALE = 1 / (_LEAST_HOP * 2**0.5)  # with it, the residual on odd sites bounds the whole vector's


@dataclass(frozen=True)
class LaplaceModes(Eigenpairs):
    """`values` has axes [mode, t]. `boundary` holds the quarks' phases in x, y and z."""

    boundary: tuple[complex, ...]


@Kernel
def _laplace_step(x: Site, out: Any, U: Any, v: Any, phases: Phases, a: Any, b: Any, c: Any) -> None:
    out[x] = spatial_neighbours(x, U, v, phases) * -a + v[x] * (b + 6 * a) + out[x] * c


@Kernel
def _first_hop(x: Site, even: Any, U: Any, odd: Any, phases: Phases) -> None:
    even[x] = spatial_neighbours(x, U, odd, phases)


@Kernel
def _second_hop(x: Site, out: Any, U: Any, even: Any, odd: Any, phases: Phases, a: Any, b: Any, c: Any) -> None:
    out[x] = spatial_neighbours(x, U, even, phases) * -a + odd[x] * (b + 36 * a) + out[x] * c


@Kernel
def _even_from_odd(x: Site, out: Any, U: Any, odd: Any, phases: Phases, factors: ByTime) -> None:
    out[x] = spatial_neighbours(x, U, odd, phases) * factors.at(x)


def _on_all_sites(U: GaugeField, phases: Phases, count: int, tol: float, seed: int) -> Eigenpairs:
    def step(out: Field, v: Field, a: float, b: float, c: float) -> None:
        launch_both_parities(*_laplace_step.trace(spins_as_columns(out), U, spins_as_columns(v), phases, a, b, c))

    problem = Problem("the Laplacian", step, _COLUMNS, Space(U.lattice.sites, SPINOR), COLOUR_VECTOR, True)
    return lowest_eigenpairs(problem, count, tol, seed)


@Kernel
def _halve(x: Site, out: Any, odd: Any) -> None:
    out[x] = odd[x] * 0.5**0.5


def _from_odd_sites(U: GaugeField, phases: Phases, count: int, tol: float, seed: int) -> Eigenpairs | None:
    """None if the modes reach too high."""
    lattice = U.lattice
    even = spins_as_columns(Field.empty(lattice.parity[EVEN], SPINOR, columns=_COLUMNS))

    def step(out: Field, v: Field, a: float, b: float, c: float) -> None:
        _first_hop(even, U, odd := spins_as_columns(v), phases)
        _second_hop(spins_as_columns(out), U, even, odd, phases, a * _SCALE, b, c)

    problem = Problem("the Laplacian", step, _COLUMNS, Space(lattice.parity[ODD], SPINOR), COLOUR_VECTOR, True)
    odd = lowest_eigenpairs(problem, count, tol, seed)
    hops = np.sqrt(np.maximum(36 - odd.values / _SCALE, 0))
    if hops.min() < _LEAST_HOP:
        return None
    vectors, factors = Field.empty(lattice, COLOUR_VECTOR, columns=count), np.ascontiguousarray(0.5**0.5 / hops.T)
    table = Buffer.wrap(Sites(U.device, len(factors)), REAL, U.device.asarray(factors), count)
    _even_from_odd(vectors, U, odd.vectors, phases, ByTime(table, lattice.coordinates), over=lattice.parity[EVEN])
    _halve(vectors, odd.vectors, over=lattice.parity[ODD])
    values = odd.values / _SCALE / (6 + hops)  # 6 - hops
    return Eigenpairs(values, vectors, odd.residuals * _LEAST_HOP / hops, odd.applications)


def laplacian_eigenpairs(
    U: GaugeField, count: int, tol: float = 1e-10, *, seed: int = 0, boundary: Sequence[complex] = NO_PHASES
) -> LaplaceModes:
    """The lowest eigenpairs of minus the Laplacian, on every time slice at once. `values` has axes [mode, t].

    `vectors` is a field of colour vectors, orthonormal on each slice. `tol` bounds every |A v - value v|. `boundary`
    holds the quarks' phases, as for the Dirac operator.
    """
    require_type(U, GaugeField, "laplacian_eigenpairs")
    phases, dimension = spatial_phases(U.lattice, boundary), 3 * U.lattice.volume // U.lattice.dims[3]
    count = whole_number("count", count, 1, min(dimension, MAX_COUNT))
    found = _from_odd_sites(U, phases, count, tol, seed) if 16 * count <= dimension else None
    found = found or _on_all_sites(U, phases, count, tol, seed)
    return LaplaceModes(**vars(found), boundary=tuple(map(complex, check_phases(boundary)[:3])))
