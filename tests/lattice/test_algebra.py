"""Field algebra against NumPy."""

import numpy as np
import oracle
import pytest
from cuda_on_host import CudaOnHost
from oracle import GAMMA, GAMMA5, error
from threaded import on_ranks

import quarkstream as qs

DIMS = (2, 4, 2, 6)
SITES = DIMS[::-1]
S, T = (oracle.normal((*SITES, 4, 4, 3, 3), seed) for seed in (1, 2))
PSI, LINKS, PHASE = oracle.spinor(DIMS, 3, columns=2), oracle.links(DIMS), oracle.normal(SITES, 4)
SPIN, COLOUR, FACTORS = oracle.normal((4, 4), 5), oracle.normal((3, 3), 6), oracle.normal(2, 7)
COLUMNS = np.moveaxis(S, (5, 7), (0, 1)).reshape(12, *SITES, 4, 3)
NO_INDEX = (..., None, None, None, None)


def each_site(indices, *arrays):
    """einsum, where every array but a constant matrix starts with sites, and perhaps columns."""
    inputs, output = indices.split("->")
    return np.einsum(",".join(f"...{one}" for one in inputs.split(",")) + f"->...{output}", *arrays)


def fields(device):
    propagators = {name: qs.Propagator.from_numpy(array, device) for name, array in (("S", S), ("T", T))}
    psi, U = qs.Spinor.from_numpy(PSI, device), qs.GaugeField.from_numpy(LINKS, device)
    return {**globals(), **propagators, "psi": psi, "U": U, "phase": qs.Field.from_numpy(PHASE, device)}


EXPECTED = {
    "SPIN @ S": each_site("ij,jkab->ikab", SPIN, S),
    "S @ SPIN": each_site("ijab,jk->ikab", S, SPIN),
    "GAMMA[1] @ psi": GAMMA[1] @ PSI,
    "COLOUR @ S @ COLOUR": COLOUR @ S @ COLOUR,
    "U[2] @ S @ U[0]": each_site("ab,ijbc,cd->ijad", LINKS[2], S, LINKS[0]),
    "U[3] @ psi": oracle.colour(LINKS[3], PSI),
    "U[0] @ qs.adjoint(U[1]) @ COLOUR": LINKS[0] @ oracle.dagger(LINKS[1]) @ COLOUR,
    "S @ T": each_site("ijab,jkbc->ikac", S, T),
    "S @ psi": each_site("ijab,jb->ia", S, PSI),
    "qs.adjoint(S)": each_site("ijab->jiba", S.conj()),
    "qs.transpose(S)": each_site("ijab->jiba", S),
    "qs.adjoint(U)": oracle.dagger(LINKS),
    "qs.trace(S)": each_site("iiaa->", S),
    "qs.spin_trace(S)": each_site("iiab->ab", S),
    "qs.trace(SPIN @ qs.colour_trace(S))": each_site("ji,ijaa->", SPIN, S),
    "qs.real(qs.trace(U[1])) * 1j + qs.imag(phase)": 1j * each_site("aa->", LINKS[1]).real + PHASE.imag,
    "qs.site_inner(psi, qs.conjugate(psi[0]))": each_site("ia,ia->", PSI.conj(), PSI[0].conj()),
    "sum([S / 2, -T, T * 1j])": S / 2 - T + 1j * T,
    "FACTORS * psi - psi / [2, 4]": ((FACTORS - [0.5, 0.25]) * PSI.T).T,
    "phase * S / qs.adjoint(phase)": S * (PHASE / PHASE.conj())[NO_INDEX],
    "S[7]": COLUMNS[7],
    "S[-3:] + S[[5, 0, 5]]": COLUMNS[-3:] + COLUMNS[[5, 0, 5]],
    "qs.shift(U[1], 't', -8)": oracle.shift(LINKS[1], 3, -8),
}


@pytest.mark.parametrize("text", EXPECTED)
def test_expressions(device, text):
    result = eval(text, fields(device)).to_numpy()
    assert result.shape == EXPECTED[text].shape
    assert error(result, EXPECTED[text]) < 1e-14


@pytest.mark.parametrize("device", ["sunway", CudaOnHost])
def test_other_devices(device):
    given = fields(device if isinstance(device, str) else device())
    for text in ("S @ SPIN", "qs.adjoint(S)", "FACTORS * psi - psi / [2, 4]"):
        assert error(eval(text, given).to_numpy(), EXPECTED[text]) < 1e-14


def test_results_keep_their_class_and_the_wider_precision():
    given = fields("cpu")
    single, U = given["S"].copy(qs.F32), given["U"]
    results = [GAMMA5 @ single, U[0] @ single, single[0], given["S"] @ given["psi"], 2 * U, qs.trace(single)]
    assert list(map(type, results)) == [qs.Propagator, qs.Propagator, qs.Spinor, qs.Spinor, qs.GaugeField, qs.Field]
    assert [result.precision for result in results] == [qs.F32, qs.F64, qs.F32, qs.F64, qs.F64, qs.F32]


def test_replacing_columns_and_directions(device):
    given = fields(device)
    field, psi, U = given["S"], given["psi"], given["U"]
    field[[4, 1]], psi[::-1], U[2] = psi, psi, U[0]
    assert np.array_equal(field[:5].to_numpy(), [COLUMNS[0], PSI[1], *COLUMNS[2:4], PSI[0]])
    assert np.array_equal(psi.to_numpy(), PSI[::-1])
    assert np.array_equal(U.to_numpy(), LINKS[[0, 1, 0, 3]])


def test_shifts_make_the_dirac_operator(device):
    U, psi, phases = fields(device)["U"], qs.Spinor.from_numpy(PSI, device), (1, np.exp(0.3j), 1, -1)
    hops = (
        (np.eye(4) - sign * GAMMA[mu]) @ qs.covariant_shift(psi, U, mu, sign, boundary=phases)
        for mu in range(4)
        for sign in (1, -1)
    )
    assert error((4.1 * psi - sum(hops) / 2).to_numpy(), oracle.dirac(LINKS, PSI, 0.1, boundary=phases)) < 1e-14


def test_around_time_quarks_change_sign_and_links_do_not():
    given = fields("cpu")
    U, psi = given["U"], given["psi"]
    line = LINKS[3]
    for step in range(1, 6):
        line = line @ oracle.shift(LINKS[3], 3, step)
    assert error(qs.covariant_shift(U[3], U, "t", 5).to_numpy(), line) < 1e-14
    assert error(qs.covariant_shift(psi, U, "t", 6).to_numpy(), -oracle.colour(line, PSI)) < 1e-14


@pytest.mark.parametrize(("mu", "sign"), [(3, 1), (3, -1), (1, 1)])
def test_nothing_crosses_an_open_boundary(device, mu, sign):
    links, inside = LINKS.copy(), PSI[0].copy()
    links[3, -1] = inside[[0, -1]] = 0
    link = links[mu] if sign > 0 else oracle.dagger(oracle.shift(links[mu], mu, -1))
    expected = oracle.colour(link, oracle.shift(inside, mu, sign))
    expected[[0, -1]] = 0
    U, psi = qs.GaugeField.from_numpy(links, device), qs.Spinor.from_numpy(PSI[0], device)
    assert error(qs.covariant_shift(psi, U, mu, sign).to_numpy(), expected) < 1e-14
    assert error(qs.covariant_shift(U[0], U, mu, sign).to_numpy(), link @ oracle.shift(links[0], mu, sign)) < 1e-14


def test_fields_on_one_parity():
    given = fields("cpu")
    U, psi, is_even = given["U"], given["psi"], np.indices(SITES).sum(0) % 2 == 0
    even = qs.Spinor.zeros(U.lattice.parity[qs.EVEN], columns=2) + psi
    array = PSI * is_even[..., None, None]
    moved = U[0] @ qs.covariant_shift(even, U, 1)
    assert moved.sites.parity == qs.ODD
    assert error(moved.to_numpy(), oracle.colour(LINKS[0] @ LINKS[1], np.roll(array, -1, 3))) < 1e-14
    assert error(qs.slice_sums(even), np.einsum("ctzyxia->ciat", array)) < 1e-14


def wave(momentum, origin):
    places = np.indices(SITES)[::-1]
    return np.exp(2j * np.pi * sum(p * (x - at) / n for p, x, at, n in zip(momentum, places, origin, DIMS)))


def test_phases_and_sums(device):
    given, origin, momenta = fields(device), (1, 3, 0, 2), [(0, 0, 0), (1, -1, 0.5)]
    for momentum in [(1, -1, 0.5), (0, 1, 1, 0.5)]:
        assert error(qs.momentum_phase(given["U"].lattice, momentum, origin).to_numpy(), wave(momentum, origin)) < 1e-14
    waves = np.array([wave(momentum, origin) for momentum in momenta])
    assert error(qs.slice_sums(given["S"], momenta, origin), np.einsum("tzyxijab,ptzyx->ijabpt", S, waves)) < 1e-14
    sums = qs.slice_sums(qs.real(given["phase"]))
    assert sums.dtype == float and error(sums, PHASE.real.sum((1, 2, 3))) < 1e-14


def test_on_three_ranks(device):
    def work():
        given = fields(device)
        moved = qs.covariant_shift(qs.shift(given["S"], "t", 3), given["U"], "t", -1)
        return qs.slice_sums(qs.momentum_phase(moved.lattice, (0, 1, 0, 1)) * qs.trace(moved @ given["T"]))

    moved = oracle.shift(each_site("ba,ijbc->ijac", LINKS[3].conj(), oracle.shift(S, 3, 3)), 3, -1)
    moved[0] *= -1
    expected = (wave((0, 1, 0, 1), (0,) * 4) * each_site("ijab,jiba->", moved, T)).sum((1, 2, 3))
    for result in on_ranks((1, 1, 1, 3), work):
        assert error(result, expected) < 1e-13


REFUSED = {
    "psi @ SPIN": "not a product",
    "psi @ psi": "not a product",
    "U @ psi": r"U\[mu\]",
    "np.eye(2) @ S": "not a product",
    "S * T": "with @",
    "GAMMA5 * S": "each of 12 columns",
    "S * 'two'": "needs numbers",
    "S + psi": "cannot be combined",
    "qs.site_inner(S, psi)": "12 and 2 columns",
    "qs.trace(psi)": "square matrices",
    "qs.spin_trace(U[0])": "needs a Propagator",
    "qs.shift(S, 4)": "direction",
    "qs.covariant_shift(U, U, 0)": "quarks or colour matrices",
    "qs.covariant_shift(S, U, 0, boundary=(1, -1))": "four phases",
    "qs.momentum_phase(S.lattice, (1, 0))": "three or four",
    "S.__setitem__(0, psi)": "takes 1 columns",
    "phase * qs.Spinor.zeros(qs.Lattice((2, 2, 2, 2), 'cpu'))": "lattices differ",
}


@pytest.mark.parametrize("text", REFUSED)
def test_refusals(text):
    with pytest.raises(qs.InputError, match=REFUSED[text]):
        eval(text, fields("cpu"))


def test_missing_columns_zero_divisors_and_fields_that_a_kernel_was_not_given():
    given = fields("cpu")
    for text in ("S[12]", "S[0, 1]", "S[3:3]", "S[0.5]", "U[4]", "U[:2]"):
        with pytest.raises(IndexError, match=r"0 to (11|3)"):
            eval(text, given)
    with pytest.raises(ZeroDivisionError):
        given["psi"] / [1, 0]
    other = given["T"]
    with pytest.raises(qs.KernelError, match="not given"):
        qs.Kernel(lambda x, out: out.__setitem__(x, other[x]))(given["S"])
