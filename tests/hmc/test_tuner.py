"""What the tuner makes of light quarks: near-zero modes, and the spikes in dH that they cause."""

from dataclasses import replace

import pytest
from hmc_checks import field_with

import quarkstream as qs
from quarkstream.gauge.links import Links
from quarkstream.gauge.su3 import ALGEBRA
from quarkstream.hmc import model
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.ordinary import on_an_ordinary_field
from quarkstream.hmc.phase_space import Draws, copy_all
from quarkstream.hmc.probing import Probe
from quarkstream.hmc.tolerances import find_force, tolerances_of
from quarkstream.hmc.tuner import Tuner

CRITICAL = -0.867  # the mass at which the field below has its lowest modes


@pytest.fixture
def dynamics(device):
    quark = qs.SeaQuark(2, lambda V: qs.WilsonClover(V, mass=CRITICAL, boundary=(1, 1, 1, 1)))
    return Dynamics(field_with("periodic", device, (8, 8, 8, 8), sigma=0.3), qs.GaugeAction(5.6), {"q": quark})


@pytest.mark.parametrize(("multigrid", "allowed"), [(0, 0.15), (1, 0.006)])
def test_tolerances_keep_the_force_of_low_modes(dynamics, multigrid, allowed):
    space = dynamics.space
    term = dynamics.quarks["q"].split(qs.Splitting((CRITICAL + 0.2,), multigrid=multigrid))[0]
    term.draw(Draws(1, 0))
    exact = Links(space.lattice, qs.F64, ALGEBRA)
    tol, adjoint_tol = tolerances_of(dynamics, term, exact)
    assert adjoint_tol > 5 * tol

    term.draw(Draws(1, 1))
    find_force(dynamics, term, 1e-11, None)
    copy_all(exact, space.momenta)

    def error(*tolerances):
        find_force(dynamics, term, *tolerances)
        return space.square(space.momenta, exact) ** 0.5

    assert error(tol, adjoint_tol) < allowed < error(300 * tol, adjoint_tol)


def probe_of(name, force, rate, stiffness, frequency, cost):
    return Probe(name, force, rate, stiffness, frequency, cost, 5e4, 1e-6, None, 0)


GAUGE = probe_of("gauge", 3000, 2.5, 0, 0, 2e4)
LADDER = [probe_of("q.0", 18, 8, 1.3e4, 8.6, 6e5), probe_of("q.1", 68, 3.5, 1.2e4, 8.1, 2.5e5)]
PLAN = qs.Plan((qs.Level(("q.0", "q.1"), 8), qs.Level(("gauge",))))


def steps_after(probes, history):
    tuner, plan = Tuner(1.0, 0.85, (GAUGE, *probes)), PLAN
    plan = tuner.steps(plan)
    for done, delta_h in enumerate(history, 10):
        tuner = tuner.after(plan, delta_h, done)
    return tuner.steps(plan).levels[0].steps


def test_a_near_zero_mode_in_a_probe_does_not_multiply_the_steps():
    exceptional = replace(LADDER[0], force=450, rate=900, stiffness=7e11, frequency=600)
    tamed = on_an_ordinary_field([exceptional, LADDER[1]], [])
    assert steps_after(tamed, []) <= 2 * steps_after(LADDER, [])
    assert list(on_an_ordinary_field(LADDER, [])) == LADDER


def test_a_hard_or_mild_lightest_rung_counts_once_two_stages_have_seen_it():
    mild = [replace(LADDER[0], rate=3, stiffness=100, frequency=2), LADDER[1]]
    for now, earlier, rate in [(LADDER, mild, 3.5), (mild, LADDER, 3.5), (LADDER, LADDER, 8), (mild, mild, 3)]:
        assert on_an_ordinary_field(now, earlier)[0].rate == pytest.approx(rate)


# Probes of 2+1 stout clover flavours, scaled to 24³×48.
STOUT = [
    probe_of("gauge", 7900, 2.82, 1.6e5, 2.88, 1.5e4),
    probe_of("light.0", 30, 2.49, 120, 1.84, 1.4e6),
    probe_of("light.1", 163, 2.74, 4400, 4.39, 5.3e5),
    probe_of("light.2", 980, 2.47, 2.1e4, 4.52, 1.5e5),
    probe_of("strange.rational", 550, 2.2, 7200, 4.48, 7.5e5),
]


@pytest.mark.parametrize("harder", [2, 5, 100])
def test_a_near_zero_mode_at_one_stage_keeps_the_fourth_order_integrator(harder):
    lightest = replace(STOUT[1], force=90 * harder, rate=2.49 * harder, stiffness=120 * harder**4, frequency=3 * harder)
    exceptional = [STOUT[0], lightest, *STOUT[2:]]
    for now, earlier in [(exceptional, STOUT), (STOUT, exceptional)]:
        outermost = model.best_levels(on_an_ordinary_field(now, earlier), 1.0, 0.3)[0]
        assert (outermost.scheme, outermost.steps) == ("force-gradient", 5)


def test_one_spike_barely_raises_the_steps_and_many_do():
    ordinary = [0.2, -0.3, 0.1, 0.25, -0.2]
    usual = steps_after(LADDER, ordinary)
    assert steps_after(LADDER, [*ordinary, 20.0]) <= usual + 1
    assert steps_after(LADDER, [*ordinary, 20.0, 9.0, 5.0, 7.0]) > usual + 1
