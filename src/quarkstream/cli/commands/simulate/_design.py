"""What every workload gains: --set, sweeps, --sensitivity, and a range on its answer.

A workload's `command` returns its figures, with `seconds` among them. It is called again for each other machine.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quarkstream.cli.commands.simulate._options import CHOSEN
from quarkstream.cli.commands.simulate._output import Figures, print_figures, print_sweep
from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, print_table, progress_bars
from quarkstream.errors import InputError, OutOfMemoryError

if TYPE_CHECKING:
    from quarkstream.dataflow import Machine

_ONCE = ("plot", "trace", "export", "check")  # options that only the first call follows
_SET = "Change a parameter of the machine. One may be swept, as A,B,C or FIRST..LAST:STEPS."


def _shared_options(
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help=_SET)] = None,
    sensitivity: Annotated[bool, typer.Option("--sensitivity", help="Rank the parameters by their effect.")] = False,
    ranges: Annotated[bool, typer.Option("--range/--no-range", help="Give ranges, from two more runs.")] = True,
    as_json: Json = False,
) -> None:
    """Only its signature is used."""


class _Question:
    def __init__(self, command: Callable[..., Figures], context: typer.Context, options: dict[str, Any]) -> None:
        self.command, self.context, self.options = command, context, options

    def ask(self, machine: Machine, first: bool = False, **fixed: Any) -> Figures:
        self.context.obj = machine
        skipped = {} if first else {name: None for name in _ONCE if name in self.options}
        return self.command(self.context, **self.options | skipped | fixed)

    def answer(self, machine: Machine, first: bool, ranges: bool, sensitivity: bool) -> Figures:
        """What the workload chose by a search stays fixed for its range and sensitivities."""
        from quarkstream.room.design.ranges import extremes, spread
        from quarkstream.room.design.sweeps import sensitivities

        result = self.ask(machine, first)
        chosen = self.context.meta.get(CHOSEN, {})
        if ranges:
            found = spread(result, *(self.ask(each, **chosen) for each in extremes(machine))) or {}
            result["range"] = {"seconds": [result["seconds"]] * 2} | found
        if sensitivity:
            result["sensitivity"] = sensitivities(lambda each: self.ask(each, **chosen)["seconds"], machine)
        return result


def _sweep(question: _Question, machine: Machine, name: str, values: list[Any], **wanted: bool) -> Figures:
    from quarkstream.room.design.changes import changed

    if given := [option for option in ("trace", "export") if question.options.get(option)]:
        raise InputError(f"--{given[0]} is for one machine, not for a sweep")
    points, refusals = [], {}
    for value, each in [(value, changed(machine, {name: value})) for value in values]:
        try:
            points.append({"value": value} | question.answer(each, False, **wanted))
        except (InputError, OutOfMemoryError) as refusal:
            refusals[str(value)] = refusal
    if not points:
        raise next(iter(refusals.values()))
    if plot := question.options.get("plot"):
        _plot_sweep(plot, name, points)
    refused = {value: str(refusal) for value, refusal in refusals.items()}
    return {"machine": machine.name, "simulated": True, "parameter": name, "sweep": points, "refused": refused}


def _plot_sweep(path: Path, name: str, points: list[Figures]) -> None:
    from quarkstream.dataflow.plots import log_axes

    values, first = [point["value"] for point in points], points[0]
    with log_axes(path, f"{first.get('workload', '')} on {first['machine']}", name, "seconds") as axes:
        if not all(type(value) in (int, float) and value > 0 for value in values):
            axes.set_xscale("linear")
            values = list(map(str, values))
        axes.plot(values, [point["seconds"] for point in points], "o-", label="predicted")
        if "range" in first:
            axes.fill_between(values, *zip(*(point["range"]["seconds"] for point in points)), alpha=0.2, label="range")


def _set_machine(name: str, settings: list[str], variant: str | None) -> tuple[Machine, dict[str, list[Any]]]:
    """The machine with its single values set, and the parameter that has several, if any."""
    from quarkstream.dataflow.network.section import network_of
    from quarkstream.room.design.changes import changed
    from quarkstream.room.design.sweeps import read_setting

    given = dict(map(read_setting, settings))
    if variant:  # its keys would hide those of [network]
        network_of(name, variant)
        given = {re.sub(r"^network\.(?=[^.]+$)", f"network.variants.{variant}.", key): x for key, x in given.items()}
    swept = {key: values for key, values in given.items() if len(values) > 1}
    if len(swept) > 1:
        raise InputError(f"one parameter can be swept at a time, not {' and '.join(swept)}")
    return changed(name, {key: values[0] for key, values in given.items()}), swept


def with_design_options(
    command: Callable[..., Figures], show: Callable[[Figures], None] = print_figures
) -> Callable[..., None]:
    @wraps(command)
    def run(
        context: typer.Context, settings: list[str] | None, sensitivity: bool, ranges: bool, as_json: bool, **own: Any
    ) -> None:
        machine, swept = _set_machine(context.obj, settings or [], own.get("variant"))
        question = _Question(command, context, own)
        with progress_bars():
            if swept:
                result = _sweep(question, machine, *swept.popitem(), ranges=ranges, sensitivity=sensitivity)
            else:
                result = question.answer(machine, True, ranges, sensitivity)
        if as_json:
            return print_json(result)
        ranked = result.pop("sensitivity", None)
        (print_sweep if "sweep" in result else show)(result)
        if ranked is not None:
            print_table(("parameter", "% slower if it is 1% worse"), ((key, f"{x:.2f}") for key, x in ranked.items()))

    own, shared = (inspect.signature(each, eval_str=True).parameters for each in (command, _shared_options))
    run.__signature__ = inspect.Signature([*own.values(), *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {name: each.annotation for name, each in {**own, **shared}.items()}
    return run
