"""Ensemble jobs, resuming, statistics and plots."""

from quarkstream.workflow.analysis import analyse, fit_levels
from quarkstream.workflow.fitting import fit_mass
from quarkstream.workflow.hmc_history import analyse_hmc
from quarkstream.workflow.hmc_run import run_hmc
from quarkstream.workflow.merging import merge_results
from quarkstream.workflow.runner import run_job

__all__ = ["analyse", "analyse_hmc", "fit_levels", "fit_mass", "merge_results", "run_hmc", "run_job"]
