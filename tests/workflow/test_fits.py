"""The default fit's errors cover a known mass."""

import numpy as np
import pytest
from synthetic import covariance, draw, least_error, random_hadron, spectrum

import quarkstream as qs


def study(hadron, states, count, trials):
    """The pulls, and each error over the least that a fit of one state could have."""
    rng, rows = np.random.default_rng([len(hadron), states, count]), []
    for _ in range(trials):
        mass, correlator, noise, image = random_hadron(rng, hadron, states)
        fit = qs.fit_mass(draw(rng, count, correlator, *noise), image)
        rows.append(((fit.mass - mass) / fit.error, fit.error / least_error(count, mass, *noise, image)))
    return np.transpose(rows)


def assert_covers(pulls):
    assert np.mean(abs(pulls) < 1) >= 0.55 and np.mean(~(abs(pulls) < 3)) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("count", [20, 50, 200, 1000])
@pytest.mark.parametrize("states", [1, 2, 3])
@pytest.mark.parametrize("hadron", ["meson", "nucleon"])
def test_coverage(hadron, states, count):
    pulls, inflation = study(hadron, states, count, 400)
    print(f"{np.mean(abs(pulls) < 1):.3f} within 1, {np.mean(abs(pulls) > 3):.3f} beyond 3, {np.median(inflation):.2f}")
    assert_covers(pulls)
    assert states > 1 or np.median(inflation) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("count", [20, 50, 200, 500])
def test_coverage_of_a_nucleon_with_a_false_plateau(count):
    rng, correlator = np.random.default_rng(count), spectrum([(1, 0.5), (0.8, 0.8)], 48, 0)
    noise = covariance(correlator, 0.1, 0.25, "markov", 0)
    fits = [qs.fit_mass(draw(rng, count, correlator, *noise), 0) for _ in range(400)]
    pulls = np.array([(fit.mass - 0.5) / fit.error for fit in fits])
    print(f"{np.mean(abs(pulls) < 1):.3f} within 1, {np.mean(abs(pulls) > 3):.3f} beyond 3")
    assert_covers(pulls)


@pytest.mark.parametrize("hadron", ["meson", "nucleon"])
def test_coverage_quickly(hadron):
    studies = [study(hadron, states, count, 80 if states == 1 else 20) for states in (1, 2, 3) for count in (20, 300)]
    assert_covers(np.concatenate([pulls[:20] for pulls, _ in studies]))
    assert np.median([inflation for _, inflation in studies[:2]]) <= 2


def pulls_of(correlator, mass, trials=20, growth=0.0, **shape):
    rng, noise = np.random.default_rng(1), covariance(abs(correlator), 0.1, growth, "markov", shape.get("image", 0))
    fits = [qs.fit_mass(draw(rng, 100, correlator, *noise), **shape) for _ in range(trials)]
    assert np.median([fit.error for fit in fits]) < 0.02 * mass and np.mean([fit.plateau for fit in fits]) > 0.9
    return np.array([(fit.mass - mass) / fit.error for fit in fits])


def test_staggered_partners_are_fitted():
    partner = (-1.0) ** np.arange(32) * spectrum([(0.8, 0.65)], 32, 1)
    assert_covers(pulls_of(spectrum([(1, 0.5), (1, 1.1)], 32, 1) + partner, 0.5, image=1, oscillating=True))


def test_an_open_edge_is_fitted():
    t = np.arange(25)
    correlator = np.exp(-0.25 * t) * (1 + np.exp(-0.5 * t) - np.exp(-0.5 * (24 - t)) + 0.3 * np.exp(-1.2 * (24 - t)))
    assert_covers(pulls_of(correlator, 0.25, edge=24))


def test_a_baryon_partner_that_runs_backwards_is_fitted():
    t = np.arange(24)
    assert_covers(pulls_of(np.exp(-0.9 * t) + np.exp(-0.7 * (24 - t)), 0.9, image=0))


@pytest.mark.parametrize("image", [1, -1, 0])
@pytest.mark.parametrize("mass", [0.02, 0.4, 4.0])
def test_one_state_is_exact(image, mass):
    fit = qs.fit_mass(spectrum([(-3, mass)], 32, image)[None], image)
    assert (fit.mass, fit.amplitude) == pytest.approx((mass, -3), rel=1e-7) and fit.plateau and np.isnan(fit.error)
    assert fit.effective_mass[1:] == pytest.approx(mass, rel=1e-7)


@pytest.mark.parametrize("count", [2, 3, 5, 6, 10])
@pytest.mark.parametrize("noise", [1e-7, 0.1])
def test_few_samples_and_little_noise_are_stable(count, noise):
    correlator = spectrum([(-1e-20, 0.3), (-1e-20, 0.8)], 48, 1)
    fit = qs.fit_mass(draw(np.random.default_rng(0), count, correlator, *covariance(correlator, noise, 0, "smooth", 1)))
    assert abs(fit.mass - 0.3) < 4 * fit.error < 10 * noise and abs(fit.amplitude + 1e-20) < 4 * fit.amplitude_error


def test_a_poor_fit_and_no_signal_are_said():
    correlator = spectrum([(1, 0.2), (5, 0.35)], 32, 1)
    samples = draw(np.random.default_rng(0), 4000, correlator, *covariance(correlator, 0.1, 0, "markov", 1))
    one, two = (qs.fit_mass(samples, window=(2, 16), states=states) for states in (None, 2))
    assert not one.plateau and one.chi2 > 10 * one.dof and two.plateau and abs(two.mass - 0.2) < 3 * two.error
    assert np.isnan(qs.fit_mass(np.random.default_rng(0).normal(size=(20, 16))).mass)
    assert np.isnan(qs.fit_mass(np.zeros((5, 2))).mass)
    mixed = qs.fit_mass(list(samples + 0.3j), window=(2, 16))
    assert (mixed.mass, mixed.error) == (one.mass, one.error)
    with pytest.raises(qs.InputError, match=r"\[configuration, time\]"):
        qs.fit_mass(samples[0])
