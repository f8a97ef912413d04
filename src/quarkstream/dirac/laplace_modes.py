"""The low modes of the Laplacian, which distillation is built on."""

from collections.abc import Sequence
from typing import Any

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel
from quarkstream.dirac.laplace import NO_PHASES, spatial_neighbours, spatial_phases, spins_as_columns
from quarkstream.kernel.storage import COLOUR_VECTOR, SPINOR
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField
from quarkstream.lattice.boundary import Phases
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.solvers.eigen.subspace import Eigenpairs, Problem, lowest_eigenpairs
from quarkstream.solvers.space import Space


@Kernel
def _laplace_step(x: Site, out: Any, U: Any, v: Any, phases: Phases, a: Any, b: Any, c: Any) -> None:
    out[x] = spatial_neighbours(x, U, v, phases) * -a + v[x] * (b + 6 * a) + out[x] * c


def laplacian_eigenpairs(
    U: GaugeField, count: int, tol: float = 1e-10, *, seed: int = 0, boundary: Sequence[complex] = NO_PHASES
) -> Eigenpairs:
    """The lowest eigenpairs of minus the Laplacian, on every time slice at once. `values` has axes [mode, t].

    `vectors` is a field of colour vectors, orthonormal on each slice. `tol` bounds every |A v - value v|. `boundary`
    holds the quarks' phases, as for the Dirac operator.
    """
    require_type(U, GaugeField, "laplacian_eigenpairs")
    phases = spatial_phases(U.lattice, boundary)

    def step(out: Field, v: Field, a: float, b: float, c: float) -> None:
        launch_both_parities(*_laplace_step.trace(spins_as_columns(out), U, spins_as_columns(v), phases, a, b, c))

    problem = Problem("the Laplacian", step, 4, Space(U.lattice.sites, SPINOR), COLOUR_VECTOR, True)
    return lowest_eigenpairs(problem, count, tol, seed)
