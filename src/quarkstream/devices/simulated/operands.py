"""What tiling needs to know about a kernel: its arrays, and whether the cores can run it at all."""

from functools import lru_cache
from typing import NamedTuple

from quarkstream.dataflow.chip import Chip
from quarkstream.kernel.ir import F16, F32, F64, widest
from quarkstream.kernel.storage import Layout, Storage
from quarkstream.kernel.trace import Displacement, Trace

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


def _lookups(trace: Trace) -> set[int]:
    return {access.slot for access in trace.loads if access.site.op not in ("site", "neighbour")}


def _obstacle(trace: Trace, one_parity: bool) -> str | None:
    if any(not trace.storages[slot].per_site for slot in trace.written):
        return "updates coefficients"
    if any(access.site.op != "site" for access in trace.stores):
        return "writes at computed places"
    lookups = _lookups(trace)
    for access in (*trace.loads, *trace.stores):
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
    return None if tiled(trace).operands else "uses no field"


def host_reason(trace: Trace, chip: Chip, one_parity: bool) -> str | None:
    """Why this kernel is the host's work, if it is."""
    if reason := _obstacle(trace, one_parity):
        return reason
    kernel = tiled(trace)
    if kernel.dtype not in chip.vector.flops_per_cycle:
        return f"needs {kernel.dtype}, which the cores lack"
    sizes = [operand.site_bytes // operand.planes for operand in kernel.operands]
    if any(size % chip.scratchpad.alignment for size in (4, *sizes)):
        return "moves pieces that are too small for the DMA's alignment"
    return None


@lru_cache(maxsize=256)
def tiled(trace: Trace) -> TiledKernel:
    operands, storages, lookups = [], list(trace.storages), _lookups(trace)
    for slot, storage in enumerate(trace.storages):
        reads = {access.site.attr or HERE for access in trace.loads if access.slot == slot}
        if slot in lookups or not (reads or slot in trace.written):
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
        Trace(trace.name, trace.nodes, tuple(storages), trace.columns),
        tuple(operands),
        tuple(sorted(lookups)),
        tuple(trace.summed),
        _dtype(trace),
        sum(trace.times(node) for node in trace.by_site if node.flops),
    )
