import numpy as np
import pytest
import staggered_oracle as oracle
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.dirac.staggered.smearing import thin_links, unitary_links

VECTOR = qs.Element((3,))


def noise(lattice, columns=3, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, columns, *lattice.shape, 3))
    return qs.Field.from_numpy(real + 1j * imag, lattice=lattice, element=VECTOR)


def array(field):
    return np.moveaxis(field.to_numpy(), 0, -1)


@pytest.mark.parametrize(
    ("links", "epsilon", "u0", "boundary"),
    [("naive", 0, 1, (1, 1, 1, -1)), ("asqtad", 0, 0.86, (1, 1, 1, -1)), ("hisq", -0.2, 1, (1j, -1, np.exp(0.3j), -1))],
)
def test_the_operator_is_its_sum_of_paths(device, links, epsilon, u0, boundary):
    U = qs.random_gauge(qs.Lattice((4, 2, 4, 6), device), sigma=0.8, seed=1)
    D = qs.Staggered(U, mass=0.1, links=links, naik_epsilon=epsilon, u0=u0, boundary=boundary)
    chi, other = noise(U.lattice), noise(U.lattice, seed=1)
    expected = oracle.dirac(oracle.links(U.to_numpy(), links, epsilon, u0), 0.1, array(chi), boundary)
    assert abs(array(D @ chi) - expected).max() < 1e-12
    assert np.allclose(other.inner(D @ chi), (D.adjoint @ other).inner(chi), rtol=1e-12)


def test_gauge_covariance():
    lattice = qs.Lattice((4, 4, 4, 8), "cpu")
    U, g, chi = qs.random_gauge(lattice, 0.6, 1), qs.random_gauge(lattice, 2, 2).to_numpy()[0], noise(lattice)
    turned = np.array([g @ link @ oracle.dagger(oracle.ahead(g, mu)) for mu, link in enumerate(U.to_numpy())])
    turned_chi = qs.Field.from_numpy(np.moveaxis(g @ array(chi), -1, 0), lattice=lattice, element=VECTOR)
    product = qs.Staggered(qs.GaugeField.from_numpy(turned, "cpu"), mass=0.1) @ turned_chi
    assert abs(array(product) - g @ array(qs.Staggered(U, mass=0.1) @ chi)).max() < 1e-12


@pytest.mark.parametrize(
    "singular_values", [(1, 1, 1), (9, 3, 1e-6), (1, 0.7, 3e-8), (1, 2e-4, 1e-4), (1e-3, 1e-4, 1e-5)]
)
def test_nearly_singular_links_are_projected_rightly(singular_values):
    lattice = qs.Lattice((4, 4, 4, 8), "cpu")
    left, right = (qs.random_gauge(lattice, 2, seed).to_numpy() * np.exp(1j * seed) for seed in (1, 2))
    V = qs.GaugeField.from_numpy(left * singular_values @ right, "cpu")
    W = np.array([field.to_numpy() for field in unitary_links(thin_links(V))])
    assert abs(W - left @ right).max() < 3e-15 * singular_values[0] ** 2 / np.prod(singular_values[1:])
    assert abs(W @ oracle.dagger(W) - np.eye(3)).max() < 1e-14


def test_a_singular_fat_link_is_refused():
    """Staples of links that are diag(-1, -1, 1) across one plane cancel against the others."""
    lattice = qs.Lattice((4, 4, 4, 8), "cpu")
    links = qs.unit_gauge(lattice).to_numpy()
    links[0, :, :, ::2] = np.diag([-1, -1, 1])
    assert np.linalg.svd(oracle.fat(links, [1 / 8, 1 / 16, 1 / 64, 1 / 384], 0))[1].min() < 1e-14
    with pytest.raises(qs.InputError, match="singular"):
        qs.Staggered(qs.GaugeField.from_numpy(links, "cpu"), mass=0.1).solve(noise(lattice))


def test_the_operator_follows_its_links_and_siblings_keep_their_epsilon():
    lattice = qs.Lattice((4, 4, 4, 8), "cpu")
    U, V, chi = qs.random_gauge(lattice, 0.3, 1), qs.random_gauge(lattice, 0.3, 2), noise(lattice)
    light = qs.Staggered(U, mass=0.1)
    heavy = light.with_mass(mass=0.6, naik_epsilon=-0.2)
    light @ chi, heavy @ chi
    qs.lattice.blas.copy(U, V)
    for D, fresh in (light, qs.Staggered(V, mass=0.1)), (heavy, qs.Staggered(V, mass=0.6, naik_epsilon=-0.2)):
        assert np.array_equal(array(D @ chi), array(fresh @ chi))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"links": "stout"}, "hisq, asqtad, naive"),
        ({"mass": -0.1}, "mass"),
        ({"mass": np.nan}, "mass"),
        ({"u0": 0.9}, "only asqtad"),
        ({"links": "asqtad", "naik_epsilon": -0.1}, "only HISQ"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(qs.InputError, match=message):
        qs.Staggered(qs.unit_gauge(qs.Lattice((4, 4, 4, 8), "cpu")), **{"mass": 0.1} | arguments)


def test_open_boundaries_are_refused():
    with pytest.raises(qs.InputError, match="open boundaries"):
        qs.Staggered(qs.unit_gauge(qs.Lattice((4, 4, 4, 8), "cpu"), boundary="open"), mass=0.1)


def test_a_split_hop_sends_three_slices_each_way():
    def hopped():
        U = qs.random_gauge(qs.Lattice((2, 4, 2, 24), "cpu"), 0.3, 1)
        D, odd = qs.Staggered(U, mass=0.1), qs.Field.zeros(U.lattice.parity[qs.ODD], VECTOR)
        qs.lattice.blas.copy(odd, qs.noise_source(U, seed=1, dilution=(), staggered=True))
        D.hop(odd)
        before = getattr(U.lattice.ranks, "bytes_sent", 0)
        even = D.hop(odd)
        return getattr(U.lattice.ranks, "bytes_sent", 0) - before, even.to_numpy(whole=True)

    _, expected = hopped()
    for sent, found in on_ranks((1, 1, 1, 3), hopped):
        assert sent == (3 + 3) * 8 * 48 and error(found, expected) < 1e-14


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["sunway", "maia200"])
def test_a_simulated_chip_solves_as_the_cpu_does(chip):
    def propagator(device):
        U = qs.random_gauge(qs.Lattice((4, 4, 4, 4), device), 0.3, 1)
        return qs.Staggered(U, mass=0.8).solve(qs.point_source(U, staggered=True), 1e-6).to_numpy()

    assert error(propagator(chip), propagator("cpu")) < 1e-6
