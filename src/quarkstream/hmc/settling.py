"""Says when a chain has reached equilibrium."""

from collections.abc import Sequence

import numpy as np

from quarkstream.gauge import gradient_flow
from quarkstream.hmc.tuner import STAGES
from quarkstream.lattice import GaugeField

_LEAST = 40  # trajectories, as the tuner needs that many
_LONG = 2.0  # slow modes diffuse, so they relax nearly twice as fast in trajectories of this length as of 1
_FLOW_STEP, _FLOW_TIME = 0.1, 2.0


def repeats(length: float) -> int:
    """How many trajectories of this length, end to end, make a long one."""
    return min(max(round(_LONG / length), 1), 8)


def flowed_energy(U: GaugeField) -> float:
    """It shows the slow modes, which the plaquette's noise hides."""
    until = min(min(U.lattice.dims) ** 2 / 32, _FLOW_TIME)
    return float(gradient_flow(U, _FLOW_STEP, until, measure_every=10**6).energy[-1])


def has_settled(*histories: Sequence[float]) -> bool:
    """At the end of a stage: whether none has moved since the middle third by more than it fluctuates in the last."""
    done = len(histories[0])
    if done < _LEAST or done not in STAGES:
        return False
    thirds = [np.array_split(np.asarray(history), 3) for history in histories]
    return done == STAGES[-1] or all(abs(middle.mean() - last.mean()) <= last.std() for _, middle, last in thirds)
