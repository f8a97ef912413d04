"""Hybrid Monte Carlo: the terms of an action, integrators, their tuning, and the chain."""
