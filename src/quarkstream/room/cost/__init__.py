"""The one cost model: what a kernel or a collective takes on a machine. Every workload is a sum of these."""

from functools import lru_cache

from quarkstream.dataflow.machine import Machine
from quarkstream.room.cost.card import CardCosts
from quarkstream.room.cost.chip import ChipCosts
from quarkstream.room.cost.kernels import Costs


@lru_cache(maxsize=16)
def costs_of(machine: Machine) -> Costs:
    return ChipCosts(machine) if machine.parts else CardCosts(machine)
