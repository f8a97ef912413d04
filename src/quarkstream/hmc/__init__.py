"""Hybrid Monte Carlo: the terms of an action, integrators, their tuning, and the chain."""

from quarkstream.hmc.chain import HMC, Trajectory
from quarkstream.hmc.plan import Level, Plan, Splitting
from quarkstream.hmc.quarks import SeaQuark

__all__ = ["HMC", "Level", "Plan", "SeaQuark", "Splitting", "Trajectory"]
