"""Machines with some parameters changed. A parameter's name is its dotted path in the file."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from quarkstream.dataflow.machine import Machine, load_machine, machine_from_table
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.parameters import MARKS, unmarked
from quarkstream.errors import InputError
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.money import running_cost

_SHARES = re.compile(r"efficiency|share_of|steady_share")
_RATES = re.compile(r"per_second|per_cycle|clock_ghz|teraflops|gigaflops|multiprocessors|^(scratchpad|shared)\.bytes$")
_DELAYS = re.compile(r"latency|_cycles$|microseconds|get_spread|_passes|(header|control|encryption)_bytes")
_WHOLE = re.compile(r"bytes$|macs_per_cycle|multiprocessors")


class Parameter(NamedTuple):
    """A number, or a list of numbers, of which more is plainly better or plainly worse."""

    name: str
    value: Any
    mark: str  # empty for a bare value

    def slowed(self, factor: float) -> Any:
        """The value that makes its part of the machine `factor` times slower."""

        def slow(number: float) -> float:
            number = number * factor if _DELAYS.search(self.name) else number / factor
            if _WHOLE.search(self.name):
                return round(number)
            return min(1, number) if _SHARES.search(self.name) else number

        return list(map(slow, self.value)) if isinstance(self.value, list) else slow(self.value)


def _leaves(entry: Any, name: str, mark: str) -> Iterator[Parameter]:
    value, own = unmarked(entry)
    mark = mark if value is entry else own
    if not isinstance(value, dict):
        yield Parameter(name, value, mark)
        return
    for key, inner in value.items():
        yield from _leaves(inner, f"{name}.{key}" if name else key, mark)


def speeds(machine: Machine) -> list[Parameter]:
    """The machine's rates, delays and on-chip capacities. The rest of its file gives its structure."""
    leaves = (each for each in _leaves(machine.table, "", "") if each.value and not each.name.startswith("errors."))
    return [each for each in leaves if any(kind.search(each.name) for kind in (_SHARES, _RATES, _DELAYS))]


def changed(machine: Machine | str, values: Mapping[str, Any]) -> Machine:
    """The machine with each `section.key` set to a value, and checked as a file is."""
    machine = load_machine(machine)
    table = deepcopy(machine.table)
    for name, value in values.items():
        *path, key = name.split(".")
        if not path or not all(name.split(".")) or key in MARKS:
            raise InputError(f"a parameter is named section.key, as `describe` lists them, not {name!r}")
        inner = table
        for part in path:
            if not isinstance(inner := unmarked(inner.setdefault(part, {}))[0], dict):
                raise InputError(f"{name}: {part} is one value, and has no keys")
        inner[key] = value
    result = machine_from_table(table, machine.file)
    # These sections are read on first use, and a misspelt key must not wait for that.
    costs_of(result), running_cost(result, 1, 0), network_of(result)
    for variant in {name.split(".")[2] for name in values if name.startswith("network.variants.")}:
        network_of(result, variant)
    return result
