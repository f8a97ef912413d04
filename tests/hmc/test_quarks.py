"""Quark terms: their forces, and what they weigh."""

from functools import partial

import mobius_oracle
import numpy as np
import pytest
from hmc_checks import field_with, slope_of
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.gauge.su3 import SUBGROUPS
from quarkstream.hmc.dynamics import Dynamics
from quarkstream.hmc.phase_space import Draws
from quarkstream.kernel.algebra import dagger

WILSON, DIMS = qs.GaugeAction.named("wilson", 5.7), (4, 4, 4, 4)
RANGE = (1e-3, 10.0)


class Staggered(qs.Action):
    """A user's own action."""

    element, tastes, even_odd_is_positive = qs.Element((3,)), 4, True

    def prepare_links(self, U, precision, form):
        return U.copy(precision), U.lattice.coordinates

    @staticmethod
    def hop_at(x, links, psi, adjoint):
        (U, coordinates), total = links, 0
        for mu in range(4):
            ahead, behind = x.step(mu), x.step(mu, -1)
            sign = 1 - 2 * (sum(coordinates[x][:mu]) % 2)
            total = total + (U[x][mu] @ psi[ahead] - dagger(U[behind][mu]) @ psi[behind]) * sign
        return -total if adjoint else total

    def site_term_of(self, prepared):
        return 2.0


def clover(flavours, stout=(), **options):
    return qs.SeaQuark(flavours, partial(qs.WilsonClover, **{"kappa": 0.12, "csw": 1.5} | options), *stout)


def mobius(flavours, stout=(), **options):
    return qs.SeaQuark(flavours, partial(qs.Mobius, mass=0.2, m5=1.6, ls=4, **options), *stout)


def staggered(flavours, **options):
    return qs.SeaQuark(flavours, partial(qs.Staggered, mass=0.2, **options))


def drawn(U, quark, splitting):
    dynamics = Dynamics(U, WILSON, {"q": quark})
    terms = dynamics.quarks["q"].split(splitting)
    starts = [term.draw(Draws(1, 0)) for term in terms]
    assert starts == pytest.approx([term.action() for term in terms], rel=1e-9)
    return dynamics, terms


class Matrices:
    """The force of a term, as `slope_of` takes it."""

    def __init__(self, dynamics, term):
        term.tol = 1e-11
        dynamics.space.set_momenta_aside()
        dynamics.kick([term], -1.0)
        numbers = np.array([field.to_numpy(whole=True) for field in dynamics.space.momenta])
        self.F = F = np.zeros((*numbers.shape[:-1], 3, 3), complex)
        for k, (i, j) in enumerate(SUBGROUPS):
            F[..., i, j] = numbers[..., 2 * k] + 1j * numbers[..., 2 * k + 1]
            F[..., j, i] = -F[..., i, j].conj()
        F[..., 0, 0], F[..., 1, 1] = 1j * numbers[..., 6], 1j * numbers[..., 7]
        F[..., 2, 2] = -F[..., 0, 0] - F[..., 1, 1]

    def to_numpy(self, whole):
        return self.F


@pytest.mark.parametrize(
    ("boundary", "quark", "splitting"),
    [
        pytest.param("periodic", clover(3), qs.Splitting((0.6,), RANGE), id="clover"),
        pytest.param("periodic", qs.SeaQuark(2, Staggered), qs.Splitting((), (0.5, 30.0)), id="own"),
        pytest.param("periodic", staggered(1, naik_epsilon=-0.2), qs.Splitting((), (0.5, 200.0)), id="hisq"),
        pytest.param(
            "periodic",
            staggered(4, links="asqtad", u0=0.9),
            qs.Splitting((), (0.5, 400.0)),
            id="asqtad",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "open", clover(3, (0.1, 2), cf=0.9), qs.Splitting((0.6,), RANGE), id="open", marks=pytest.mark.slow
        ),
        pytest.param(
            "periodic", clover(4, twisted_mass=0.2), qs.Splitting((0.6,)), id="twisted", marks=pytest.mark.slow
        ),
        pytest.param("periodic", mobius(3), qs.Splitting((0.5,), RANGE), id="mobius"),
        pytest.param(
            "open",
            mobius(3, (0.1, 1), b=(1.4, 1.1 + 0.3j, 1.1 - 0.3j, 0.8)),
            qs.Splitting((), RANGE),
            id="open-zmobius",
            marks=pytest.mark.slow,
        ),
        pytest.param("periodic", mobius(4), qs.Splitting(), id="mobius-pairs", marks=pytest.mark.slow),
        pytest.param("open", clover(2, csw=0, xi0=2.0), qs.Splitting(), id="wilson", marks=pytest.mark.slow),
    ],
)
def test_each_force_is_the_derivative_of_its_action(device, monkeypatch, boundary, quark, splitting):
    monkeypatch.setattr(qs.hmc.pseudofermions, "ACTION_TOL", 1e-12)  # a difference magnifies its error
    U = field_with(boundary, device, (4, 4, 4, 8) if boundary == "open" else DIMS)
    dynamics, terms = drawn(U, quark, splitting)
    for term in terms:
        dynamics.begin(U)
        force = Matrices(dynamics, term)
        slope, expected = slope_of(lambda V, term=term: (dynamics.begin(V), term.action())[1], force, U)
        assert slope == pytest.approx(expected, rel=1e-6), term.name


@pytest.mark.slow
def test_three_ranks_find_the_forces_of_one(device):
    def forces():
        U = field_with("open", device, (4, 2, 4, 6))
        dynamics, terms = drawn(U, clover(3, (0.1, 1), cf=0.9), qs.Splitting((0.6,), RANGE))
        return np.array([Matrices(dynamics, term).F for term in terms])

    expected = forces()
    for found in on_ranks((1, 1, 1, 3), forces):
        assert error(found, expected) < 1e-8


@pytest.mark.slow
def test_the_terms_weigh_the_determinant():
    """For a nearby field, the mean of exp(-dS) over the pseudofermions is the ratio of determinants."""
    U = field_with("periodic", dims=(2, 2, 2, 4))
    V = qs.stout_smear(U, 0.002)
    units = qs.Spinor.from_numpy(np.eye(384, dtype=complex).reshape(384, 4, 2, 2, 2, 4, 3), "cpu")
    quark = clover(3)
    before, after = (np.linalg.slogdet((quark.operator(W) @ units).to_numpy().reshape(384, 384))[1] for W in (U, V))
    dynamics, terms = drawn(U, quark, qs.Splitting((0.6,), RANGE))
    weights = []
    for number in range(30):
        dynamics.begin(U)
        start = sum(term.draw(Draws(1, number)) for term in terms)
        dynamics.begin(V)
        weights.append(np.exp(start - sum(term.action() for term in terms)))
    expected, spread = np.exp(3 * (after - before)), np.std(weights) / 30**0.5
    assert abs(np.mean(weights) - expected) < 4 * spread < abs(expected - 1) / 4


def test_nested_levels_keep_the_order_and_are_reversible(device):
    def chain(steps):
        levels = (qs.Level(("q.0",), steps), qs.Level(("q.1", "q.site"), 1, "omf4"), qs.Level(("gauge",)))
        plan = qs.Plan(levels, {"q": qs.Splitting((0.6,), tolerances=(1e-11,))})
        U = field_with("periodic", device, DIMS)
        return qs.HMC(U, WILSON, {"q": clover(2)}, seed=1, length=0.3, thermalisation=0, plan=plan)

    left = (coarse := chain(2)).reversibility()
    assert abs(left.delta_h) < 1e-7 and left.links < 1e-10
    assert np.log2(coarse.step().delta_h / chain(4).step().delta_h) == pytest.approx(4, abs=0.3)


@pytest.mark.slow
def test_a_range_that_misses_the_spectrum_is_widened():
    plan = qs.Plan((qs.Level(("q.rational", "q.site", "gauge"), 3),), {"q": qs.Splitting(range=(0.9, 1.1))})
    chain = qs.HMC(field_with("periodic", dims=DIMS), WILSON, {"q": clover(1)}, seed=1, length=0.1, plan=plan)
    chain.step()
    low, high = chain.plan.quarks["q"].range
    lowest = qs.eigenpairs(clover(1).operator(chain.U).even_odd.normal, 1, 1e-4).values[0]
    assert 4 * low < lowest < 100 * low and high > 1.5


@pytest.mark.parametrize("failures", [1, 100])
def test_a_failed_solve_is_tried_again_or_ends_the_run_with_the_chain_intact(monkeypatch, failures):
    plan = qs.Plan((qs.Level(("q.0", "q.site", "gauge"), 3),))
    U = field_with("periodic", dims=DIMS)
    chain, healthy = (qs.HMC(U, WILSON, {"q": clover(2)}, seed=1, length=0.1, plan=plan) for _ in range(2))
    expected, solve, calls = healthy.step(), qs.hmc.pseudofermions.solve_even_odd, iter(range(1000))

    def failing(*arguments, **options):
        if 3 <= next(calls) < 3 + failures:
            raise qs.ConvergenceError("stalled")
        return solve(*arguments, **options)

    monkeypatch.setattr(qs.hmc.pseudofermions, "solve_even_odd", failing)
    if failures == 1:
        made = chain.step()
        assert made.plaquette == pytest.approx(expected.plaquette, abs=1e-7) and "stalled" in made.notes[0]
    else:
        with pytest.raises(qs.ConvergenceError, match="failed twice"):
            chain.step()
        assert chain.U is U and chain.state.done == 0


@pytest.mark.slow
@pytest.mark.parametrize("flavours", [1, 2])
def test_domain_wall_terms_weigh_the_determinant_over_that_at_mass_one(flavours):
    U = field_with("periodic", dims=(2, 2, 2, 2))
    V, units = qs.stout_smear(U, 0.004), np.eye(768).reshape(768, 4, 2, 2, 2, 2, 4, 3)

    def logarithm(W, mass):
        columns = [mobius_oracle.mobius(W.to_numpy(), unit, mass, 1.6, 1.5, 0.5).ravel() for unit in units]
        return np.linalg.slogdet(columns)[1]

    before, after = (logarithm(W, 0.2) - logarithm(W, 1) for W in (U, V))
    dynamics, terms = drawn(U, mobius(flavours), qs.Splitting((), RANGE))
    weights = []
    for number in range(400):
        dynamics.begin(U)
        start = sum(term.draw(Draws(1, number)) for term in terms)
        dynamics.begin(V)
        weights.append(np.exp(start - sum(term.action() for term in terms)))
    expected, spread = np.exp(flavours * (after - before)), np.std(weights) / 400**0.5
    assert abs(np.mean(weights) - expected) < 4 * spread < abs(expected - 1) / 3
