"""The octet and decuplet, against a sum over every index of every Wick contraction."""

from itertools import permutations, product

import numpy as np
import oracle
import pytest

import quarkstream as qs

DIMS, ORIGIN, MOMENTA = (4, 2, 2, 4), (1, 0, 1, 3), [(0, 0, 0), (1, 0, 0)]
LINES = {flavour: oracle.normal((*DIMS[::-1], 4, 4, 3, 3), seed) for seed, flavour in enumerate("uds")}
SIGMA = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GX, GY, GZ = (np.kron([[0, 1j], [-1j, 0]], sigma) * sign for sigma, sign in zip(SIGMA, (1, -1, 1)))
GT = np.kron(SIGMA[0], np.eye(2))
C, G5 = GY @ GT, GX @ GY @ GZ @ GT
EPSILON = np.cross(np.eye(3)[:, None], np.eye(3))
PARITY = {"positive": (np.eye(4) + GT) / 2, "negative": (np.eye(4) - GT) / 2}

# The textbook operators. A term "abc" is (aᵀ K b) c.
OPERATORS = {
    "proton": {"udu": 1},
    "neutron": {"dud": 1},
    "lambda": {"uds": 2 / 6**0.5, "usd": 1 / 6**0.5, "dsu": -1 / 6**0.5},
    "sigma+": {"usu": 1},
    "sigma0": {"usd": 0.5**0.5, "dsu": 0.5**0.5},
    "sigma-": {"dsd": 1},
    "xi0": {"sus": 1},
    "xi-": {"sds": 1},
    "delta++": {"uuu": 1},
    "delta+": {"udu": 2 / 3**0.5, "uud": 1 / 3**0.5},
    "delta0": {"dud": 2 / 3**0.5, "ddu": 1 / 3**0.5},
    "delta-": {"ddd": 1},
    "sigma*+": {"usu": 2 / 3**0.5, "uus": 1 / 3**0.5},
    "sigma*0": dict.fromkeys(["uds", "dsu", "sud"], (2 / 3) ** 0.5),
    "sigma*-": {"dsd": 2 / 3**0.5, "dds": 1 / 3**0.5},
    "xi*0": {"sus": 2 / 3**0.5, "ssu": 1 / 3**0.5},
    "xi*-": {"sds": 2 / 3**0.5, "ssd": 1 / 3**0.5},
    "omega": {"sss": 1},
}


def spin_tensor(name):
    """[component, 12, 12, 12]: each component of the operator, on the spins and colours of its three quarks."""
    spins = np.einsum("ab,gc->gabc", C @ G5, np.eye(4))
    if list(OPERATORS).index(name) >= 8:
        vector = np.einsum("iab,gc->igabc", [C @ GX, C @ GY, C @ GZ], np.eye(4))
        spin_half = np.einsum("jgh,ihk,ikabc->jgabc", [GX, GY, GZ], [GX, GY, GZ], vector) / 3
        spins = (vector - spin_half).reshape(12, 4, 4, 4)
    return np.einsum("nabc,ijk->naibjck", spins, EPSILON).reshape(-1, 12, 12, 12)


def brute_force(name, projectors):
    """[projector, t, z, y, x]"""
    S = {flavour: line.swapaxes(-2, -3).reshape(-1, 12, 12) for flavour, line in LINES.items()}
    sink, bar = spin_tensor(name), np.kron(GT, np.eye(3))
    components = np.eye(len(sink) // 4)
    source = np.einsum("nm,nabc,da,eb,fc->mdef", np.kron(components, GT), sink.conj(), bar, bar, bar, optimize=True)
    total = 0
    for (ends, left), (starts, right) in product(OPERATORS[name].items(), repeat=2):
        for order in permutations(range(3)):
            if [starts[n] for n in order] == list(ends):
                moved = source.transpose(0, *np.add(order, 1)) * EPSILON[order]
                for flavour in ends:  # each takes the source's first index to the sink, as its last
                    moved = np.einsum("...mabc,...da->...mbcd", moved, S[flavour], optimize=True)
                total += left * right * np.tensordot(moved, sink, ((2, 3, 4), (1, 2, 3)))
    weights = [np.kron(components, T) for T in projectors]
    return np.einsum("pmn,xmn->px", weights, total).reshape(-1, *DIMS[::-1])


@pytest.fixture
def lines(device):
    return [qs.Propagator.from_numpy(line, device) for line in LINES.values()]


def test_every_baryon_of_three_different_quarks(lines):
    assert (*qs.OCTET, *qs.DECUPLET) == tuple(OPERATORS)
    found = qs.baryon(list(OPERATORS), *lines, list(PARITY), momenta=MOMENTA, origin=ORIGIN)
    waves = np.exp(2j * np.pi * np.outer([0, 1], np.arange(4) - ORIGIN[0]) / 4)
    for name, values in zip(OPERATORS, found):
        expected = np.einsum("ptzyx,kx->pkt", brute_force(name, PARITY.values()), waves)
        assert oracle.error(values, np.roll(expected, -3, axis=-1) * [1, -1, -1, -1]) < 1e-13, name


def test_equal_quarks_give_degenerate_multiplets(lines):
    S, parities = lines[0], list(PARITY)
    for correlator in qs.baryon(qs.OCTET, S, S, S, parities):
        assert oracle.error(correlator, qs.nucleon(S, S, parities)) < 1e-13
    for correlator in qs.baryon(qs.DECUPLET, S, S, S, parities):
        assert oracle.error(correlator, qs.baryon("omega", strange=S, projector=parities)) < 1e-13


def test_three_quarks_at_rest_have_positive_parity_and_the_right_count_of_states(device):
    """A static quark's line is (1 + gt)/2. Each spin state then has the same, positive norm."""
    line = np.broadcast_to(np.multiply.outer(PARITY["positive"], np.eye(3)), LINES["u"].shape)
    S = qs.Propagator.from_numpy(line, device)
    found = qs.baryon(["proton", "omega"], S, S, S, list(PARITY))[..., 0] / 16
    assert found == pytest.approx(np.array([[2 * 18, 0], [4 * 72, 0]]))


def test_bad_arguments(lines):
    with pytest.raises(qs.InputError, match="the lambda needs a propagator for its strange quark"):
        qs.baryon(["proton", "lambda"], *lines[:2])
    for name in ("sigma", [], None):
        with pytest.raises(qs.InputError, match="one of proton, neutron"):
            qs.baryon(name, *lines)
    with pytest.raises(qs.InputError, match="needs a Propagator"):
        qs.baryon("omega", strange=qs.Spinor.zeros(lines[0].lattice))
