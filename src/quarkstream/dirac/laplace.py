"""The three-dimensional covariant Laplacian."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from quarkstream.arguments import check_phases
from quarkstream.devices import Buffer, Kernel
from quarkstream.errors import InputError
from quarkstream.gauge.paths import link
from quarkstream.kernel.storage import COLOUR_VECTOR, SPINOR, Layout
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField, Lattice
from quarkstream.lattice.boundary import Phases
from quarkstream.lattice.field import SomeField

NO_PHASES = (1, 1, 1, 1)


def spatial_phases(lattice: Lattice, boundary: Sequence[complex]) -> Phases:
    """From the four phases of a Dirac operator's `boundary`. That of time plays no part."""
    return Boundary(lattice).phases((*check_phases(boundary)[:3], 1))


def spatial_neighbours(x: Site, U: Any, psi: Any, phases: Phases | None = None) -> Any:
    """The sum of psi over the six spatial neighbours of x, each transported to x. Colour is the last axis."""
    steps, phase = product(range(3), (1, -1)), (phases or Phases()).at
    return sum(((link(U, x, *step) * phase(x, *step)) @ psi[x.step(*step)].T).T for step in steps)


def spins_as_columns(psi: Buffer) -> Buffer:
    """A view of spinors as four times as many colour vectors, if they lie in memory that way, as on a CPU.

    The Laplacian ignores spin, and on one colour vector at a time it fits in a CPU's registers.
    """
    layout, stride = psi.layout, psi.layout.pack_stride // 4
    colours = layout.offsets[:6]
    if layout.pack > 1 or layout.offsets != tuple(spin * stride + offset for spin in range(4) for offset in colours):
        return psi
    narrow = Layout(colours, layout.tile_stride, stride, layout.tile, layout.site_stride)
    return Buffer(psi.sites, COLOUR_VECTOR, psi.precision, 4 * psi.columns, narrow, psi.data)


@Kernel
def _laplacian(x: Site, out: Any, U: Any, psi: Any, phases: Phases) -> None:
    out[x] = spatial_neighbours(x, U, psi, phases) - psi[x] * 6


def check_laplacian(psi: Field, U: GaugeField) -> None:
    if not isinstance(U, GaugeField):
        raise InputError(f"the Laplacian needs a GaugeField, not {type(U).__name__}")
    if not isinstance(psi, Field) or psi.element not in (SPINOR, COLOUR_VECTOR):
        raise InputError(f"the Laplacian acts on spinors and colour vectors, not on {type(psi).__name__}")
    if psi.sites is not U.sites:
        raise InputError(f"{psi!r} must be on all sites of the gauge field's {U.lattice!r}")


def laplacian(psi: SomeField, U: GaugeField, *, boundary: Sequence[complex] = NO_PHASES) -> SomeField:
    """The Laplacian of a spinor, propagator or colour-vector field on every time slice. No eigenvalue is positive.

    `boundary` holds the quarks' phases, as for the Dirac operator.
    """
    check_laplacian(psi, U)
    out, phases = psi.like(), spatial_phases(U.lattice, boundary)
    _laplacian(spins_as_columns(out), U, spins_as_columns(psi), phases, precision=psi.precision)
    return out
