"""How far off an answer may be: the same question, asked of a fast and of a slow version of the machine."""

from collections.abc import Callable
from typing import Any

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.parameters import read_section
from quarkstream.errors import InputError
from quarkstream.room.cost.card import Errors
from quarkstream.room.design.changes import changed, speeds

DOUBT = 2  # an assumed value may be wrong by this factor either way


def extremes(machine: Machine) -> tuple[Machine, Machine]:
    """All assumed values of a simulated chip at their best and worst, or the known errors of a roofline machine."""
    if machine.parts:
        assumed = [each for each in speeds(machine) if each.mark == "assumed"]
        fast, slow = ({each.name: each.slowed(factor) for each in assumed} for factor in (1 / DOUBT, DOUBT))
        return changed(machine, fast), changed(machine, slow)
    errors = vars(read_section(Errors, machine.table.get("errors", {}), machine.file, "errors"))
    if any(len(pair) != 2 for pair in errors.values()):
        raise InputError(f"{machine.file}: each entry of [errors] is a low and a high factor")
    collectives = errors.pop("collectives")
    links = [each for each in speeds(machine) if each.name.startswith("network.") and not each.name.endswith("bytes")]
    given = machine.table.get("sustained", {}).get("slowdown", {})
    fast, slow = (
        {f"sustained.slowdown.{kind}": pair[end] * given.get(kind, 1) for kind, pair in errors.items()}
        | {each.name: each.slowed(collectives[end]) for each in links}
        for end in (0, 1)
    )
    return changed(machine, fast), changed(machine, slow)


def spread(answer: Any, *others: Any) -> Any:
    """The least and greatest of each figure that differs between the answers, nested as they are. Else None."""
    if isinstance(answer, dict) and all(isinstance(other, dict) for other in others):
        inner = {key: spread(value, *(other.get(key) for other in others)) for key, value in answer.items()}
        return {key: value for key, value in inner.items() if value} or None
    if isinstance(answer, list) and all(isinstance(other, list) and len(other) == len(answer) for other in others):
        items = [spread(*alike) for alike in zip(answer, *others)]
        return items if any(items) and isinstance(answer[0], dict) else None
    values = [answer, *others]
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return [min(values), max(values)] if min(values) < max(values) else None
    return None


def range_of(question: Callable[[Machine], float], machine: Machine | str) -> tuple[float, float]:
    """The least and greatest answer."""
    machine = load_machine(machine)
    answers = [question(each) for each in (machine, *extremes(machine))]
    return min(answers), max(answers)
