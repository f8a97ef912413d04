"""From results files to physics, with errors that allow for autocorrelation. docs/analysis.md has the methods."""

from quarkstream.workflow.analysis.autocorrelation import gamma_method
from quarkstream.workflow.analysis.levels import fit_levels
from quarkstream.workflow.analysis.report import Analysis, analyse

__all__ = ["Analysis", "analyse", "fit_levels", "gamma_method"]
