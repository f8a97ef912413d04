"""When an automatic thermalisation ends."""

import numpy as np
import pytest
from hmc_checks import field_with
from scipy.signal import lfilter

import quarkstream as qs
from quarkstream.hmc.settling import has_settled
from quarkstream.hmc.tuner import STAGES

TIME = np.arange(1.0, STAGES[-1] + 1)


def ends(gap, tau):
    """For histories that are `gap` standard deviations from equilibrium, where they decorrelate in `tau`."""
    keep = np.exp(-1 / tau)
    noise = lfilter([np.sqrt(1 - keep**2)], [1, -keep], np.random.default_rng(1).normal(size=(200, len(TIME))))
    return np.array([next(done for done in STAGES if has_settled(one[:done])) for one in gap + noise])


@pytest.mark.parametrize(
    ("gap", "tau"),
    [(300 * np.exp(-TIME / 5), 5), (300 * np.exp(-TIME / 40), 40), (150 / TIME, 10), (-30 * np.exp(-TIME / 25), 25)],
    ids=["fast", "slow", "power", "from below"],
)
def test_what_is_left_of_the_start_is_within_the_fluctuations(gap, tau):
    left = abs(gap[ends(gap, tau) - 1])
    assert np.median(left) < 1 and np.mean(left > 2) < 0.1


def test_a_chain_in_equilibrium_is_not_kept_waiting():
    assert np.mean(ends(0 * TIME, 2)) < 60


def test_every_history_must_have_settled():
    steady = np.random.default_rng(1).normal(size=60)
    assert has_settled(steady, steady) and not has_settled(steady, steady + TIME[:60] / 10)


def test_its_trajectories_are_long_ones_in_the_same_steps():
    def chain(length, steps, thermalisation):
        plan, gauge = qs.Plan((qs.Level(("gauge",), steps),)), qs.GaugeAction(5.7)
        return qs.HMC(field_with("periodic"), gauge, seed=1, length=length, thermalisation=thermalisation, plan=plan)

    assert chain(0.5, 3, None).step().plaquette == pytest.approx(chain(2.0, 12, 9).step().plaquette, abs=1e-12)
