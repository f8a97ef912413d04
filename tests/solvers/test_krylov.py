import numpy as np
import oracle
import pytest
from oracle import error

import quarkstream as qs

DIMS = (4, 6, 2, 10)


def operator(device, dims=DIMS, roughness=0.4, **parameters):
    links = oracle.links(dims, roughness=roughness)
    return links, qs.WilsonClover(qs.GaugeField.from_numpy(links, device), **parameters)


def point(dims, columns=1):
    source = np.zeros((columns, *dims[::-1], 4, 3), complex)
    for column in range(columns):
        source[column, 0, 0, 0, 0, column // 3, column % 3] = 1
    return source


@pytest.mark.parametrize("solver", ["bicgstab", "cg"])
@pytest.mark.parametrize(
    "parameters",
    [{"mass": -0.6}, {"mass": -0.3, "csw": 1.5}, {"mass": -0.3, "csw": 1.0, "twisted_mass": 0.1, "xi0": 1.2}],
)
def test_true_residual_of_every_column(device, solver, parameters):
    links, D = operator(device, **parameters)
    source = oracle.spinor(DIMS, columns=4) * np.reshape([1, 1e-30, 1e30, 0], (4, *[1] * 6))
    solution = D.solve(qs.Spinor.from_numpy(source, device), tol=1e-11, solver=solver).to_numpy()
    residuals = [error(oracle.dirac(links, solution[i], **parameters), source[i]) for i in range(3)]
    assert max(residuals) <= 1e-11
    assert D.last_solve.residual == pytest.approx(max(residuals), rel=1e-2)
    assert (D.last_solve.solver, D.last_solve.notes) == (solver, [])
    assert not solution[3].any()


@pytest.mark.parametrize("solver", ["bicgstab", "cg"])
def test_adjoint_solve_of_a_single_precision_source(device, solver):
    _, D = operator(device, mass=-0.3, csw=1.0, twisted_mass=0.1)
    source = oracle.spinor(DIMS).astype(np.complex64) * 1e-25  # whose squares underflow
    solution = D.adjoint.solve(qs.Spinor.from_numpy(source, device), solver=solver)
    assert solution.dtype == np.complex128
    assert error((D.adjoint @ solution).to_numpy(), source.astype(complex)) <= 1e-10


def test_zero_source_gives_zero(device):
    _, D = operator(device, mass=0.1)
    assert not D.solve(qs.Spinor.zeros(D.lattice)).to_numpy().any()
    assert D.last_solve.iterations == 0


@pytest.mark.parametrize("dims", [(2, 2, 2, 2), (4, 4, 4, 8)])
def test_point_source_on_a_free_field(device, dims):
    links, D = operator(device, dims, roughness=0, mass=0.1)
    solution = D.solve(qs.Spinor.from_numpy(point(dims), device)).to_numpy()
    assert error(oracle.dirac(links, solution, 0.1), point(dims)[0]) <= 1e-10


@pytest.mark.parametrize("solver", ["auto", "cg", "multigrid"])
def test_heavy_quark_is_right_on_every_time_slice(device, solver):
    dims, mass = (2, 2, 4, 64), 4.0
    links, D = operator(device, dims, mass=mass)
    source = point(dims)[0]
    exact = np.zeros_like(source)
    for _ in range(130):  # the hopping expansion, whose rounding errors are local
        exact += (source - oracle.dirac(links, exact, mass)) / (mass + 4)
    expected = (abs(exact) ** 2).reshape(64, -1).sum(1)
    assert expected.min() < 1e-40 * expected.max()
    solution = D.solve(qs.Spinor.from_numpy(source, device), solver=solver).to_numpy()
    np.testing.assert_allclose((abs(solution) ** 2).reshape(64, -1).sum(1), expected, rtol=1e-6)


def test_light_quark_pays_nothing_for_the_slice_check(device):
    _, D = operator(device, mass=-0.3, csw=1.5)
    source = qs.Spinor.from_numpy(point(DIMS), device)
    checked, unchecked = (D.solve(source, every_slice=check).to_numpy() for check in (True, False))
    assert np.array_equal(checked, unchecked)


def test_solution_that_vanishes_on_most_slices(device):
    _, D = operator(device, mass=-0.3, csw=1.5)
    psi = qs.Spinor.from_numpy(point(DIMS), device)
    assert error(D.solve(D @ psi).to_numpy(), psi.to_numpy()) < 1e-8


def test_falls_back_where_bicgstab_cannot_converge(device):
    """Deep in the supercritical region the spectrum surrounds the origin."""
    dims = (4, 4, 4, 4)
    links, D = operator(device, dims, mass=-2.5)
    source = oracle.spinor(dims)
    solution = D.solve(qs.Spinor.from_numpy(source, device), solver="bicgstab").to_numpy()
    assert error(oracle.dirac(links, solution, -2.5), source) <= 1e-10
    assert D.last_solve.solver == "cg"
    assert D.last_solve.notes


def test_the_last_resort_waits_for_a_near_zero_mode(device):
    """This field has a real mode at the mass -2.27656, and the source is little but that."""
    dims, mass = (4, 4, 4, 4), -2.2765
    links, D = operator(device, dims, roughness=0.8, mass=mass)
    source = D.adjoint.solve(qs.Spinor.from_numpy(oracle.spinor(dims), device), tol=1e-6, solver="cg")
    solution = D.solve(source, tol=1e-8, solver="bicgstab").to_numpy()
    assert error(oracle.dirac(links, solution, mass), source.to_numpy()) <= 1e-8


@pytest.mark.parametrize("solver", ["bicgstab", "multigrid"])
def test_falls_back_where_16_bits_overflow(solver):
    parameters = {"mass": 1e4, "nu": 1e6}  # spatial links beyond the largest 16-bit number
    links, D = operator("cpu", (4, 4, 4, 4), **parameters)
    source = oracle.spinor((4, 4, 4, 4))
    solution = D.solve(qs.Spinor.from_numpy(source, "cpu"), solver=solver).to_numpy()
    assert error(oracle.dirac(links, solution, **parameters), source) <= 1e-10
    assert any("overflow" in note for note in D.last_solve.notes)


def test_a_missed_tolerance_raises(device):
    dims = (4, 4, 4, 4)
    _, singular = operator(device, dims, roughness=0, mass=0.0, boundary=(1, 1, 1, 1))
    source = qs.Spinor.from_numpy(oracle.spinor(dims), device)
    with pytest.raises(qs.ConvergenceError):
        singular.solve(source)
    with pytest.raises(qs.ConvergenceError, match="at 1 iterations"):
        operator(device, dims, mass=-0.6)[1].solve(source, solver="bicgstab", max_iterations=1)


def test_bad_input():
    _, D = operator("cpu", mass=0.1)
    source = qs.Spinor.from_numpy(oracle.spinor(DIMS), "cpu")
    for options, message in [({"tol": 0}, "tol"), ({"tol": np.nan}, "tol"), ({"solver": "gmres"}, "unknown solver")]:
        with pytest.raises(qs.InputError, match=message):
            D.solve(source, **options)
    with pytest.raises(qs.InputError, match="not finite"):
        D.solve(source * np.nan)
    with pytest.raises(qs.InputError, match="rescale"):
        D.solve(source * 1e-200)
    with pytest.raises(qs.ConvergenceError, match="NaN"):
        qs.WilsonClover(D.U * np.nan, mass=0.1).solve(source)
