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

WORKS = ("hop", "bicgstab", "cg", "multigrid")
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
    level: int = 0  # of multigrid, whose lattice `coverage` refers to


class Blocks(NamedTuple):
    """A block product of multigrid. It counts complex numbers, for one of the sites of its level that it covers."""

    level: int
    coverage: float
    entries: int  # of the matrices
    read: int  # of one column, as are the rest
    written: int
    dtype: str
    columns: int
    halo: int = 0  # that a site on a face needs from the neighbouring chip
    gathered: int = 0  # from all chips together

    @property
    def flops(self) -> int:
        return 8 * self.entries * self.columns

    @property
    def row_bytes(self) -> int:
        return 2 * PRECISIONS[self.dtype].bytes * self.columns


class Workload(NamedTuple):
    launches: tuple[Launch, ...]
    bytes_per_site: float  # of all its fields
    products: tuple[tuple[Blocks, float], ...] = ()  # and how often each runs
    boxes: tuple[tuple[int, ...], ...] = ()  # a chip's part of each coarse level


class Recorder(Device):
    name = "recorder"
    tile = 1
    blocking = ((2, 2, 2, 2),)

    def __init__(self, fastest: Type = F16) -> None:
        self.fastest, self.allocated = fastest, 0
        self.ran: Counter[tuple[Trace, Sites]] = Counter()

    def layout(self, element: Element, kind: Type, columns: int, tile: int) -> tuple[Layout, int]:
        return Layout.dense(element, columns), columns * element.components

    def bind(self, trace: Trace, sites: Sites, buffers: Sequence[Buffer], numbers: Sequence[float]) -> Step:
        return lambda: self.ran.update([(trace, sites)])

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


def unfilled_operator(device: Recorder, columns: int, solves: bool = True) -> WilsonClover:
    """A solve also keeps its source, its solution and the operator in double precision."""
    whole_number("the number of columns", columns, 1, MOST_COLUMNS)
    D = _Unfilled(GaugeField.empty(Lattice((2, 2, 2, 2), device)), kappa=0.125, csw=1)
    D.update()
    if solves:
        Field.empty(D.lattice, SPINOR, F64, 2 * columns), D.links(F64, columns), D.site_inverse(F64)
    device.ran.clear()
    return D


def describe_launch(trace: Trace, times: float, sites: Sites, volume: int) -> Launch:
    coverage = sites.count / volume if sites.count > 1 else 0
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
    """One hop on one parity, or one iteration of a Krylov solver with the clover term."""
    if precision not in PRECISIONS or (work, precision) == ("cg", "fp16"):
        raise InputError(f"the precision must be fp32, fp64 or, except for cg, fp16, not {precision!r}")
    device, kind, repeats = Recorder(), PRECISIONS[precision], 1
    D = unfilled_operator(device, columns, solves=work != "hop")
    if work == "hop":
        D.hop(Field.empty(D.lattice.parity[ODD], SPINOR, kind, columns))
    else:
        method = _method(work, D, kind, columns)
        device.ran.clear()
        repeats = method.advance()
    volume = D.lattice.volume
    launches = (describe_launch(trace, count / repeats, sites, volume) for (trace, sites), count in device.ran.items())
    return Workload(tuple(launches), device.allocated / volume)
