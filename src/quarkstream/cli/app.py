"""Gathers the commands, and turns their errors into one line."""

import atexit
import gc
import io
import sys
import warnings
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from quarkstream import __version__
from quarkstream.cli import commands
from quarkstream.cli.output import fail, root_only
from quarkstream.errors import QuarkstreamError


def _show_version(asked: bool) -> None:
    if asked:
        print(f"quarkstream {__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def quarkstream(
        version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    ) -> None:
        """Lattice-QCD propagators and hadron correlators on GPUs and CPUs."""

    for module in iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=module.name)
        else:
            app.command(module.name)(command)
    return app


def run(arguments: list[str] | None) -> None:
    gc.set_threshold(50_000)  # imports and tracing make many lasting objects, which the collector would scan often
    atexit.register(gc.freeze)  # nor need it free them one by one as the process ends
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that the terminal's encoding lacks
    try:
        with root_only(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            build_app()(arguments, prog_name="quarkstream")
    except (QuarkstreamError, OSError, MemoryError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        fail(f"error: {' '.join(cause.split()) or type(error).__name__}")
