"""What the real hop and Krylov solvers launch, recorded on a device that runs nothing."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from quarkstream.arguments import whole_number
from quarkstream.devices import Buffer, Device, Sites
from quarkstream.devices.device import Step
from quarkstream.dirac.clover import HERMITIAN_BLOCKS, SiteMatrix
from quarkstream.dirac.links import Form, HopLinks
from quarkstream.dirac.wilson import WilsonClover
from quarkstream.errors import InputError
from quarkstream.kernel.halo import UNIT, Stencil
from quarkstream.kernel.ir import F16, F32, F64, Type, widest
from quarkstream.kernel.storage import SPINOR, Element, Layout
from quarkstream.kernel.trace import Trace
from quarkstream.lattice import ODD, Field, GaugeField, Lattice
from quarkstream.solvers.attempts import DEGREE
from quarkstream.solvers.krylov.bicgstab import BiCGStab
from quarkstream.solvers.krylov.cg import NormalEquations
from quarkstream.solvers.krylov.method import Method
from quarkstream.solvers.krylov.polynomial import PolynomialInverse

WORKS = ("hop", "bicgstab", "cg")
PRECISIONS = {"fp16": F16, "fp32": F32, "fp64": F64}
MOST_COLUMNS = 1024


class Launch(NamedTuple):
    """A kernel, and its counts for one site and all columns."""

    trace: Trace
    times: float  # in one hop or iteration
    coverage: float  # the share of the lattice that it runs on; 0 for work on coefficients
    dtype: str
    slots: int  # flops, if every operation were a multiply-add
    written: int  # bytes; the rest of the trace's are read
    neighbours: int  # bytes, of those read, that are read at neighbours
    halo: int  # bytes that a site on a face needs from the neighbouring chip
    summed: int  # bytes that are added up over all chips, once


class Workload(NamedTuple):
    launches: tuple[Launch, ...]
    bytes_per_site: float  # of all its fields


class _Recorder(Device):
    name = "recorder"
    fastest = F16
    tile = 1
    blocking = ((2, 2, 2, 2),)

    def __init__(self) -> None:
        self.allocated = 0
        self.ran: Counter[tuple[Trace, int]] = Counter()

    def layout(self, element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
        return Layout.dense(element, columns), columns * element.components

    def bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        return lambda: self.ran.update([(trace, sites.count)])

    def free_bytes(self) -> int:
        return 2**40

    def empty(self, length: int, dtype: Any) -> Any:
        array = super().empty(length, dtype)
        self.allocated += array.nbytes
        return array


class _Unfilled(WilsonClover):
    """The operator with fields of the right shapes. Filling them is no part of an iteration."""

    def links(self, precision: Type, columns: int) -> HopLinks:
        return self.shared.get(precision, lambda: HopLinks(Field.empty(self.lattice, Form.WHOLE.value, precision)))

    def site_inverse(self, precision: Type) -> SiteMatrix:
        return self.memo.get(precision, lambda: SiteMatrix(Field.empty(self.lattice, HERMITIAN_BLOCKS, precision)))


def _method(work: str, D: WilsonClover, precision: Type, columns: int) -> Method:
    M = D.even_odd.bind(widest([F32, precision]), columns)
    if work == "cg":
        return NormalEquations(M)
    roots = [1 + 1j] * DEGREE  # run-time numbers: their values do not change the kernels
    return BiCGStab(M, PolynomialInverse(D.even_odd.bind(precision, columns), roots), DEGREE)


def _launch(trace: Trace, times: float, coverage: float) -> Launch:
    slots: Counter[Type] = Counter()
    for node in trace.nodes:
        slots[node.type] += 2 * bool(node.flops) * trace.times(node)
    dtype = next((name for name, kind in PRECISIONS.items() if kind is slots.most_common(1)[0][0]), "fp32")
    stores = [node for node in trace.nodes if node.op == "store" and trace.storages[node.attr[0]].per_site]
    loads = (node for access, nodes in trace.loads.items() if access.site.op == "neighbour" for node in nodes)
    neighbours = sum({node.attr: node.type.bytes * trace.times(node) for node in loads}.values())
    # The same cut that a run under MPI sends. All eight directions are alike.
    parcels = Stencil(trace, lambda displacement: displacement[0] > 0).parcels if trace.displacements else []
    written, halo = sum(node.type.bytes * trace.times(node) for node in stores), UNIT * sum(p.units for p in parcels)
    return Launch(
        trace,
        times,
        coverage,
        dtype,
        slots.total(),
        written,
        neighbours,
        halo,
        len(trace.sums) * trace.columns * F64.bytes,
    )


@cache
def record(work: str, precision: str = "fp32", columns: int = 12) -> Workload:
    """One hop on one parity, or one iteration of a solver with the clover term."""
    if work not in WORKS:
        raise InputError(f"the work must be one of {', '.join(WORKS)}, not {work!r}")
    if precision not in PRECISIONS or (work, precision) == ("cg", "fp16"):
        raise InputError(f"the precision must be fp32, fp64 or, except for cg, fp16, not {precision!r}")
    whole_number("the number of columns", columns, 1, MOST_COLUMNS)
    device, kind, repeats = _Recorder(), PRECISIONS[precision], 1
    lattice = Lattice((2, 2, 2, 2), device)
    D = _Unfilled(GaugeField.empty(lattice), kappa=0.125, csw=1)
    D.update()
    device.ran.clear()
    if work == "hop":
        D.hop(Field.empty(lattice.parity[ODD], SPINOR, kind, columns))
    else:
        # A solve also keeps its source, its solution and the operator in double precision.
        Field.empty(lattice, SPINOR, F64, 2 * columns), D.links(F64, columns), D.site_inverse(F64)
        method = _method(work, D, kind, columns)
        device.ran.clear()
        repeats = method.advance()
    launches = (
        _launch(trace, count / repeats, sites / lattice.volume if sites > 1 else 0)
        for (trace, sites), count in device.ran.items()
    )
    return Workload(tuple(launches), device.allocated / lattice.volume)
