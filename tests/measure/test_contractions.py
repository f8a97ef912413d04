from itertools import product

import numpy as np
import oracle
import pytest
from oracle import GAMMA, GAMMA5, gamma

import quarkstream as qs

DIMS = (4, 6, 2, 4)
MOMENTA = [(0, 0, 0), (1, 0, 0), (-1, 2, 1), (0, 0, 1), (0.5, -1, 0)]
EPSILON = np.cross(np.eye(3)[:, None], np.eye(3))


@pytest.fixture
def quarks(device):
    arrays = [oracle.normal((*DIMS[::-1], 4, 4, 3, 3), seed) for seed in (1, 2)]
    return arrays, [qs.Propagator.from_numpy(array, device) for array in arrays]


def project(values, momenta=MOMENTA, origin=(0, 0, 0, 0)):
    position = (np.indices(DIMS[:3]).T - origin[:3]) / DIMS[:3]
    phases = np.exp(2j * np.pi * position @ np.transpose(momenta))
    return np.roll(np.einsum("...tzyx,zyxp->...pt", values, phases), -origin[3], -1)


def meson_density(S1, S2, sink, source):
    return np.einsum("...abij,ac,...cdij,db->...", S1.conj(), GAMMA5 @ sink, S2, source @ GAMMA5, optimize=True)


def nucleon_density(up, down, T, K):
    A, B = np.einsum("...scij,ca->...saij", down, K), np.einsum("sc,...cbij->...sbij", K, up)
    pairs = np.einsum("...sail,...sbjm->...abiljm", A, B)
    q = np.einsum("ijk,lmn,...abiljm->...anbk", EPSILON, EPSILON, pairs, optimize=True)
    return np.einsum("ab,...baij,...cjci->...", T, up, q) + np.einsum("ab,...bcij,...cjai->...", T, up, q)


def test_every_pair_of_gamma_matrices_with_two_flavours(quarks):
    arrays, fields = quarks
    pairs = list(product(range(16), repeat=2))
    expected = project(np.array([meson_density(*arrays, gamma(m), gamma(n)) for m, n in pairs]))
    assert oracle.error(qs.mesons(*fields, pairs, momenta=MOMENTA), expected) < 1e-13


def test_general_matrices_and_origin(quarks):
    arrays, fields = quarks
    sink, source = oracle.normal((2, 4, 4))
    expected = project(meson_density(*arrays, sink, source), origin=(1, 4, 1, 3))
    assert oracle.error(qs.meson(*fields, sink, source, momenta=MOMENTA, origin=(1, 4, 1, 3)), expected) < 1e-13


def test_the_pion_is_the_norm_of_each_slice(quarks):
    (array, _), (S, _) = quarks
    pion = qs.meson(S, S, gamma="g5")
    assert not pion.imag.any()
    assert np.allclose(pion, (abs(array) ** 2).reshape(DIMS[3], -1).sum(1), rtol=1e-13, atol=0)
    assert np.array_equal(pion, qs.meson(S, S))


def test_mesons_from_spin_diluted_columns(device):
    array = oracle.spinor(DIMS, columns=4)
    psi, S = qs.Spinor.from_numpy(array, device), np.moveaxis(array, 0, -2)[..., None]
    expected = project(meson_density(S, S, GAMMA[0], GAMMA[2]))[2]
    assert oracle.error(qs.meson(psi, psi, "gx", "gz", momenta=MOMENTA[2]), expected) < 1e-13


def test_nucleon(quarks):
    arrays, fields = quarks
    projectors = [(np.eye(4) + GAMMA[3]) / 2, oracle.normal((4, 4))]
    density = np.array([nucleon_density(*arrays, T, gamma(5)) for T in projectors])
    assert oracle.error(qs.nucleon(*fields, projectors, momenta=MOMENTA), project(density)) < 1e-13
    assert oracle.error(qs.nucleon(*fields), project(density)[0, 0]) < 1e-13
    shifted = qs.nucleon(*fields, projectors[1], momenta=MOMENTA, origin=(3, 0, 1, 1))
    assert oracle.error(shifted, project(density[1], origin=(3, 0, 1, 1)) * [1, 1, 1, -1]) < 1e-13


def test_gamma_names():
    assert np.array_equal(qs.gamma_matrix("gx gy gz gt"), GAMMA5)
    assert np.array_equal(qs.gamma_matrix("g5g4"), GAMMA5 @ GAMMA[3])
    assert np.array_equal(qs.gamma_matrix("1"), np.eye(4))
    for wrong in ("g6", "", "11", "g51", 16, -1, np.eye(3), None, 1.5):
        with pytest.raises(qs.InputError, match="a gamma matrix is"):
            qs.gamma_matrix(wrong)


def test_bad_arguments():
    lattice = qs.Lattice(DIMS, "cpu")
    S, elsewhere = qs.Propagator.zeros(lattice), qs.Propagator.zeros(qs.Lattice((2, 2, 2, 2), "cpu"))
    for call, message in [
        (lambda: qs.meson(S, qs.Spinor.zeros(lattice)), "needs a Propagator"),
        (lambda: qs.nucleon(S, np.zeros(3)), "needs a Propagator"),
        (lambda: qs.meson(S, elsewhere), "one lattice"),
        (lambda: qs.meson(S, S, momenta=[(1, 0)]), "momenta"),
        (lambda: qs.meson(S, S, origin=(0, 0, 0, 4)), "t of origin"),
        (lambda: qs.mesons(S, S, "g5"), "list of gamma"),
        (lambda: qs.nucleon(S, S, "up"), "projector"),
    ]:
        with pytest.raises(qs.InputError, match=message):
            call()
