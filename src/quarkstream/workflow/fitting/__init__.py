"""Masses from correlators: correlated fits of several states, averaged over windows and models."""

from quarkstream.workflow.fitting.masses import MassFit, fit_mass

__all__ = ["MassFit", "fit_mass"]
