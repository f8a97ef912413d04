"""The links as the hop reads them: all eight at the output site, with boundary phases and anisotropy folded in."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Device, Kernel, Scalars
from quarkstream.devices.rehearsal import in_earnest
from quarkstream.dirac import fixed_point
from quarkstream.gauge.paths import link
from quarkstream.kernel.algebra import norm2, third_row, where
from quarkstream.kernel.ir import F16, F32, F64, U32, Type
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField
from quarkstream.lattice.boundary import Phases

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


def compressible_precisions(U: GaugeField) -> tuple[Type, ...]:
    """The precisions in which U is unitary. Links that were once stored in single precision are not, in double."""
    counts = Scalars(U.device, element=Element((len(_REBUILD_ERROR),), False))
    with in_earnest(U.device):
        _count_lossy(U, counts, precision=F64)
        return tuple(precision for precision, count in zip(_REBUILD_ERROR, counts.get()[0]) if count == 0)


def fastest_form(device: Device, precision: Type, columns: int) -> Form:
    """For links in SU(3)."""
    if not device.compresses(precision, columns):
        return Form.WHOLE
    return Form.FIXED_POINT if device.packs(precision, columns) else Form.TWO_ROWS


@Kernel
def _collect(x: Site, out: HopLinks, U: Any, phases: Phases, weights: Any, masks: Any) -> None:
    def stored(mu: int, side: int) -> Any:
        sign = SIGNS[side]
        matrix = link(U, x, mu, sign) * (phases.at(x, mu, sign) * weights[mu] * masks[mu][side].at(x))
        return fixed_point.pack(matrix[:2]) if out.matrices.type is U32 else matrix[: out.matrices.element.shape[2]]

    out.matrices[x] = [[stored(mu, side) for side in range(2)] for mu in range(4)]
    if out.antiperiodic:
        out.signs[x] = [[phases.at(x, mu, sign).real for sign in SIGNS] for mu in out.antiperiodic]


def hop_links(
    U: GaugeField, boundary: Boundary, phases: Sequence[complex], weights: Sequence[float], precision: Type, form: Form
) -> HopLinks:
    """Links to sites without quarks are zero. Compressed links need SU(3) matrices, unit weights and phases of ±1."""
    lattice, crossing = U.lattice, boundary.phases(phases)
    antiperiodic = tuple(mu for mu in range(4) if form is not Form.WHOLE and crossing.values[mu] == -1)
    links = HopLinks(
        Field.empty(lattice, form.value, U32 if form is Form.FIXED_POINT else precision),
        antiperiodic,
        Field.empty(lattice, Element((len(antiperiodic), 2), False), precision) if antiperiodic else None,
    )
    masks = [[boundary.hops(mu, sign) for sign in SIGNS] for mu in range(4)]
    _collect(links, U, crossing, list(map(float, weights)), masks, precision=F64)
    return links
