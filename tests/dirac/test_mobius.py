import json

import mobius_oracle
import numpy as np
import oracle
import pytest
from oracle import error

import quarkstream as qs
from quarkstream.kernel.storage import SPINOR
from quarkstream.solvers import memory

DIMS, LS = (4, 2, 2, 8), 4
LINKS = oracle.links(DIMS, roughness=0.25)
KINDS = {
    "mobius": {"b": 1.5, "c": 0.5},
    "shamir": {"b": 1, "c": 0, "xi0": 2.0, "nu": 1.1, "boundary": (1j, 1, 1, -1)},
    "complex": {"b": [1.4, 1.1 + 0.3j, 1.1 - 0.3j, 0.8], "c": [0.4, 0.1 + 0.3j, 0.1 - 0.3j, -0.2]},
}


def operator(device="cpu", kind="mobius", links=LINKS, mass=0.05):
    return qs.Mobius(qs.GaugeField.from_numpy(links, device), mass=mass, m5=1.6, ls=LS, **KINDS[kind])


def spinor(D, array):
    return qs.Spinor.from_numpy(array, lattice=D.lattice)


def point(D, time=0):
    eta = np.zeros((*DIMS[::-1], 4, 3), complex)
    eta[time, 0, 1, 0, :, 1] = 1, 2j, -1, 0.5
    return spinor(D, eta)


def five_dimensional_solution(D, source, **options):
    found = []
    quark = D.solve(source, observer=lambda vectors, phi: found.append(phi.to_numpy()), **options)
    return quark.to_numpy(), mobius_oracle.to_psi(found[0], D.mass, D.b, D.c)


@pytest.mark.parametrize("kind", KINDS)
def test_a_solve_satisfies_the_definition(device, kind):
    D, eta = operator(device, kind), oracle.spinor(DIMS)
    quark, psi = five_dimensional_solution(D, spinor(D, eta))
    product = mobius_oracle.mobius(LINKS, psi, 0.05, 1.6, **KINDS[kind])
    residual = error(
        product, mobius_oracle.lifted(LINKS, eta, LS, 1.6, **{k: v for k, v in KINDS[kind].items() if k != "b"})
    )
    assert residual < 1e-10 and np.isclose(residual, D.last_solve.residual, rtol=1e-2)
    assert error(quark, mobius_oracle.physical(psi)) < 1e-13 and not D.last_solve.notes


def test_the_product_and_its_adjoint(device):
    D, psi = operator(device, "complex"), oracle.spinor(DIMS, columns=LS)
    phi, other = (
        qs.Field.from_numpy(array, lattice=D.lattice, element=SPINOR)
        for array in (mobius_oracle.to_phi(psi, 0.05, D.b, D.c), psi)
    )
    assert error((D @ phi).to_numpy(), mobius_oracle.mobius(LINKS, psi, 0.05, 1.6, D.b, D.c)) < 1e-14
    assert np.isclose(other.inner(D @ phi).sum(), (D.adjoint @ other).inner(phi).sum(), rtol=1e-13)


def test_the_adjoint_solve_is_the_adjoint_of_the_solve():
    D = operator(kind="complex")
    a, b = (spinor(D, oracle.spinor(DIMS, seed)) for seed in (1, 2))
    assert np.isclose(a.inner(D.solve(b)), D.adjoint.solve(a).inner(b), rtol=1e-8)


def test_gauge_covariance():
    g, eta = oracle.su3(DIMS[::-1], 5), oracle.spinor(DIMS)
    D, turned = operator(), operator(links=oracle.gauge_transform(LINKS, g))
    expected = oracle.colour(g, D.solve(spinor(D, eta)).to_numpy())
    assert error(turned.solve(spinor(turned, oracle.colour(g, eta))).to_numpy(), expected) < 1e-8


@pytest.mark.parametrize("kind", ["mobius", "complex"])
def test_the_axial_ward_identity(device, kind):
    D = operator(device, kind)
    ward = qs.ward_identity(D, point(D, 2), 1e-12, origin=(0, 1, 0, 2))
    assert np.allclose(np.diff(ward.axial), 2 * (D.mass * ward.pp + ward.j5q)[1:], rtol=1e-9, atol=0)
    assert np.allclose(ward.pp, np.roll((abs(ward.propagator.to_numpy()) ** 2).sum((1, 2, 3, 4, 5)), -2), rtol=1e-9)


def test_open_boundaries_cut_the_quarks_off():
    links, eta = LINKS.copy(), oracle.spinor(DIMS)
    links[3, -1] = 0
    D = operator(links=links)
    quark, psi = five_dimensional_solution(D, spinor(D, eta))
    eta[[0, -1]] = 0
    product, source = (
        mobius_oracle.mobius(links, psi, 0.05, 1.6, 1.5, 0.5),
        mobius_oracle.lifted(links, eta, LS, 1.6, 0.5),
    )
    assert error(product[:, 1:-1], source[:, 1:-1]) < 1e-10 and not quark[[0, -1]].any() and not psi[:, [0, -1]].any()
    ward = qs.ward_identity(D, point(D, 1), 1e-12)
    assert np.allclose(np.diff(ward.axial)[1:], 2 * (D.mass * ward.pp + ward.j5q)[2:], rtol=1e-9, atol=1e-20)


def test_a_guess_is_four_dimensional_and_saves_iterations():
    D = operator()
    source = point(D)
    exact, cold = D.solve(source, 1e-12), D.last_solve.iterations
    assert error(D.solve(source, guess=exact).to_numpy(), exact.to_numpy()) < 1e-9 and D.last_solve.iterations == 0
    rough = D.solve(source, 1e-6)
    assert error(D.solve(source, 1e-12, guess=rough).to_numpy(), exact.to_numpy()) < 1e-10
    assert D.last_solve.iterations < 0.7 * cold


def test_a_heavy_quark_is_right_on_every_slice():
    links = oracle.links((2, 2, 2, 128), roughness=0.1)
    D = operator(links=links, mass=0.6)
    eta = np.zeros((128, 2, 2, 2, 4, 3), complex)
    eta[0, 0, 0, 1, 0, 0] = 1
    ward = qs.ward_identity(D, spinor(D, eta))
    assert ward.pp.min() < 1e-24 * ward.pp.max()
    assert np.allclose(np.diff(ward.axial), 2 * (D.mass * ward.pp + ward.j5q)[1:], rtol=1e-5, atol=0)


def test_columns_are_independent_and_batches_fit_the_memory(monkeypatch):
    D, eta = operator(), oracle.spinor(DIMS, columns=2) * np.reshape([1e-20, 1], (2, 1, 1, 1, 1, 1, 1))
    seen = []
    together = D.solve(spinor(D, eta), observer=lambda vectors, phi: seen.append(vectors)).to_numpy()
    monkeypatch.setattr(memory, "_room_for", lambda lattice, size: 55 * LS * 24 * lattice.volume)
    apart = D.solve(spinor(D, eta), observer=lambda vectors, phi: seen.append(vectors)).to_numpy()
    assert seen == [range(2), range(1), range(1, 2)] and max(map(error, together, apart)) < 1e-8
    monkeypatch.setattr(memory, "_room_for", lambda lattice, size: 20 * LS * 24 * lattice.volume)
    with pytest.raises(qs.OutOfMemoryError):
        D.solve(spinor(D, eta))


def test_it_follows_its_links_and_changes_its_mass():
    D, other = operator(), oracle.links(DIMS, 7, roughness=0.25)
    heavier, source = D.with_mass(mass=0.2), point(D)
    heavier.solve(source)
    D.U.read_from(other)
    fresh = operator(links=other, mass=0.2)
    assert error(heavier.solve(source).to_numpy(), fresh.solve(point(fresh)).to_numpy()) < 1e-8


@pytest.mark.parametrize(
    "change, message",
    [
        ({"ls": 5}, "even"),
        ({"ls": 4.5}, "ls"),
        ({"m5": -1.8}, "positive"),
        ({"mass": np.nan}, "finite"),
        ({"b": [1, 2]}, "each of the 4"),
        ({"c": "half"}, "number"),
        ({"b": 0.5, "c": -0.5}, "zero"),
        ({"b": 0, "mass": 0}, "singular"),
    ],
)
def test_bad_parameters_are_named(change, message):
    with pytest.raises(qs.InputError, match=message):
        qs.Mobius(qs.GaugeField.from_numpy(LINKS, "cpu"), **{"mass": 0.1, "m5": 1.8, "ls": 4, **change})


def test_what_it_cannot_do_is_refused():
    D = operator()
    source = qs.point_source(D.lattice, (0, 0, 0, 0))
    for call, message in [
        (lambda: D @ source, "five-dimensional"),
        (lambda: qs.cg(D, source), "five-dimensional"),
        (lambda: D.solve(source, solver="bicgstab"), "does not converge"),
        (lambda: D.solve(source, solver="multigrid"), "multigrid needs"),
        (lambda: qs.eigenpairs(D.normal, 2), "fifth dimension"),
    ]:
        with pytest.raises(qs.InputError, match=message):
            call()


@pytest.fixture(scope="module")
def published(data):
    entries = {entry["id"]: entry for entry in json.loads((data / "references_actions.json").read_text())["references"]}

    def load(name, device):
        entry = entries[name]
        given, U = entry["parameters"], qs.load_gauge(data / entry["gauge_file"], device=device)
        options = {key: given[key] for key in ("b", "c", "xi0", "nu") if key in given}
        D = qs.Mobius(
            U, mass=given.get("mass", 1), m5=given["M5"], ls=given["Ls"], boundary=given["bc_xyzt"], **options
        )

        def check(**values):
            assert values.keys() == entry["values"].keys()
            for key, value in values.items():
                assert np.allclose(value, entry["values"][key], rtol=entry["rtol"], atol=entry["atol"]), key

        return D, check, entry

    return load


def smeared_source(D):
    return qs.gaussian_smear(qs.point_source(D.lattice, (0, 0, 0, 0)), D.U, width=2.0, steps=5, allow_unstable=True)


def slice_overlaps(a, b):
    return np.einsum("tzyxabcd,tzyxabcd->t", a.to_numpy().conj(), b.to_numpy()).real


def test_chromas_anisotropic_shamir_quarks(published, device):
    D, check, _ = published("chroma_shamir_anisotropic", device)
    S, _, j5q, axial = qs.ward_identity(D, smeared_source(D))
    local = -slice_overlaps(S, oracle.GAMMA[3] @ S)
    check(pion=qs.meson(S, S, "g5").real, j5q=j5q, conserved_axial=axial, local_axial=local)


def test_chromas_zolotarev_coefficients(published, device):
    D, check, _ = published("chroma_moebius_zolotarev", device)
    S = D.solve(smeared_source(D))
    check(pion=slice_overlaps(S, S))


def test_chromas_violation_of_chiral_symmetry(published, device):
    D, check, _ = published("chroma_shamir_gw_violation", device)
    S = qs.WilsonClover(D.U, kappa=0.11).solve(qs.point_source(D.lattice, (0, 0, 0, 0)))

    def sign(v):
        return oracle.GAMMA5 @ (v - 2 * D.solve(v))

    delta = (S - sign(sign(S))) / 4
    check(pion=slice_overlaps(S, S), delta=slice_overlaps(S, delta), delta_sq=slice_overlaps(delta, delta))


def test_gpts_mobius_quarks(published, device):
    D, check, entry = published("gpt_moebius", device)
    ward = qs.ward_identity(D, qs.point_source(D.lattice, (0, 1, 0, 0)), 1e-8)
    check(pion=ward.pp, j5q=ward.j5q)
    assert np.allclose(ward.axial, entry["computed_here"]["conserved_axial"], rtol=1e-5)


def test_a_simulated_chip_mixes_the_slices_on_its_cores():
    chip, cpu = (operator(device) for device in ("sunway", "cpu"))
    psi = oracle.spinor(DIMS, columns=LS)
    products = [(D @ qs.Field.from_numpy(psi, lattice=D.lattice, element=SPINOR)).to_numpy() for D in (chip, cpu)]
    assert error(*products) < 1e-14


@pytest.mark.slow
def test_a_simulated_chip_solves_as_the_cpu_does():
    chip, cpu = (operator(device, mass=0.8) for device in ("sunway", "cpu"))
    assert error(chip.solve(point(chip), 1e-4).to_numpy(), cpu.solve(point(cpu)).to_numpy()) < 1e-3
    assert chip.U.device.report()["seconds"] > 0


def test_a_sequential_propagator_closes_to_the_pion():
    D = operator()
    S = D.solve(qs.point_source(D.lattice, (0, 0, 0, 0)))
    at_source = D.solve(qs.meson_sequential_source(S, 3)).to_numpy()[0, 0, 0, 0]
    assert np.isclose(np.einsum("abcc,ba->", at_source, oracle.GAMMA5), qs.meson(S, S)[3], rtol=1e-8)
