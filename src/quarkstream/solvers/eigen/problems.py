"""The operators whose low modes physicists want."""

from typing import Any

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel
from quarkstream.dirac.laplace import spatial_neighbours, spins_as_columns
from quarkstream.dirac.wilson import WilsonClover, dirac
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import COLOUR_VECTOR, SPINOR
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.solvers.eigen.subspace import Eigenpairs, Problem, lowest_eigenpairs


@Kernel
def _laplace_step(x: Site, out: Any, U: Any, v: Any, a: Any, b: Any, c: Any) -> None:
    out[x] = spatial_neighbours(x, U, v) * -a + v[x] * (b + 6 * a) + out[x] * c


def laplacian_eigenpairs(U: GaugeField, count: int, tol: float = 1e-10, *, seed: int = 0) -> Eigenpairs:
    """The lowest eigenpairs of minus the Laplacian, on every time slice at once. `values` has axes [mode, t].

    `vectors` is a field of colour vectors, orthonormal on each slice. `tol` bounds every |A v - value v|.
    """
    require_type(U, GaugeField, "laplacian_eigenpairs")

    def step(out: Field, v: Field, a: float, b: float, c: float) -> None:
        launch_both_parities(*_laplace_step.trace(spins_as_columns(out), U, spins_as_columns(v), a, b, c))

    return lowest_eigenpairs(Problem("the Laplacian", step, 4, U.lattice, COLOUR_VECTOR, True), count, tol, seed)


@Kernel
def _normal_step(
    x: Site, out: Any, site_term: Any, links: Any, Dv: Any, v: Any, a: Any, b: Any, c: Any, adjoint: bool
) -> None:
    out[x] = dirac(x, site_term, links, Dv, adjoint) * a + v[x] * b + out[x] * c


def normal_eigenpairs(D: WilsonClover, count: int, tol: float = 1e-10, *, seed: int = 0) -> Eigenpairs:
    """The lowest eigenpairs of D†D. `vectors` is a Spinor of `count` columns. `tol` bounds every |D†D v - value v|."""
    require_type(D, WilsonClover, "normal_eigenpairs")

    def step(out: Field, v: Field, a: float, b: float, c: float) -> None:
        operator = (D.site_term, D.links(F64, v.columns))
        launch_both_parities(*_normal_step.trace(out, *operator, D @ v, v, a, b, c, not D.is_adjoint))

    return lowest_eigenpairs(Problem("D†D", step, 12, D.lattice, SPINOR, False), count, tol, seed)
