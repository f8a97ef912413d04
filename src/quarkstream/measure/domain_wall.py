"""What only the fifth dimension of domain-wall quarks can tell: J5q, the residual mass and the axial current."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import require_type
from quarkstream.devices import Kernel, Table
from quarkstream.dirac import Mobius
from quarkstream.dirac.hop import hop_from
from quarkstream.dirac.links import HopLinks
from quarkstream.dirac.mobius.fifth import of_slice
from quarkstream.errors import InputError
from quarkstream.kernel.algebra import GAMMA5, across, inner
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import REAL
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, blas
from quarkstream.lattice.boundary import TIME
from quarkstream.measure.projection import AT_REST, ORIGIN, SliceSums
from quarkstream.solvers import driver


class WardIdentity(NamedTuple):
    """Away from the source, axial[t] - axial[t - 1] = 2 mass pp[t] + 2 j5q[t]. Each is summed over the columns."""

    propagator: Field
    pp: np.ndarray
    j5q: np.ndarray
    axial: np.ndarray  # on the link from t to t + 1

    @property
    def residual_mass(self) -> np.ndarray:
        """For each time. It is read off the plateau, and is NaN where quarks vanish."""
        return self.j5q / np.where(self.pp == 0, np.nan, self.pp)  # type: ignore[no-any-return]


@Kernel
def _overlap(x: Site, out: Any, index: Any, left: Any, right: Any) -> None:
    out[index[x]] = inner(left[x], right[x]).real


@Kernel
def _axial(x: Site, out: Any, index: Any, links: HopLinks, mirrored: Any, phi: Any, weights: Any) -> None:
    def reflected(value: Any) -> Any:
        return across(GAMMA5 @ value, weights.columns) @ of_slice(x, weights)

    arriving = inner(reflected(hop_from(x, links, mirrored, TIME, 1)), phi[x])
    leaving = inner(reflected(mirrored[x]), hop_from(x, links, phi, TIME, 1))
    out[index[x]] = (arriving - leaving).real


def ward_identity(
    D: Mobius, source: Field, tol: float = 1e-10, *, origin: Sequence[int] = ORIGIN, **options: Any
) -> WardIdentity:
    """`D.solve(source, tol, **options)`, with the correlators of the axial Ward identity. Time is as in `meson`.

    The antiquark has the conjugate b and c in reverse order. Unless those are the same, it takes a second solve.
    """
    require_type(D, Mobius, "ward_identity")
    if D.is_adjoint:
        raise InputError("ward_identity needs the operator itself, not its adjoint")
    lattice, ls, b, c = D.lattice, D.ls, D.b[::-1].conj(), D.c[::-1].conj()
    mirror = D if np.array_equal([b, c], [D.b, D.c]) else D.replace(b=b, c=c)
    shared = {key: options[key] for key in ("solver", "every_slice", "max_iterations") if key in options}
    weights = np.repeat([-0.5, 0.5], ls // 2) / (D.b + D.c).conj()
    reflection, totals = Table(lattice.device, np.diag(weights)[:, ::-1], F64), []
    SliceSums(lattice, REAL, 1, AT_REST, origin)  # checks the origin before the solve

    def summed(kernel: Kernel, columns: int, *arguments: Any) -> np.ndarray:
        sums = SliceSums(lattice, REAL, columns, AT_REST, origin)
        kernel(sums.values, lattice.natural_index, *arguments, precision=F64, columns=columns)
        return sums.project(D.time_boundary).sum(axis=0).real  # type: ignore[no-any-return]

    def measure(vectors: range, phi: Field) -> None:
        other = phi if mirror is D else driver.solve(mirror, mirror.lifted(source, vectors), tol, **shared)
        count, sides, found = len(vectors), {mirror: other, D: phi}, []
        for cut in (0, ls // 2):
            walls = {action: phi.like(columns=count) for action in sides}
            for action, field in sides.items():
                action.project(walls[action], range(count), field, cut)
            found.append(summed(_overlap, count, walls[mirror], walls[D]))
        for action, field in sides.items():  # the current also holds c chi
            blas.combine(field, [(1, field), (1, action.on_walls(source, vectors, action.c))])
        totals.append([*found, summed(_axial, phi.columns, D.links(F64, phi.columns), other, phi, reflection)])

    propagator = D.solve(source, tol, observer=measure, **options)
    return WardIdentity(propagator, *np.sum(totals, axis=0))
