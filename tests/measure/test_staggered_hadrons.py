import json
from itertools import product

import numpy as np
import pytest
import staggered_oracle as oracle
from oracle import gamma

import quarkstream as qs

LOCAL = {"pion5": "g5", "pion05": "1", "rhox": "gx", "rhoy": "gy", "rhoz": "gz", "rhox0": "gx gt"}


@pytest.fixture(scope="module")
def published(data):
    return {entry["id"]: entry for entry in json.loads((data / "references_actions.json").read_text())["references"]}


def reunitarised(U):
    first, second, _ = np.moveaxis(U.to_numpy(), -2, 0)
    first = first / np.linalg.norm(first, axis=-1, keepdims=True)
    second = second - first * (first.conj() * second).sum(-1, keepdims=True)
    second = second / np.linalg.norm(second, axis=-1, keepdims=True)
    return qs.GaugeField.from_numpy(np.stack([first, second, np.cross(first, second).conj()], -2), lattice=U.lattice)


@pytest.mark.parametrize(
    "name",
    [
        "milc_asqtad_l8888",
        "milc_hisq_periodic_l4448",
        "milc_asqtad_periodic_l4448",
        "chroma_asqtad",
        "milc_run_hisq_l4448",
        "milc_run_asqtad_l4448",
        "milc_run_naive_l4448",
    ],
)
def test_other_codes_correlators(data, published, device, name):
    entry = published[name]
    given, U = entry["parameters"], qs.load_gauge(data / entry["gauge_file"], device=device)
    U, masses = reunitarised(U) if "links" in given else U, given.get("masses") or [given["mass"]]
    source = qs.point_source(U, staggered=True)
    if given["source"]["smearing"] == "gaussian":
        source = qs.gaussian_smear(source, U, given["source"]["width"], 5, allow_unstable=True)
    D = qs.Staggered(U, mass=masses[0], links=given["action"], u0=given.get("u0", 1), boundary=given["bc_xyzt"])
    if epsilons := given.get("naik_epsilons"):
        G = [D.with_mass(mass=mass, naik_epsilon=e).solve(source, 1e-13) for mass, e in zip(masses, epsilons)]
    else:
        G = D.solve_masses(source, masses, 1e-12)
    for key, values in entry["values"].items():
        hadron, _, quarks = key.replace("prop_corr", "pion5").partition("_")
        lines = [G[int(digit)] for digit in quarks or "00"]
        if hadron == "nucleon":
            found = qs.staggered_nucleon(*lines)
        elif hadron == "pioni5":
            second = D.solve(qs.spin_taste_source(source, "g5", "gz g5", U), 1e-13)
            found = qs.staggered_meson(G[0], second, "g5", "gz g5", U)
        else:
            found = qs.staggered_meson(*lines, LOCAL[hadron])
        expected = np.array(values["re"]) + 1j * np.array(values["im"]) if isinstance(values, dict) else values
        np.testing.assert_allclose(found * given.get("factor", 1), expected, entry["rtol"], entry["atol"], err_msg=key)


def test_milcs_low_modes(data, published):
    entry = published["milc_hisq_low_modes_l8888"]
    D = qs.Staggered(qs.load_gauge(data / entry["gauge_file"], device="cpu"), mass=0)
    found = qs.eigenpairs(D.hop_squared(qs.EVEN), 10, 1e-5).values
    np.testing.assert_allclose(found, entry["values"]["eigenvalues"], entry["rtol"], entry["atol"])


@pytest.fixture(scope="module")
def D():
    return qs.Staggered(qs.random_gauge(qs.Lattice((4, 4, 4, 8), "cpu"), 0.4, 1), mass=0.1)


def test_the_axial_ward_identity(D):
    """The Goldstone pion's susceptibility is the condensate over the mass."""
    source = qs.point_source(D.U, (1, 0, 2, 4), staggered=True)
    G = D.solve(source, 1e-13)
    assert np.isclose(2 * D.mass * qs.staggered_meson(G, G).sum(), source.inner(G).sum(), rtol=1e-11)


def test_signs_are_traces_of_spin_and_taste_matrices():
    """On a unit field, the source of a constant field shows the sign of every site."""
    lattice = qs.Lattice((2, 2, 2, 2), "cpu")
    U, constant = qs.unit_gauge(lattice), qs.momentum_source(lattice, None, (0, 0, 0), colour=0, staggered=True)

    def omega(x, y, z, t):
        return gamma(8 * (t % 2)) @ gamma(x % 2 + 2 * (y % 2) + 4 * (z % 2))

    for spin, taste in [*product((15, 1, 9), (0, 15, 6)), (7, 8), (3, 12), (14, 1)]:
        step = (spin ^ taste) >> np.arange(4) & 1
        traces = [
            np.trace(omega(*site).conj().T @ gamma(spin) @ omega(*(site + step)) @ gamma(taste).conj().T)
            * (-1) ** sum(site)
            for site in map(np.flip, np.ndindex(2, 2, 2, 2))
        ]
        found = qs.spin_taste_source(constant, spin, taste, U, boundary=(1, 1, 1, 1)).to_numpy()[..., 0]
        assert np.allclose(found.ravel() * found.flat[0], np.array(traces) / traces[0])


def test_hadrons_do_not_depend_on_where_the_source_is(D):
    """An odd shift changes the staggered phases, and the boundary's place."""

    def hadrons(U, site):
        operator, source = qs.Staggered(U, mass=0.1), qs.corner_wall_source(U, site)
        G, found = operator.solve(source, 1e-12), []
        for pair in ("gx", "gx"), ("g5", "gx gy"), ("gz", "gt"):
            second = operator.solve(qs.spin_taste_source(source, *pair, U, origin=site), 1e-12)
            found.append(qs.staggered_meson(G, second, *pair, U, origin=site, momenta=(1, 0, 0)))
        return [*found, qs.staggered_nucleon(G, origin=site)]

    site = (1, 2, 3, 7)
    moved = qs.GaugeField.from_numpy(np.roll(D.U.to_numpy(), site[::-1], (1, 2, 3, 4)), "cpu")
    np.testing.assert_allclose(hadrons(moved, site), hadrons(D.U, (0, 0, 0, 0)), 1e-8, 1e-10)


def test_staggered_sources(D):
    noise = qs.noise_source(D.U, 3, seed=1, parity=0, staggered=True)
    x, y, z, t = (each[..., 0, 0] for each in oracle.coordinates(D.lattice.shape))
    support = (t == 3) & ((x + y + z + t) % 2 == 0)
    assert np.array_equal(abs(noise.to_numpy()), np.einsum("ab,tzyx->atzyxb", np.eye(3), support))
    assert qs.noise_source(D.U, seed=1, dilution=(), staggered=True).norm2().tolist() == [3 * 512]
    assert qs.wall_source(D.U, 1, colour=2, staggered=True).to_numpy()[1, ..., 2].sum() == 64
    with pytest.raises(qs.InputError, match="no spin"):
        qs.point_source(D.U, spin=0, colour=0, staggered=True)
    with pytest.raises(qs.InputError, match="staggered quarks"):
        qs.staggered_meson(qs.point_source(D.U), qs.point_source(D.U))
    with pytest.raises(qs.InputError, match="give the gauge field"):
        qs.staggered_meson(noise, noise, "g5", "gx g5")
