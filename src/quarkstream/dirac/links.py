"""The links as the hop reads them: all eight at the output site, with boundary phases and anisotropy folded in."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.dirac import fixed_point
from quarkstream.gauge.paths import link
from quarkstream.kernel.algebra import norm2, third_row, where
from quarkstream.kernel.ir import F16, F32, F64, U32, Type
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField

SIGNS = (1, -1)
# The third row is dropped only where rebuilding it changes no link by more than that precision's rounding.
_REBUILD_ERROR = {F64: 4e-15, F32: 1e-6, F16: 1e-4}


class Form(Enum):
    """What a site holds of its eight links."""

    WHOLE = Element((4, 2, 3, 3))
    TWO_ROWS = Element((4, 2, 2, 3))
    FIXED_POINT = Element((4, 2, 9), False)  # two rows, for single precision


class HopLinks(NamedTuple):
    """`matrices[mu, 0]` leads forward and `[mu, 1]` back. Compressed ones have two rows, perhaps in fixed point."""

    matrices: Any
    # Two rows cannot tell U from -U, so compressed links keep the signs of their antiperiodic directions apart.
    antiperiodic: tuple[int, ...] = ()
    signs: Any = None

    def at(self, x: Site, mu: int, sign: int) -> Any:
        side = SIGNS.index(sign)
        rows = self.matrices[x][mu, side]
        if self.matrices.type is U32:
            rows = fixed_point.unpack(rows).reshape(2, 3)
        if len(rows) == 3:
            return rows
        last = third_row(*rows)
        if mu in self.antiperiodic:
            last = last * self.signs[x][self.antiperiodic.index(mu), side]
        return np.array([*rows, last])


@Kernel
def _count_lossy(x: Site, U: Any, counts: Any) -> None:
    error = sum(
        norm2(third_row(matrix[0], matrix[1]) - matrix[2]) + norm2(third_row(*matrix.T[:2]) - matrix.T[2])
        for matrix in U[x]
    )
    error += fixed_point.overshoot2(U[x])
    counts.accumulate([where(error <= 24 * limit**2, 0, 1) for limit in _REBUILD_ERROR.values()])


def compressible_precisions(U: GaugeField) -> set[Type]:
    """The precisions in which U is unitary. Links that were once stored in single precision are not, in double."""
    counts = Scalars(U.device, element=Element((len(_REBUILD_ERROR),), False))
    _count_lossy(U, counts, precision=F64)
    return {precision for precision, count in zip(_REBUILD_ERROR, counts.get()[0]) if count == 0}


@Kernel
def _collect(x: Site, out: HopLinks, U: Any, coordinates: Any, last: Any, phases: Any, weights: Any) -> None:
    def phase(mu: int, sign: int) -> Any:
        crosses = coordinates[x][mu] == (last[mu] if sign > 0 else 0)
        return where(crosses, phases[mu] if sign > 0 else phases[mu].conjugate(), 1)

    def stored(mu: int, sign: int) -> Any:
        matrix = link(U, x, mu, sign) * (phase(mu, sign) * weights[mu])
        return fixed_point.pack(matrix[:2]) if out.matrices.type is U32 else matrix[: out.matrices.element.shape[2]]

    out.matrices[x] = [[stored(mu, sign) for sign in SIGNS] for mu in range(4)]
    if out.antiperiodic:
        out.signs[x] = [[phase(mu, sign).real for sign in SIGNS] for mu in out.antiperiodic]


def hop_links(
    U: GaugeField, phases: tuple[complex, ...], weights: tuple[float, ...], precision: Type, form: Form
) -> HopLinks:
    """Compressed links need SU(3) matrices, unit weights and phases of ±1."""
    lattice = U.lattice
    antiperiodic = tuple(mu for mu in range(4) if form is not Form.WHOLE and phases[mu] == -1)
    links = HopLinks(
        Field.empty(lattice, form.value, U32 if form is Form.FIXED_POINT else precision),
        antiperiodic,
        Field.empty(lattice, Element((len(antiperiodic), 2), False), precision) if antiperiodic else None,
    )
    last = [np.uint32(extent - 1) for extent in lattice.dims]
    _collect(links, U, lattice.coordinates, last, list(map(complex, phases)), list(map(float, weights)), precision=F64)
    return links
