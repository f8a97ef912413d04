"""Leaves a unit field without quarks, as light ones would be far past their critical mass on it."""

from math import isfinite

from quarkstream import progress
from quarkstream.errors import InputError
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import Draws
from quarkstream.hmc.tuner import Tuner
from quarkstream.lattice import GaugeField

_TRAJECTORIES = 24
_FIRST_DRIFT = 0.1  # gives the field a force to probe


def roughened(dynamics: Dynamics, U: GaugeField, draws: Draws) -> GaugeField:
    space = dynamics.space
    dynamics.begin(U)
    space.draw_momenta(draws, "start")
    space.drift(_FIRST_DRIFT)
    for done in range(1, _TRAJECTORIES + 1):
        dynamics.follow(Tuner(1.0, 0.9).probed(dynamics, draws, quenched=True)[1], 1.0, quenched=True)
        dynamics.draw(draws, f"start {done}")
        dynamics.integrate()
        progress.report("leaving the unit field", done / _TRAJECTORIES)
    if not isfinite(space.kinetic_energy()):
        raise InputError("the gauge action is too steep to integrate")
    return space.gauge_field()
