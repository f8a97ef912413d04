"""What the base class derives for an action that it has never seen, and how operators follow their links."""

import gc
import json
import re
import weakref
from pathlib import Path

import numpy as np
import oracle
import pytest
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.lattice import blas

DIMS = (4, 2, 2, 6)
LINKS = oracle.links(DIMS, roughness=0.3)


class Naive(qs.Action):
    """Staggered quarks that read the links as they are stored, and know nothing of boundaries."""

    element = qs.Element((3,))
    even_odd_is_positive = True

    def __init__(self, U, mass):
        super().__init__(U, (1, 1, 1, 1))
        self.mass = mass

    def site_term_of(self, prepared):
        return self.mass

    def prepare_links(self, U, precision, form):
        return U.copy(precision), U.lattice.coordinates

    @staticmethod
    def hop_at(x, prepared, psi, adjoint):
        U, coordinates = prepared
        total = 0
        for mu in range(4):
            behind = x.step(mu, -1)
            difference = U[x][mu] @ psi[x.step(mu)] - np.conj(U[behind][mu]).T @ psi[behind]
            total = total + (-1) ** sum(coordinates[x][:mu]) * difference
        return -total if adjoint else total


def naive_product(links, chi, mass):
    result, coordinates = mass * chi, np.indices(DIMS[::-1])[::-1]
    for mu in range(4):
        ahead = np.einsum("...ab,...b->...a", links[mu], np.roll(chi, -1, 3 - mu))
        behind = np.roll(np.einsum("...ba,...b->...a", links[mu].conj(), chi), 1, 3 - mu)
        result = result + (-1.0) ** coordinates[:mu].sum(0)[..., None] * (ahead - behind)
    return result


def opened(links):
    links = links.copy()
    links[3, -1] = 0
    return links


@pytest.mark.parametrize("is_open", [False, True])
def test_a_positive_even_odd_form_is_solved_by_cg(device, is_open):
    links, source = opened(LINKS) if is_open else LINKS, oracle.normal((*DIMS[::-1], 3))
    D = Naive(qs.GaugeField.from_numpy(links, device), 0.1)
    solution = D.solve(qs.Field.from_numpy(source, device)).to_numpy()
    inside = slice(1, -1) if is_open else slice(None)
    assert error(naive_product(links, solution, 0.1)[inside], source[inside]) <= 1e-10
    assert (D.last_solve.solver, D.last_solve.notes) == ("cg", [])
    assert solution[[0, -1]].any() != is_open
    with pytest.raises(qs.InputError, match="multigrid needs"):
        D.solve(qs.Field.from_numpy(source, device), solver="multigrid")


@pytest.fixture(scope="module")
def documented():
    """The action of the manual."""
    text = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/actions.md").read_text(), re.DOTALL)[1]
    assert len(text.splitlines()) < 60
    exec(text, names := {})
    return names


def test_the_documented_action_is_wilsons_with_phases_in_time(documented):
    """A chemical potential is a boundary factor exp(mu T), up to a rescaling of each slice."""
    U, psi = qs.GaugeField.from_numpy(LINKS, "cpu"), oracle.spinor(DIMS)
    D, field = documented["DenseWilson"](U, 0.3, 0.1j), qs.Spinor.from_numpy(psi, "cpu")
    phases = np.exp(0.1j * np.arange(6))[:, None, None, None, None, None]
    expected = oracle.dirac(LINKS, psi * phases, 0.3, boundary=(1, 1, 1, -np.exp(0.6j))) / phases
    assert error((D @ field).to_numpy(), expected) < 1e-14
    D, other = documented["DenseWilson"](U, 0.3, 0.1), qs.Spinor.from_numpy(oracle.spinor(DIMS, 2), "cpu")
    assert other.inner(D @ field) == pytest.approx((D.adjoint @ other).inner(field), rel=1e-13)


def test_the_documented_action_on_three_ranks_and_a_simulated_chip(documented):
    pion = documented["pion"]
    for result in (*on_ranks(3, lambda: pion("cpu")), pion("maia200")):
        assert result == pytest.approx(pion("cpu"), rel=1e-9)


def test_a_subclass_that_redefines_the_product_is_solved_as_what_it_is(device):
    class Heavier(qs.WilsonClover):
        def __matmul__(self, psi):
            return super().__matmul__(psi) + psi * 0.4

    D, source = Heavier(qs.GaugeField.from_numpy(LINKS, device), mass=0.1), oracle.spinor(DIMS)
    for solver in ("auto", "cg"):
        solution = D.solve(qs.Spinor.from_numpy(source, device), solver=solver).to_numpy()
        assert error(oracle.dirac(LINKS, solution, 0.5), source) <= 1e-10


def test_a_redefined_product_has_its_true_adjoint_or_none():
    class Forgetful(qs.WilsonClover):
        def __matmul__(self, psi):
            return super().__matmul__(psi) + psi * 0.4j

    class Heedful(qs.WilsonClover):
        def __matmul__(self, psi):
            return super().__matmul__(psi) + psi * (-0.4j if self.is_adjoint else 0.4j)

    U, b = qs.GaugeField.from_numpy(LINKS, "cpu"), qs.Spinor.from_numpy(oracle.spinor(DIMS), "cpu")
    D, forgetful = Heedful(U, mass=0.1), Forgetful(U, mass=0.1)
    assert b.inner(D @ b) == pytest.approx((D.adjoint @ b).inner(b), rel=1e-13)
    assert (D @ forgetful.solve(b) - b).norm2() < 1e-20 * b.norm2()
    with pytest.raises(qs.InputError, match="must apply the adjoint"):
        forgetful.adjoint @ b


@pytest.mark.parametrize("name", ["csw", "kappa", "boundary", "U", "xi0", "mas"])
def test_what_prepared_fields_depend_on_is_not_replaced(name):
    D = qs.WilsonClover(qs.GaugeField.from_numpy(LINKS, "cpu"), mass=0.1)
    with pytest.raises(qs.InputError, match=rf"{name} is not among .*\(mass, twisted_mass\)"):
        D.replace(**{name: 0.2})


def test_parameters_cannot_change():
    D = qs.WilsonClover(qs.GaugeField.from_numpy(LINKS, "cpu"), mass=0.1)
    for name in ("mass", "kappa", "twisted_mass", "U", "boundary", "csw", "xi0", "nu", "cf"):
        with pytest.raises(AttributeError):
            setattr(D, name, 0.5)
    assert (D.mass, D.with_mass(mass=0.5).mass) == (0.1, 0.5)


def by_kernel(U, new):
    blas.copy(U, new)


def by_raw_array(U, new):
    U.data[:] = new.data


@pytest.mark.parametrize("change", [by_kernel, by_raw_array])
@pytest.mark.parametrize("new", [oracle.links(DIMS, 5, 0.3), 0.9 * LINKS], ids=["in SU(3)", "not in SU(3)"])
def test_operators_follow_links_that_change_in_place(device, change, new):
    U, source = qs.GaugeField.from_numpy(LINKS, device), oracle.spinor(DIMS)
    D, b = qs.WilsonClover(U, mass=0.1, csw=1.2), qs.Spinor.from_numpy(source, device)
    family = [D, D.with_mass(mass=0.3)]
    for operator in family:
        operator.solve(b, solver="bicgstab")
    change(U, qs.GaugeField.from_numpy(new, device))
    for operator in family:
        solution = operator.solve(b, solver="bicgstab")
        assert error(oracle.dirac(new, solution.to_numpy(), operator.mass, 1.2), source) <= 1e-10
        assert error((operator @ solution).to_numpy(), source) <= 1e-10
        assert not operator.last_solve.notes


def test_a_product_sees_a_replayed_write_and_a_new_boundary(device):
    U, new = (qs.GaugeField.from_numpy(links, device) for links in (LINKS, opened(LINKS)))
    D, psi = qs.WilsonClover(U, mass=0.1, csw=1.2), qs.Spinor.from_numpy(oracle.spinor(DIMS), device)
    with U.device.record() as overwrite:
        blas.copy(U, new)
    before = D @ psi
    overwrite()
    expected = qs.WilsonClover(new, mass=0.1, csw=1.2) @ psi
    assert np.array_equal((D @ psi).to_numpy(), expected.to_numpy())
    assert error(before.to_numpy(), expected.to_numpy()) > 0.1


def test_a_dropped_operator_frees_its_memory_at_once():
    gc.disable()
    try:
        D = qs.WilsonClover(qs.GaugeField.from_numpy(oracle.links((4, 4, 4, 4), roughness=0.3), "cpu"), mass=0.1)
        for solver in ("bicgstab", "multigrid"):
            D.solve(qs.point_source(D.lattice, spin=0, colour=0), solver=solver)
        held = [weakref.ref(item) for item in (D.U, D.links(qs.F32, 1).matrices, qs.Multigrid.of(D))]
        del D
        assert [ref() for ref in held] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("solver", ["bicgstab", "cg", "multigrid"])
def test_pions_of_openqcd_on_an_open_field(device, data, solver):
    entries = json.loads((data / "references_hmc.json").read_text())["deterministic"]
    (entry,) = (entry for entry in entries if entry["id"] == "openqcd_open")
    U = qs.load_gauge(data / entry["file"], device)
    for values in entry["sets"]:
        D = qs.WilsonClover(U, kappa=0.125, csw=1.5, cf=values["cF"])
        S = D.solve(qs.point_source(U.lattice, (0, 0, 0, 2)), tol=1e-13, solver=solver).to_numpy()
        np.testing.assert_allclose((abs(S) ** 2).reshape(8, -1).sum(1), values["pion"], rtol=1e-10, atol=0)
        assert (D.last_solve.solver, D.last_solve.notes) == (solver, [])


def test_quarks_vanish_on_the_edges_of_an_open_field(device):
    links, psi = opened(LINKS), oracle.spinor(DIMS)
    D, field = (
        qs.WilsonClover(qs.GaugeField.from_numpy(links, device), mass=0.1, cf=0.8),
        qs.Spinor.from_numpy(psi, device),
    )
    psi[[0, -1]] = 0
    expected = oracle.dirac(links, psi, 0.1)
    expected[[0, -1]] = 0
    expected[[1, -2]] -= 0.2 * psi[[1, -2]]
    assert error((D @ field).to_numpy(), expected) < 1e-14
    (shifted,) = qs.multishift_cg(D, field, [0.2])
    assert error((D.normal @ shifted + shifted * 0.2).to_numpy(), psi) <= 1e-10
    assert qs.normal_eigenpairs(D, 2, 1e-6).values[0] > 0.1  # the edges add no zero modes
    edge = np.zeros_like(psi)
    edge[0] = 1
    with pytest.raises(qs.InputError, match="where quarks vanish"):
        D.solve(qs.Spinor.from_numpy(edge, device))
    with pytest.raises(qs.InputError, match="periodic"):
        qs.WilsonClover(qs.GaugeField.from_numpy(LINKS, device), mass=0.1, cf=0.8)
