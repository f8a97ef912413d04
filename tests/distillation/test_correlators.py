from functools import cache
from itertools import product

import distillation_oracle as exact
import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs
from quarkstream import baryon_operator, meson_operator

DIMS = (2, 2, 4, 4)
SHAPE, LINKS = DIMS[2::-1], oracle.links(DIMS, roughness=0.4)
UP, DOWN, REST = (0, 0, 1), (0, 0, -1), (0, 0, 0)
G, G5 = oracle.GAMMA, oracle.GAMMA5
QUARKS = {"u": {"mass": 0.3}, "s": {"mass": 0.9}, "t": {"mass": 0.3, "twisted_mass": 0.2}}


@cache
def inverse(flavour):
    return exact.inverse(LINKS, **QUARKS[flavour])


@cache
def complete(device):
    U = qs.GaugeField.from_numpy(LINKS, device)
    quarks = {name: qs.WilsonClover(U, **action) for name, action in QUARKS.items()}
    return qs.Distillation(qs.laplacian_eigenpairs(U, 48), quarks | {"d": quarks["u"]}, U, tol=1e-13)


@pytest.mark.parametrize("antiquark", ["s", "t"])
def test_a_complete_basis_gives_the_exact_mesons(device, antiquark):
    gammas = [G5, G[3] @ G5, G[2] @ G5 + 0.5j * G5]
    found = complete(device).correlators([meson_operator(antiquark, "u", gamma, UP) for gamma in gammas], 1)
    for (i, j), t in product(np.ndindex(3, 3), range(4)):
        sink, source = exact.bilinear(SHAPE, gammas[i], UP), exact.adjoint(exact.bilinear(SHAPE, gammas[j], UP))
        expected = -np.trace(sink @ inverse("u")[t, 1] @ source @ inverse(antiquark)[1, t])
        assert abs(found[i, j, (t - 1) % 4] - expected) < 1e-11


def test_a_complete_basis_gives_two_exact_pions_at_each_isospin(device):
    sink, source = (UP, REST), ((1, 0, 1), (-1, 0, 0))
    found = [
        complete(device).correlators([qs.two_pions(isospin, *sink)], 1, sources=[qs.two_pions(isospin, *source)])
        for isospin in range(3)
    ]
    for t in (1, 2, 0):
        expected = exact.two_pions(inverse("u"), SHAPE, sink, source, t, 1)
        assert np.allclose([each[0, 0, (t - 1) % 4] for each in found], expected, rtol=1e-9, atol=0)


def test_a_singlet_has_a_disconnected_part(device):
    eta, S, M = meson_operator("u", "u") + meson_operator("d", "d"), inverse("u"), exact.bilinear(SHAPE, G5, REST)
    loops = np.array([-2 * np.trace(M @ S[t, t]) for t in range(4)])
    connected = np.array([2 * np.trace(M @ S[t, 1] @ M @ S[1, t]) for t in range(4)])
    assert oracle.error(complete(device).expectations([eta])[0], loops) < 1e-9
    assert oracle.error(complete(device).correlators([eta], 1)[0, 0], np.roll(connected - loops * loops[1], -1)) < 1e-11


@pytest.fixture
def distilled(device):
    """Five vectors, and the exact inverses projected on them."""
    U = qs.GaugeField.from_numpy(LINKS, device)
    modes, light = qs.laplacian_eigenpairs(U, 5), qs.WilsonClover(U, mass=0.3)
    V = modes.vectors.to_numpy().reshape(5, 4, -1, 3)
    P = np.einsum("ntxa,sr,ntyb->txsayrb", V, np.eye(4), V.conj()).reshape(4, 192, 192)
    quarks = {"u": light, "d": light, "c": light, "s": qs.WilsonClover(U, mass=0.9)}
    return qs.Distillation(modes, quarks, tol=1e-13), *(P[:, None] @ inverse(name) @ P for name in "us")


@pytest.mark.parametrize(("sink", "source"), [("udu", "uud"), ("sss", "sss"), ("uds", "sud")])
def test_baryons_against_a_sum_over_sites(distilled, sink, source):
    space, light, strange = distilled
    spins = oracle.normal((2, 4, 4, 4))
    ends = [baryon_operator(*flavours, spin, UP) for flavours, spin in zip((sink, source), spins)]
    found = space.correlators(ends[:1], 2, sources=ends[1:])[0, 0]
    for t, sign in ((3, 1), (1, -1)):  # the second has crossed the boundary
        lines = {("u", "u"): light[t, 2], ("d", "d"): light[t, 2], ("s", "s"): strange[t, 2]}
        expected = sign * exact.baryon(lines, SHAPE, (sink, spins[0]), (source, spins[1]), UP)
        assert abs(found[(t - 2) % 4] / expected - 1) < 1e-10


def test_a_baryon_that_has_given_off_a_meson(distilled):
    space, light, strange = distilled
    spins = oracle.normal((2, 4, 4, 4))
    sink = baryon_operator("u", "d", "s", spins[0]) * meson_operator("s", "c", "gx")
    found = space.correlators([sink], 0, sources=[baryon_operator("u", "d", "c", spins[1])])[0, 0, 1]
    through = strange[1, 1] @ exact.bilinear(SHAPE, G[0], REST) @ light[1, 0]
    lines = {("u", "u"): light[1, 0], ("d", "d"): light[1, 0], ("s", "c"): through}
    assert abs(found / exact.baryon(lines, SHAPE, ("uds", spins[0]), ("udc", spins[1]), REST) - 1) < 1e-10


def test_the_named_nucleon_is_that_of_ordinary_propagators(distilled):
    space, light, _ = distilled
    found = sum(space.correlators([baryon_operator("u", "d", "u", spin=spin)], 0)[0, 0] for spin in range(2))
    columns = light[:, 0].reshape(*DIMS[::-1], 4, 3, 16, 4, 3)
    sources = (qs.Propagator.from_numpy(columns[..., site, :, :].swapaxes(-2, -3), "cpu") for site in range(16))
    assert np.allclose(found[1:], sum(qs.nucleon(S, S) for S in sources)[1:], rtol=1e-9, atol=0)
    assert found[1].real > 0


def free(dims, count, mass):
    U = qs.unit_gauge(qs.Lattice(dims, "cpu"))
    D = qs.WilsonClover(U, mass=mass)
    return qs.Distillation(qs.laplacian_eigenpairs(U, count), {"u": D, "d": D}, U, tol=1e-13)


def test_two_free_quarks_have_their_energies_in_the_eigenvalue_problem():
    """The basis holds momenta 0 and ±2 pi/6 along z. Two derivatives see only the second."""
    mass, operators = 0.4, [meson_operator("u", "d", "g5", derivative=path) for path in ("", "zz")]
    C = free((2, 2, 6, 48), 9, mass).correlators(operators, 0)
    early, late = (np.sort(np.linalg.eigvals(np.linalg.solve(C[..., 4], C[..., t])).real)[::-1] for t in (5, 6))
    p = np.array([0, np.pi / 3])
    diagonal = 1 + mass + 1 - np.cos(p)
    energies = 2 * np.arccosh((1 + diagonal**2 + np.sin(p) ** 2) / (2 * diagonal))
    assert np.allclose(np.log(early / late), energies, rtol=1e-4)


MESONS = [meson_operator("u", "d", gamma, derivative=path) for gamma in range(16) for path in ("", "z", "xz")]


def test_what_is_refused_for_its_symmetry_does_not_mix_on_a_free_field():
    space, refused = free((4, 2, 4, 4), 15, 0.5), 0
    C = abs(space.correlators(MESONS, 0, strict=False)[..., 1])
    for i, j in zip(*np.nonzero(np.triu(C > 1e-9, 1))):
        space.correlators([MESONS[i], MESONS[j]], 0)
    for j in range(1, 48):
        try:
            space.correlators([MESONS[0], MESONS[j]], 0)
        except qs.InputError:
            refused += 1
    assert refused > 40


def test_an_open_field_keeps_lattice_time():
    U = qs.random_gauge(qs.Lattice((2, 2, 2, 6), "cpu"), 0.3, seed=1, boundary="open")
    D, pion, eta = qs.WilsonClover(U, mass=0.3), meson_operator("u", "d"), meson_operator("u", "u")
    space = qs.Distillation(qs.laplacian_eigenpairs(U, 24), {"u": D, "d": D}, tol=1e-12)
    points = [D.solve(qs.point_source(U, (*site, 3)), 1e-12) for site in np.ndindex(2, 2, 2)]
    assert np.allclose(space.correlators([pion])[0, 0], sum(qs.meson(S, S) for S in points), rtol=1e-9, atol=0)
    assert space.correlators([eta], [2])[0, 0, 0].nonzero()[0].tolist() == [1, 2, 3, 4]
    with pytest.raises(qs.InputError, match="live on 1 to 4"):
        space.correlators([pion], 5)


def test_three_ranks_agree_with_one():
    def matrices():
        U = qs.GaugeField.from_numpy(oracle.links((2, 2, 4, 8), roughness=0.3), "cpu")
        D = qs.WilsonClover(U, mass=0.5)
        space = qs.Distillation(qs.laplacian_eigenpairs(U, 3, 1e-12), {"u": D, "d": D}, U, tol=1e-12)
        rho = [meson_operator("d", "u", "gz"), meson_operator("d", "u", "1", derivative="z"), qs.two_pions(1, UP, DOWN)]
        return space.correlators(rho, [0, 5]), space.correlators([baryon_operator("u", "d", "u")], 7)

    expected = matrices()
    for found in on_ranks(3, matrices):
        assert max(map(oracle.error, found, expected)) < 1e-9
