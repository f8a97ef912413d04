"""quarkstream merge"""

from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json


def command(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS.h5...", help="Outputs of `run`.")],
    out: Annotated[Path, typer.Option(metavar="F.h5", help="A new file, or one of those to merge.")],
    as_json: Json = False,
) -> None:
    """Join the results of jobs that measured other configurations, hadrons, quarks or positions."""
    from quarkstream.workflow.merging import merge_results

    counts = merge_results(results, out)
    if as_json:
        return print_json({"output": out, **counts})
    print(f"{out} has {counts['configurations']} configurations")
    if counts["incomplete"]:
        print(f"{counts['incomplete']} lack some measurements, which a job with this output and all their keys adds")
