import gauge_oracle
import numpy as np
import oracle
import pytest
from scipy.optimize import brentq

import quarkstream as qs

DIMS = (4, 6, 2, 4)
ROUGH = oracle.links(DIMS)


@pytest.fixture
def U(device):
    return qs.GaugeField.from_numpy(ROUGH, device)


def assert_links(U, expected, atol=1e-13):
    np.testing.assert_allclose(U.to_numpy(), expected, rtol=0, atol=atol)


@pytest.mark.parametrize(("rho", "directions"), [(0.125, (0, 1, 2, 3)), (1e-9, (0, 1, 2, 3)), (3.0, (0, 2, 3))])
def test_stout(U, rho, directions):
    expected = gauge_oracle.exp(rho * gauge_oracle.force(ROUGH, directions)) @ ROUGH
    assert_links(qs.stout_smear(U, rho, directions=directions), expected)


@pytest.mark.parametrize("factor", [0.0, 2.5])
def test_ape_finds_the_highest_maximum_even_on_random_links(U, factor):
    sums = [factor * ROUGH[mu] + sum(gauge_oracle.staples(ROUGH, mu, nu) for nu in {0, 1, 2} - {mu}) for mu in range(3)]
    assert_links(qs.ape_smear(U, factor, directions="xyz"), [*map(gauge_oracle.project, sums), ROUGH[3]], 1e-12)


def test_hyp(U):
    assert_links(qs.hyp_smear(U), gauge_oracle.hyp(ROUGH, (0.75, 0.6, 0.3)), 1e-12)


@pytest.mark.parametrize(("action", "c1"), [("wilson", 0), ("symanzik", -1 / 12)])
def test_flow_with_a_shortened_last_step(U, action, c1):
    flow = qs.gradient_flow(U, 0.1, 0.13, action)
    assert flow.time.tolist() == [0, 0.1, 0.13]
    assert_links(flow.U, gauge_oracle.flow_step(gauge_oracle.flow_step(ROUGH, 0.1, c1), 0.03, c1))
    assert flow.energy[-1] == pytest.approx(qs.energy_density(flow.U), rel=1e-13)
    assert flow.charge[-1] == pytest.approx(qs.topological_charge(flow.U), abs=1e-13)


@pytest.mark.parametrize("action", ["wilson", "symanzik"])
def test_replayed_steps_measure_the_field_from_which_they_start(U, action):
    flow, fields = qs.gradient_flow(U, 0.01, 0.25, action, measure_every=3), [U]
    assert flow.time == pytest.approx([*np.arange(0, 0.25, 0.03), 0.25])
    for length in np.diff(flow.time):
        fields.append(qs.gradient_flow(fields[-1], 0.01, length, action, measure_every=3).U)
    assert_links(flow.U, fields[-1].to_numpy())
    assert flow.energy == pytest.approx(list(map(qs.energy_density, fields)), rel=1e-13)
    assert flow.charge == pytest.approx(list(map(qs.topological_charge, fields)), abs=1e-13)


OPERATIONS = {
    "stout": lambda U: qs.stout_smear(U, 0.1, 3),
    "ape": lambda U: qs.ape_smear(U, 2.5, 2, "xyz"),
    "flow": lambda U: qs.gradient_flow(U, 0.1, 0.2).U,
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_covariance_free_field_single_precision_and_untouched_input(U, device, operation):
    smeared = operation(U).to_numpy()
    assert np.array_equal(U.to_numpy(), ROUGH)
    g = oracle.su3(DIMS[::-1], seed=3)
    turned = qs.GaugeField.from_numpy(oracle.gauge_transform(ROUGH, g), device)
    assert_links(operation(turned), oracle.gauge_transform(smeared, g), 1e-11)
    assert_links(operation(qs.unit_gauge(U.lattice)), np.broadcast_to(np.eye(3), ROUGH.shape), 1e-15)
    single = operation(U.copy(qs.F32))
    assert single.precision is qs.F32
    assert oracle.error(single.to_numpy(), smeared) < 1e-5


def test_other_directions_keep_their_bits(U):
    assert np.array_equal(qs.ape_smear(U, 2.5, 2, "xyz").to_numpy()[3], ROUGH[3])


def test_links_stay_unitary_through_many_violent_steps(U):
    u = qs.stout_smear(U, 0.13 * 3, 300).to_numpy()
    assert abs(u @ oracle.dagger(u) - np.eye(3)).max() < 2e-15


def test_charge_of_a_constant_abelian_field(device):
    size, flux = 8, 2 * np.pi / 64
    t, z, y, x = np.indices([size] * 4)
    angles = flux * np.array([-size * y * (x == size - 1), x, -size * t * (z == size - 1), z])
    U = qs.GaugeField.from_numpy(np.exp(1j * angles[..., None, None] * [1, -1, 0]) * np.eye(3), device)
    assert qs.topological_charge(U) == pytest.approx(2 * (np.sin(flux) / flux) ** 2, rel=1e-12)
    assert qs.energy_density(U) == pytest.approx(4 * np.sin(flux) ** 2, rel=1e-12)


def test_scales_of_a_known_curve():
    time = np.linspace(0, 5, 101)
    t0, w0 = qs.flow_scales(time, 0.2 / (1 + time) ** 1.2)
    assert t0 == pytest.approx(brentq(lambda t: 0.2 * t**2 / (1 + t) ** 1.2 - 0.3, 0, 5), rel=1e-7)
    slope = brentq(lambda t: 0.2 * t**2 / (1 + t) ** 1.2 * (2 - 1.2 * t / (1 + t)) - 0.3, 0, 5)
    assert w0**2 == pytest.approx(slope, rel=1e-6)
    assert qs.flow_scales(time, np.full(101, 1e-3)) == qs.flow_scales([0.0], [1.0]) == (None, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda U: qs.stout_smear(U, float("nan")), "rho must be"),
        (lambda U: qs.stout_smear(U, 0.1, -1), "steps must be"),
        (lambda U: qs.stout_smear(U, 0.1, 1, "xx"), "directions must be"),
        (lambda U: qs.stout_smear(U.to_numpy(), 0.1), "needs a GaugeField"),
        (lambda U: qs.stout_smear(-U, 0.1), "768 links .* not SU"),
        (lambda U: qs.heatbath(U * float("nan"), 6.0), "not SU"),
        (lambda U: qs.ape_smear(U, 2.5, 1, "t"), "directions must be"),
        (lambda U: qs.hyp_smear(U, (0.6, 0.3)), "alpha must hold 3"),
        (lambda U: qs.gradient_flow(U, 0.5, 1), "stable"),
        (lambda U: qs.gradient_flow(U, 0.01, 1, "iwasaki"), "wilson or symanzik"),
        (lambda U: qs.wilson_loops(U, 3, 2), "do not fit"),
        (lambda U: qs.fix_gauge(U, "axial"), "coulomb or landau"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(qs.InputError, match=message):
        call(qs.GaugeField.from_numpy(ROUGH, "cpu"))
