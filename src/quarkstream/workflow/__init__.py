"""Ensemble jobs, resuming, statistics and plots."""

from quarkstream.workflow.analysis import analyse
from quarkstream.workflow.runner import run_job
from quarkstream.workflow.fitting import fit_mass

__all__ = ["analyse", "fit_mass", "run_job"]
