"""Forces: gradients in the algebra of SU(3), with U -> exp(x_a T_a) U and Tr T_a T_b = -δ/2 as in openQCD."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Scalars
from quarkstream.gauge.links import Links, check_gauge
from quarkstream.gauge.su3 import complete, from_algebra, to_algebra
from quarkstream.kernel.algebra import dagger
from quarkstream.kernel.ir import F64
from quarkstream.kernel.storage import LINKS
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field, GaugeField, gradient


def _in_algebra(d_link: np.ndarray, link: np.ndarray) -> np.ndarray:
    """The eight numbers of twice the force. A link of two rows has no gradient in the third."""
    product = d_link @ dagger(complete(link) if len(link) == 2 else link)
    return to_algebra(np.array([*product, *np.zeros((3 - len(link), 3))], object))


def _add_force(x: Site, d_link: np.ndarray, link: TracedArray, out: TracedArray, step: TracedArray, scale: Any) -> None:
    out[x] = out[x] + _in_algebra(d_link, link[x]) * (step[x] * scale)


def _add_forces(x: Site, d_links: np.ndarray, U: TracedArray, outs: Any, step: TracedArray, scale: Any) -> None:
    for d_link, link, out in zip(d_links, U[x], outs):
        out[x] = out[x] + _in_algebra(d_link, link) * (step[x] * scale)


def adding_force(
    links: GaugeField | Sequence[Field], out: Links, step: Scalars, scale: float = 1.0
) -> dict[Buffer, tuple[Any, ...]]:
    """The `into` with which `gradient` adds `scale` times `step` times the force on `links` to the algebra `out`."""
    if isinstance(links, GaugeField):
        return {links: (_add_forces, links, out, step, 0.5 * scale)}
    return {link: (_add_force, link, field, step, 0.5 * scale) for link, field in zip(links, out)}


def _as_matrices(x: Site, d_links: np.ndarray, U: TracedArray, out: TracedArray) -> None:
    out[x] = out[x] + np.array([from_algebra(_in_algebra(*pair) * 0.5) for pair in zip(d_links, U[x])])


class Force(Field):
    """F = F_a T_a for each link. Arrays have the axes of a gauge field's, and `norm2()` is half the sum of F_a²."""

    ELEMENT = LINKS
    _site_axis = 1
    _array_format = GaugeField._array_format  # type: ignore[assignment]


Totals = Buffer | Iterable[Buffer] | Mapping[Buffer, Buffer | None]


def force(action: Callable[[GaugeField], Totals], U: GaugeField) -> Force:
    """F_a = dS/dx_a. `action(U)` launches kernels, and returns the Scalars whose sums add up to S."""
    check_gauge(U, 72, "a force")
    out = Force.zeros(U.lattice, precision=F64)
    with U.device.record(run=True) as program:
        totals = action(U)
    gradient(program, totals, {U: (_as_matrices, U, out)}, has_run=True)()
    return out
