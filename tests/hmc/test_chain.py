"""Integrators and the chain, on the gauge action alone."""

import numpy as np
import pytest
from hmc_checks import field_with
from threaded import on_ranks

import quarkstream as qs
from quarkstream.hmc.phase_space import Draws, PhaseSpace
from quarkstream.hmc.rational import power_of
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.random import RandomNumbers, fill_with_gaussians, random_key

WILSON = qs.GaugeAction.named("wilson", 5.7)


def plan(steps, scheme="omf4"):
    return qs.Plan((qs.Level(("gauge",), steps, scheme),))


@pytest.mark.parametrize(("scheme", "order"), [("leapfrog", 2), ("omf2", 2), ("omf4", 4), ("force-gradient", 4)])
def test_dh_falls_with_the_order_of_the_integrator(device, scheme, order):
    U = field_with("open", device)
    coarse, fine = (
        qs.HMC(U, WILSON, seed=1, thermalisation=0, plan=plan(steps, scheme)).step().delta_h for steps in (16, 32)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


def test_reversibility_is_checked_without_touching_the_chain(device):
    checked, other = (qs.HMC(field_with("periodic", device), WILSON, seed=1, thermalisation=6) for _ in range(2))
    for _ in range(8):
        left = checked.reversibility()
        assert abs(left.delta_h) < 1e-9 and left.links < 1e-13
        assert checked.step().plaquette == other.step().plaquette


def test_a_cold_start_tunes_itself_and_agrees_with_the_heatbath():
    lattice = qs.Lattice((4, 4, 4, 4), "cpu")
    chain = qs.HMC(qs.unit_gauge(lattice), qs.GaugeAction.named("wilson", 7.0), seed=1)
    chain.thermalise()
    frozen, made = chain.plan, list(chain.run(300))
    assert chain.plan == frozen and np.mean([one.accepted for one in made]) > 0.75
    weights = np.exp([-one.delta_h for one in made])
    assert abs(weights.mean() - 1) < 4 * weights.std() / 300**0.5
    ours = np.reshape([one.plaquette for one in made], (20, -1)).mean(1)
    theirs = [qs.plaquette(U) for U in qs.quenched_ensemble(lattice, 7.0, 100, 1, 20, 2)]
    assert abs(ours.mean() - np.mean(theirs)) < 4 * np.hypot(ours.std() / 20**0.5, np.std(theirs) / 10)


def test_a_huge_dh_is_never_accepted_and_ends_in_an_error():
    U = field_with("periodic")
    chain = qs.HMC(U, WILSON, seed=1, length=20, thermalisation=0, plan=plan(2))
    with pytest.raises(qs.ConvergenceError, match="needs more steps"):
        for made in chain.run(20):
            assert not made.accepted
    assert chain.U is U


def momenta(device, boundary="periodic"):
    space = PhaseSpace(field_with(boundary, device, (4, 2, 4, 6)))
    space.draw_momenta(Draws(seed=3, trajectory=7))
    return space.kinetic_energy(), np.array([field.to_numpy(whole=True) for field in space.momenta])


def test_momenta_do_not_depend_on_ranks_and_spare_missing_links(device):
    energy, expected = momenta(device, "open")
    assert not expected[3, -1].any() and energy == pytest.approx(4 * 32 * 23, rel=0.05)
    for _, found in on_ranks((1, 1, 1, 3), lambda: momenta(device, "open")):
        assert (found == expected).all()


def test_gaussians_have_double_precision_and_their_tails(device):
    from scipy.stats import kstest

    field = qs.Spinor.empty(qs.Lattice((8, 8, 8, 8), device))
    fill_with_gaussians(field, random_key(1), 0, SliceWeights())
    numbers = field.to_numpy().view(float).ravel() * 2**0.5
    assert kstest(numbers, "norm").pvalue > 1e-3 and len(np.unique(numbers.round(13))) == len(numbers)

    @qs.Kernel
    def largest(x, out, zeros):
        source = RandomNumbers(x, (0, 0, 0), zeros[x])
        source.bits = lambda: zeros[x]
        out[x] = source.double_gaussian().real

    out = qs.Field.empty(field.lattice, qs.Element((), False))
    largest(out, qs.Field.zeros(field.lattice, out.element, qs.U32))
    assert out.to_numpy() == pytest.approx(np.sqrt(130 * np.log(2)))


@pytest.mark.parametrize("exponent", [-0.75, -0.5, -0.25, 0.125, 0.25])
@pytest.mark.parametrize(("low", "most_poles"), [(1e-2, 13), (1e-9, 34)])
def test_rational_powers(exponent, low, most_poles):
    fractions, x = power_of(exponent, low, 20.0, 1e-10), np.geomspace(low, 20, 7777)
    assert abs(fractions(x) / x**exponent - 1).max() < 1.01e-10
    assert len(fractions.shifts) <= most_poles and min(fractions.shifts) > 0
