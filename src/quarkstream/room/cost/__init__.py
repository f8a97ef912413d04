"""The one cost model: what a kernel or a collective takes on a machine. Every workload is a sum of these."""

from functools import lru_cache

from quarkstream.dataflow.machine import Machine
from quarkstream.room.cost.card import CardCosts
from quarkstream.room.cost.chip import ChipCosts
from quarkstream.room.cost.kernels import Costs


@lru_cache(maxsize=16)
def costs_of(machine: Machine, is_steady: bool = False) -> Costs:
    """`is_steady` is for arithmetic that never pauses, under which a card lowers its clock to hold its power."""
    return ChipCosts(machine) if machine.parts else CardCosts(machine, is_steady)
