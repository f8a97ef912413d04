"""quarkstream simulate MACHINE describe"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.commands.simulate._options import machine_of
from quarkstream.cli.options import Json, output_file
from quarkstream.cli.output import print_json, print_table
from quarkstream.errors import InputError
from quarkstream.files import atomic_path


def command(
    context: typer.Context,
    copy: Annotated[
        Path | None,
        typer.Option(metavar="NEW.toml", callback=output_file, help="Copy the machine's file, to change it."),
    ] = None,
    as_json: Json = False,
) -> None:
    """The machine's parameters. Each is marked as published, fitted or assumed."""
    machine = machine_of(context)
    if copy:
        if copy.exists():
            raise InputError(f"--copy {copy} exists already")
        with atomic_path(copy) as temporary:
            temporary.write_bytes(Path(machine.file).read_bytes())
    if as_json:
        parameters = {name: {"value": value, "mark": mark} for name, value, mark in machine.parameters()}
        print_json({"machine": machine.name, "roofline": vars(machine.roofline), "parameters": parameters})
    else:
        print(machine.description or machine.name)
        print_table(("parameter", "value", "mark"), machine.parameters())
