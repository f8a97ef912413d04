"""Reports data races, and reads of memory that nothing wrote."""

import numpy as np

from quarkstream.dataflow.conflicts import find_conflicts
from quarkstream.dataflow.events import Timeline
from quarkstream.dataflow.faults import Race, UnwrittenRead
from quarkstream.dataflow.memory import ADDRESS_BITS
from quarkstream.dataflow.ordering import first_unordered
from quarkstream.dataflow.table import NONE, Columns


def check_accesses(columns: Columns, timeline: Timeline) -> None:
    accesses, pairs, unwritten = find_conflicts(columns, timeline.order)

    def culprit(access: int) -> int:
        """The instruction that named these bytes: for the target of a message, its receive."""
        index = int(accesses.instruction[access])
        message = columns.table.messages.get(index)
        return message.receive if message and message.receive != NONE and accesses.is_write[access] else index

    def describe(access: int) -> str:
        index, region = culprit(access), columns.table.regions[accesses.region[access]]
        verb = "writes" if accesses.is_write[access] else "reads"
        return f"\n  {columns.describe(index)} {verb} {region}\n    at {columns.line(index)}"

    chip_of_memory = np.array([memory.node for memory in columns.table.memories], np.int32)
    chips = chip_of_memory[columns.regions["address"][accesses.region[pairs[:, 0]]] >> ADDRESS_BITS]
    racing = first_unordered(columns, accesses.instruction[pairs], chips)
    if racing is not None:
        earlier, later = accesses.instruction[pairs[racing]]
        gap = timeline.start[later] - timeline.finish[earlier]
        luck = f"This run's timing hid it, by {gap:,.0f} cycles." if gap >= 0 else "They overlap in this run."
        both = "".join(map(describe, pairs[racing]))
        message = f"nothing makes the second of these wait for the first to finish. {luck}{both}"
        raise Race(message, *(columns.line(culprit(access)) for access in pairs[racing]))
    if unwritten != NONE:
        line = columns.line(accesses.instruction[unwritten])
        raise UnwrittenRead(f"nothing has written all of these bytes yet.{describe(unwritten)}", line)
