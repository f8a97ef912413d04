"""`quarkstream simulate MACHINE WORKLOAD`. Each public module here is a workload, and defines `command`.

That returns its figures, which the module's `show` prints, if it has one.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._design import with_design_options
from quarkstream.cli.commands.simulate._output import print_figures

_MACHINES = (
    "sunway, maia200, a machine's TOML file, or with only a roofline a100, a100-80gb, h100, h200, b200 or tecorigin."
)
command = typer.Typer(no_args_is_help=True, rich_markup_mode=None, subcommand_metavar="WORKLOAD [ARGS]...")


@command.callback()
def simulate(
    context: typer.Context,
    machine: Annotated[str, typer.Argument(metavar="MACHINE", help=_MACHINES)],
) -> None:
    """Predict a workload's time on a simulated machine."""
    context.obj = machine


for _module in iter_modules(__path__):
    if not _module.name.startswith("_"):
        _workload = import_module(f"{__name__}.{_module.name}")
        _show = getattr(_workload, "show", print_figures)
        _plain = _module.name == "describe"
        command.command(_module.name)(_workload.command if _plain else with_design_options(_workload.command, _show))
