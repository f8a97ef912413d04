import numpy as np
import pytest
import staggered_oracle as oracle
import standin
from oracle import error

import quarkstream as qs
from quarkstream.solvers.krylov.chebyshev import ChebyshevInverse, Polynomial


def rough(device="cpu", dims=(6, 6, 6, 8), seed=1):
    """Its spectrum reaches down to zero, as in a large volume."""
    return qs.heatbath(qs.random_gauge(qs.Lattice(dims, device), 1.0, seed), 5.3, 5, seed=seed)


def residual(D, solution, source):
    return np.sqrt(((D @ solution - source).norm2() / source.norm2()).max())


def test_low_modes_are_found_when_they_pay_and_serve_other_masses(device):
    D = qs.Staggered(rough(device), mass=0.002)
    source = qs.point_source(D.U, staggered=True)
    assert residual(D, D.solve(source, solver="cg"), source) < 1e-10
    plain = D.last_solve
    assert residual(D, D.solve(source), source) < 1e-10
    assert D.last_solve.solver == "deflated cg" and D.last_solve.iterations < plain.iterations / 2
    assert not plain.notes and len(D.last_solve.notes) == 1
    other = D.with_mass(mass=0.004).adjoint
    assert residual(other, other.solve(source), source) < 1e-10
    assert other.last_solve.solver == "deflated cg"


def test_low_modes_are_saved_and_forgotten_with_their_links(tmp_path):
    D, path = qs.Staggered(rough(), mass=0.01), tmp_path / "modes.h5"
    source = qs.point_source(D.U, staggered=True)
    values = qs.find_low_modes(D, 30)
    assert len(values) == 32 and (np.diff(values) >= 0).all()
    qs.save_low_modes(path, D)
    qs.load_low_modes(path, fresh := qs.Staggered(D.U, mass=0.01))
    assert np.array_equal(fresh.solve(source).to_numpy(), D.solve(source).to_numpy())
    assert fresh.last_solve.solver == "deflated cg" and not fresh.last_solve.notes
    with pytest.raises(qs.InputError, match="another gauge field or action"):
        qs.load_low_modes(path, qs.Staggered(D.U, mass=0.01, links="asqtad"))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(qs.InputError, match="cannot read"):
        qs.load_low_modes(path, D)
    qs.lattice.blas.copy(D.U, rough(seed=2))
    with pytest.raises(qs.InputError, match="no low modes"):
        qs.save_low_modes(path, D)
    assert residual(D, D.solve(source), source) < 1e-10


@pytest.mark.parametrize("masses", [[0.3, 0.05, 1.5], [0.002, 0.5, 0.004, 0.1]])
def test_several_masses(device, masses):
    D = qs.Staggered(rough(device), mass=0.1)
    source = qs.noise_source(D.U, seed=1, dilution=(), staggered=True)
    for mass, solution in zip(masses, D.solve_masses(source, masses), strict=True):
        assert residual(D.with_mass(mass=mass), solution, source) < 1e-10
    assert D.last_solve.residual < 1e-10


@pytest.mark.parametrize("mass", [0.8, 4])
def test_a_heavy_quark_from_an_odd_site_is_right_on_every_slice(device, mass):
    U = qs.random_gauge(qs.Lattice((2, 2, 2, 64), device), 0.3, 1)
    source = qs.point_source(U, (1, 0, 0, 0), staggered=True)
    D, smeared = qs.Staggered(U, mass=mass, naik_epsilon=-0.3), oracle.links(U.to_numpy(), "hisq", -0.3)
    b = np.moveaxis(source.to_numpy(), 0, -1)
    expected = 0 * b
    for _ in range(60 if mass > 1 else 400):  # Richardson's iteration is local, so it is accurate on every slice
        expected = expected + oracle.dirac(smeared, -mass, oracle.dirac(smeared, mass, expected) - b) / (
            4 * mass**2 + 12
        )
    for found in D.solve(source), D.solve_masses(source, [0.1, mass])[1]:
        error = np.linalg.norm((np.moveaxis(found.to_numpy(), 0, -1) - expected).reshape(64, -1), axis=1)
        assert (error < 1e-6 * np.linalg.norm(expected.reshape(64, -1), axis=1)).all()


@pytest.mark.parametrize(("dims", "mass"), [((4, 4, 4, 8), 1e-3), ((2, 2, 2, 2), 0.01), ((4, 4, 4, 8), 1e3)])
@pytest.mark.parametrize("boundary", [(1, 1, 1, 1), (1, 1, 1, -1)])
def test_free_fields_with_their_few_eigenvalues(dims, mass, boundary):
    D = qs.Staggered(qs.unit_gauge(qs.Lattice(dims, "cpu")), mass=mass, boundary=boundary)
    source = qs.point_source(D.U, staggered=True)
    assert residual(D, D.solve(source), source) < 1e-10


def test_massless_quarks_are_refused():
    D = qs.Staggered(rough(), mass=0)
    with pytest.raises(qs.InputError, match="zero"):
        D.solve(qs.point_source(D.U, staggered=True))


@pytest.mark.parametrize(
    ("columns", "arithmetic"), [(3, qs.F32), pytest.param(16, qs.F16, marks=pytest.mark.slow)], ids=str
)
def test_columns_that_share_a_gpus_thread_keep_their_own_shifts(columns, arithmetic):
    def inverse(device, bind):
        K = qs.Staggered(
            qs.random_gauge(qs.Lattice((4, 4, 2, 2), device), 0.3, 1), mass=1, links="asqtad"
        ).hop_squared()
        v, out = (K.space.vector(qs.F32, columns) for _ in range(2))
        K.space.randomise(v, seed=1)
        shifts = qs.Scalars(v.device, columns).set(np.linspace(1, 3, columns))
        operator = bind(K)
        ChebyshevInverse(operator, shifts, operator.precision)(Polynomial(1, 25, 5), out, v)
        return out.to_numpy()

    folded = inverse(standin.GpuStandIn(), lambda K: K.bind_compact(columns, arithmetic))
    assert error(folded, inverse("cpu", lambda K: K.bind(qs.F64, columns))) < 5e-3


@pytest.mark.parametrize(("mass", "tol"), [(1e-3, 1e-14), (1e-6, 1e-10)])
def test_light_quarks_reach_tight_tolerances(mass, tol):
    D = qs.Staggered(qs.random_gauge(qs.Lattice((4, 4, 4, 8), "cpu"), 0.3, 1), mass=mass)
    source = qs.point_source(D.U, staggered=True) + qs.point_source(D.U, (1, 0, 0, 0), staggered=True)
    for solution in D.solve(source, tol), D.solve_masses(source, [mass, 0.1], tol)[0]:
        assert residual(D, solution, source) < tol
