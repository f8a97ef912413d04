"""Which transfers a machine can make."""

from collections.abc import Sequence
from typing import Protocol

from quarkstream.dataflow.chip import Chip
from quarkstream.dataflow.faults import Fault, Misalignment, Overflow
from quarkstream.dataflow.memory import Level, Memory, Region


class PlacedCore(Protocol):
    """What the rules and the prices need to know of a core."""

    chip: Chip
    id: int
    group: int
    row: int
    column: int
    scratchpad: Memory


def check_shapes(core: PlacedCore, targets: Sequence[Region], source: Region) -> None:
    pad = core.chip.scratchpad
    for region in (source, *targets):
        if region.memory.table is not core.scratchpad.table:
            raise Fault(f"{region} belongs to another program")
        if region.memory.node != core.scratchpad.node:
            raise Fault(f"{core} reaches {region} only by write, or by send and receive")
        if region.nbytes != source.nbytes:
            raise Overflow(f"{region} has {region.nbytes} bytes, but {source} has {source.nbytes}")
        if region.low_bits % pad.alignment:
            raise Misalignment(f"the address, length and stride of {region} must be multiples of {pad.alignment} bytes")
        if region.count > 1 and region.memory.level == Level.SCRATCHPAD and not pad.strided:
            raise Fault(f"{region} is strided, which only the main-memory side of a transfer may be")


def check_dma(core: PlacedCore, near: Sequence[Region], far: Region) -> None:
    check_shapes(core, near, far)
    for region in near:
        memory = region.memory
        if memory.level >= far.memory.level or memory.level != near[0].memory.level:
            raise Fault(f"a get moves data towards the cores and a put away: neither joins {region} and {far} this way")
        if len(near) == 1 and memory.level == Level.SCRATCHPAD and memory is not core.scratchpad:
            raise Fault(f"the DMA of {core} cannot reach {region}")


def check_copy(core: PlacedCore, targets: Sequence[Region], source: Region) -> None:
    check_shapes(core, targets, source)
    chip = core.chip
    for region in (source, *targets):
        if region.memory.level is not Level.SCRATCHPAD:
            raise Fault(f"a copy joins two scratchpads: use get or put for {region}")
        if region.memory.owner // chip.group_size != core.group and not chip.cluster_network:
            raise Fault(f"{core} can copy only inside its group, and {region} is outside it")
    if source.memory is not core.scratchpad and [target.memory for target in targets] != [core.scratchpad]:
        raise Fault(f"{core} can copy only from or to its own scratchpad, not from {source} to {targets[0]}")


def check_multicast(core: PlacedCore, targets: Sequence[Region]) -> None:
    receivers = {target.memory.owner for target in targets}
    if not targets or len(receivers) < len(targets):
        raise Fault("a multicast needs one target in each receiver")
    chip = core.chip
    if chip.mesh.any_multicast:
        return
    first, columns = core.group * chip.group_size, chip.cores.columns
    group = range(first, first + chip.group_size)
    row, column = group[core.row * columns :][:columns], group[core.column :: columns]
    if not any(all(receiver in line for receiver in receivers) for line in (row, column)) and (
        receivers | {core.id} != set(group)
    ):
        raise Fault(f"{core} can multicast only within its row, within its column, or to its whole group")
