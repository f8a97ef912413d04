"""Whole jobs as programs over many simulated chips, with real values."""
