"""An event-driven simulator of scratchpad machines, with real values, timing and fault reports. No physics."""

from quarkstream.dataflow.core import Core
from quarkstream.dataflow.dtypes import data_type, mx_quantise
from quarkstream.dataflow.faults import Deadlock, Fault, Misalignment, Overflow, Race, UnwrittenRead
from quarkstream.dataflow.host import Host
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.memory import Memory, Region
from quarkstream.dataflow.network.packets import Conditions
from quarkstream.dataflow.node import Node
from quarkstream.dataflow.processor import Semaphore, Tally
from quarkstream.dataflow.program import Program
from quarkstream.dataflow.run import Run

__all__ = [
    "Conditions", "Core", "Deadlock", "Fault", "Host", "Machine", "Memory", "Misalignment", "Node", "Overflow",
    "Program", "Race", "Region", "Run", "Semaphore", "Tally", "UnwrittenRead", "data_type", "load_machine",
    "mx_quantise",
]  # fmt: skip
