"""What tiling needs to know about a kernel: its arrays, and whether the cores can run it at all."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from quarkstream.dataflow.chip import Chip
from quarkstream.devices.simulated.gathers import Gather, find_gathers, redirected
from quarkstream.kernel.ir import F16, F32, F64, widest
from quarkstream.kernel.storage import Layout, Storage
from quarkstream.kernel.trace import Access, Displacement, Trace

HERE: Displacement = (0, 0, 0, 0)
_DTYPES = {F16: "fp16", F32: "fp32", F64: "fp64"}


class Operand(NamedTuple):
    """A field that a kernel uses. Transfers move whole sites."""

    slot: int
    site_bytes: int
    reads: tuple[Displacement, ...]  # a field that is written only in part is read first
    is_written: bool
    planes: int  # over 1 if each component is an array of its own
    plane_pitch: int


class TiledKernel(NamedTuple):
    trace: Trace  # with the layouts that its arrays have in a scratchpad
    operands: tuple[Operand, ...]
    gathers: tuple[Gather, ...]
    lookups: tuple[int, ...]  # the slots that every core holds whole: Scalars, and tables read at computed indices
    sums: tuple[int, ...]  # the slots of the Scalars that it adds up
    dtype: str
    instructions: int  # of arithmetic, for each site

    def site_bytes(self, slot: int) -> int:
        storage = self.trace.storages[slot]
        return _numbers(storage) * storage.type.bytes


def _numbers(storage: Storage) -> int:
    return storage.element.components * storage.columns


def _is_dense(storage: Storage) -> bool:
    layout = storage.layout
    last = max(layout.offsets) + layout.column_address(storage.columns - 1)
    return layout.tile == 1 and layout.tile_stride == _numbers(storage) == last + 1


def _is_planar(storage: Storage) -> bool:
    layout, components = storage.layout, storage.element.components
    planes = tuple(component * layout.offsets[-1] // max(components - 1, 1) for component in range(components))
    return storage.columns == layout.tile == layout.tile_stride == 1 and layout.offsets == planes


def _dtype(trace: Trace) -> str:
    """Coefficients that all sites share do not count: the host rounds them."""
    return _DTYPES[widest([node.type for node in trace.by_site if node.type.is_float] or [F32])]


def _others(accesses: Iterable[Access], gathers: Sequence[Gather]) -> list[Access]:
    gathered = {gather.access for gather in gathers}
    return [access for access in accesses if access not in gathered]


def _lookups(trace: Trace, gathers: Sequence[Gather]) -> set[int]:
    return {access.slot for access in _others(trace.loads, gathers) if access.site.op not in ("site", "neighbour")}


def _obstacle(trace: Trace, one_parity: bool, gathers: Sequence[Gather]) -> str | None:
    if any(not trace.storages[slot].per_site for slot in trace.written):
        return "updates coefficients"
    if HERE in trace.displacements:
        return "runs over a list of sites"
    others, scattered = _others((*trace.loads, *trace.stores), gathers), {g.source for g in gathers if g.is_written}
    if any(access.site.op != "site" for access in _others(trace.stores, gathers)):
        return "writes at computed places"
    if any(access.slot in scattered for access in others):
        return "uses a field that it also writes at computed places"
    lookups = _lookups(trace, gathers)
    for access in others:
        storage, is_field = trace.storages[access.slot], access.site.op in ("site", "neighbour")
        is_read_field = is_field and access.slot not in trace.written
        if storage.per_site and not _is_dense(storage) and not (is_read_field and _is_planar(storage)):
            return "converts a layout"
        if is_field and access.slot in lookups:
            return "reads a field at computed places"
        is_shared = access.site.op == "neighbour" and not (one_parity and sum(access.site.attr) % 2)
        if is_shared and access.slot in trace.written:
            return "reads neighbours that it also writes"
    for node in trace.nodes:
        values = node.args[1:] if node.op in ("load", "store") else node.args
        if any(arg.op in ("site", "neighbour") for arg in values):
            return "computes with site indices"
    return None


def host_reason(trace: Trace, chip: Chip, one_parity: bool, knows_places: bool) -> str | None:
    """Why this kernel is the host's work, if it is."""
    if reason := _obstacle(trace, one_parity, gathers_of(trace) if knows_places else ()):
        return reason
    kernel = tiled(trace, knows_places)
    if not kernel.operands:
        return "uses no field"
    if kernel.dtype not in chip.vector.flops_per_cycle:
        return f"needs {kernel.dtype}, which the cores lack"
    sizes = [operand.site_bytes // operand.planes for operand in kernel.operands]
    sizes += [size for gather in kernel.gathers for size in (gather.pitch, *chain(*gather.runs))]
    if any(size % chip.scratchpad.alignment for size in (4, *sizes)):
        return "moves pieces that are too small for the DMA's alignment"
    return None


gathers_of = lru_cache(maxsize=1024)(find_gathers)


@lru_cache(maxsize=256)
def tiled(trace: Trace, knows_places: bool = False) -> TiledKernel:
    """With `knows_places`, the values of its tables are at hand, so that transfers can follow them."""
    gathers = gathers_of(trace) if knows_places else ()
    operands, storages, lookups = [], list(trace.storages), _lookups(trace, gathers)
    loads, written = _others(trace.loads, gathers), {access.slot for access in _others(trace.stores, gathers)}
    for slot, storage in enumerate(trace.storages):
        reads = {access.site.attr or HERE for access in loads if access.slot == slot}
        if slot in lookups or not (reads or slot in written):
            continue
        is_overwritten = any(
            access.slot == slot
            and len(stores) == storage.element.components
            and (storage.columns == 1 or (access.column.op == "column" and storage.columns == trace.columns))
            for access, stores in trace.stores.items()
        )
        if slot in trace.written and not is_overwritten:
            reads.add(HERE)
        planes, pitch = 1, 0
        if not _is_dense(storage):
            planes, pitch = storage.element.components, storage.layout.offsets[1] * storage.type.bytes
            storages[slot] = storage._replace(layout=Layout.dense(storage.element))
        size = _numbers(storage) * storage.type.bytes
        operands.append(Operand(slot, size, tuple(sorted(reads)), slot in trace.written, planes, pitch))
    return TiledKernel(
        Trace(trace.name, redirected(trace, gathers), (*storages, *(g.storage for g in gathers)), trace.columns),
        tuple(operands),
        gathers,
        tuple(sorted(lookups)),
        tuple(trace.summed),
        _dtype(trace),
        sum(trace.times(node) for node in trace.by_site if node.flops),
    )
