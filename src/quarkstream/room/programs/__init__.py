"""Whole jobs as programs over many simulated chips, with real values."""

from quarkstream.room.programs.collectives import run_collective
from quarkstream.room.programs.experts import run_experts
from quarkstream.room.programs.split import run_split

__all__ = ["run_collective", "run_experts", "run_split"]
