"""quarkstream run"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json, progress_bars


def command(
    job: Annotated[Path, typer.Argument(metavar="JOB.toml", help="The job file.")],
    device: Annotated[str | None, typer.Option(help="Overrides the job file's device.")] = None,
    as_json: Json = False,
) -> None:
    """Measure hadrons on an ensemble. A rerun does only what is left, or what was added."""
    from quarkstream.lattice.ranks import world
    from quarkstream.workflow.runner import run_job
    from quarkstream.workflow.worker import Outcome

    def show(outcome: Outcome) -> None:
        if outcome.status != "skipped":
            sys.stderr.write(f"{'error: ' * (outcome.status == 'failed')}{outcome.name}: {outcome.detail}\n")

    with progress_bars():
        report = run_job(job, device, show)
    if as_json:
        print_json(asdict(report))
    else:
        counts = f"{len(report.measured)} measured, {len(report.skipped)} done before, {len(report.failed)} failed"
        counts += f", {len(report.incomplete)} incomplete" * bool(report.incomplete)
        print(counts + f"; the results are in {report.output}" * report.output.exists())
    sys.stdout.flush()
    world().barrier()  # a launcher ends all ranks as soon as one exits with a failure
    if report.failed:
        raise typer.Exit(1)
