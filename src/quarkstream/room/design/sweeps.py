"""Values of a parameter as a user types them, and the parameters that an answer depends on most."""

import tomllib
from collections.abc import Callable
from math import log
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.design.changes import changed, speeds

USUAL_STEPS = 7
MOST_STEPS = 200
NUDGE = 1.25


def _steps(text: str) -> list[Any]:
    ends, _, count = text.partition(":")
    first, last = (float(end) for end in ends.split(".."))
    if not 2 <= (steps := int(count or USUAL_STEPS)) <= MOST_STEPS:
        raise InputError(f"a sweep has 2 to {MOST_STEPS} steps, not {steps}")
    values = (np.geomspace if min(first, last) > 0 else np.linspace)(first, last, steps).tolist()
    is_whole = ends.replace("..", "").isdigit()
    return list(dict.fromkeys(round(value) if is_whole else float(f"{value:.4g}") for value in values))


def read_setting(text: str) -> tuple[str, list[Any]]:
    """From `name=value`, `name=a,b,c` or `name=first..last:steps`. Values are written as in TOML."""
    name, _, given = (part.strip() for part in text.partition("="))
    try:
        values = _steps(given) if ".." in given else tomllib.loads(f"values = [{given}]")["values"]
    except InputError:
        raise
    except ValueError:
        values = [given] if given.isalpha() else []
    if not values:
        raise InputError(f"a setting is section.key=value, =a,b,c or =first..last:steps, not {text!r}")
    return name, values


def sensitivities(question: Callable[[Machine], float], machine: Machine | str) -> dict[str, float]:
    """For each parameter that matters, the percent by which the answer grows if it is one percent worse."""
    machine = load_machine(machine)
    usual, found, parameters = question(machine), {}, speeds(machine)
    for done, each in enumerate(parameters if usual else (), 1):
        try:
            answer = question(changed(machine, {each.name: each.slowed(NUDGE)}))
        except (InputError, OutOfMemoryError):  # the job no longer fits
            answer = np.inf
        found[each.name] = log(answer / usual, NUDGE)
        progress.report("sensitivities", done / len(parameters))
    return {name: found[name] for name in sorted(found, key=lambda name: -abs(found[name])) if abs(found[name]) > 0.005}
