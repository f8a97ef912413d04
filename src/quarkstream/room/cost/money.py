"""Power, energy and price."""

from dataclasses import dataclass
from typing import Any

from quarkstream.dataflow.machine import Machine


@dataclass(frozen=True)
class _CostSection:
    watts: float | None = None
    price_per_hour: float | None = None
    currency: str = ""


def running_cost(machine: Machine, chips: int, seconds: float) -> dict[str, Any]:
    """Power, energy and price of `chips` for `seconds`. What the machine file does not give is None."""
    cost = machine.section("cost", _CostSection) if "cost" in machine.table else _CostSection()
    watts, price = cost.watts and cost.watts * chips, cost.price_per_hour and cost.price_per_hour * chips
    return {
        "watts": watts,
        "joules": watts and watts * seconds,
        "price": price and price * seconds / 3600,
        "currency": cost.currency or None,
    }
