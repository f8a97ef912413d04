"""The public solvers, on maps that are no Dirac operator and on the even-odd operator."""

import numpy as np
import oracle
import pytest
from oracle import error

import quarkstream as qs
from quarkstream.lattice import blas

DIMS = (4, 2, 2, 6)
SHAPE = (*DIMS[::-1], 2)
LINKS = oracle.links(DIMS, roughness=0.4)


def field(array, device="cpu"):
    return qs.Field.from_numpy(array, device, element=qs.Element((2,)))


def diagonal_map(values, device, **options):
    """By way of NumPy, so it cannot be recorded."""

    def times(factors):
        return lambda v: field((v.to_numpy() * factors).astype(v.dtype), device)

    return qs.linear_map(times(values), field(values + 0j, device), adjoint=times(values.conj()), **options)


def spectrum(condition):
    return np.geomspace(1, condition, np.prod(SHAPE)).reshape(SHAPE)


def test_cg_does_not_square_a_positive_map(device):
    values, source = spectrum(100), oracle.normal((3, *SHAPE))
    iterations = {}
    for positive in (True, False):
        A = diagonal_map(values, device, positive=positive)
        solution = qs.cg(A, field(source, device), batch=2).to_numpy()
        assert max(map(error, solution * values, source)) <= 1e-10
        iterations[positive] = A.last_solve.iterations
    assert iterations[True] <= 0.5 * 100**0.5 * np.log(2e10) + 16 < iterations[False] / 3


def test_bicgstab_needs_no_adjoint_and_cg_names_what_it_lacks(device):
    values, source = spectrum(30) * np.exp(0.5j * np.cos(spectrum(1e3))), oracle.normal(SHAPE)
    A = qs.linear_map(lambda v: field(v.to_numpy() * values, device), field(source, device))
    assert error(qs.bicgstab(A, field(source, device)).to_numpy() * values, source) <= 1e-10
    with pytest.raises(qs.InputError, match="adjoint"):
        qs.cg(A, field(source, device))


def test_shifts_and_eigenvalues_of_a_positive_map(device):
    values, source = spectrum(1e3), oracle.normal(SHAPE)
    A = diagonal_map(values, device, positive=True)
    solutions = qs.multishift_cg(A, field(source, device), [0, 30, 1])
    for shift, solution in zip([0, 30, 1], solutions, strict=True):
        assert error(solution.to_numpy() * (values + shift), source) <= 1e-10
    again = qs.multishift_cg(A, field(source, device), [0, 30, 1], guess=solutions)
    assert A.last_solve.iterations == 0
    assert np.array_equal(again[1].to_numpy(), solutions[1].to_numpy())
    np.testing.assert_allclose(qs.eigenpairs(A, 3, 1e-8).values, values.ravel()[:3], rtol=1e-10)


def test_a_map_that_is_not_positive_never_passes_for_it():
    A, source = diagonal_map(spectrum(10) - 3.01, "cpu", positive=True), field(oracle.normal(SHAPE))
    with pytest.raises(qs.ConvergenceError):
        qs.multishift_cg(A, source, [0.0])
    with pytest.raises(qs.InputError, match="positive map"):
        qs.eigenpairs(diagonal_map(spectrum(10), "cpu"), 2)


def on_odd_sites(D, array):
    odd = qs.Spinor.empty(D.lattice.parity[qs.ODD])
    blas.copy(odd, qs.Spinor.from_numpy(array, D.lattice.device))
    return odd


def schur(psi, sign=1):
    """1 - H H / (4 + m)² / 4 at m = -0.3, on odd sites, or its adjoint."""
    flip = oracle.GAMMA5 if sign < 0 else np.eye(4)
    hopped = oracle.dirac(LINKS, oracle.dirac(LINKS, flip @ psi, -4.0), -4.0)
    return psi - flip @ hopped / 3.7**2


def test_every_solver_on_the_even_odd_operator(device):
    M = qs.WilsonClover(qs.GaugeField.from_numpy(LINKS, device), mass=-0.3).even_odd
    b = on_odd_sites(M, oracle.spinor(DIMS))
    source = b.to_numpy()
    assert error((M.adjoint @ b).to_numpy(), schur(source, -1)) < 1e-14
    assert error(schur(qs.bicgstab(M, b).to_numpy()), source) <= 1e-10
    assert error(schur(schur(qs.cg(M.normal, b).to_numpy()), -1), source) <= 1e-10
    for shift, solution in zip([1e-3, 0.5], qs.multishift_cg(M, b, [1e-3, 0.5]), strict=True):
        x = solution.to_numpy()
        assert error(schur(schur(x), -1) + shift * x, source) <= 1e-10
    modes = qs.eigenpairs(M.normal, 2, 1e-8)
    for value, mode in zip(modes.values, modes.vectors.to_numpy(), strict=True):
        assert error(schur(schur(mode), -1), value * mode) < 1e-6
    with pytest.raises(qs.InputError, match="odd sites"):
        qs.cg(M, qs.Spinor.zeros(M.lattice))


@pytest.mark.parametrize("solver", ["bicgstab", "cg"])
def test_a_guess_saves_iterations_and_cannot_spoil_the_solution(device, solver):
    D = qs.WilsonClover(qs.GaugeField.from_numpy(LINKS, device), mass=-0.3, csw=1.5)
    source = oracle.spinor(DIMS, columns=4) * np.reshape([1, 1, 1, 0], (4, *[1] * 6))
    b = qs.Spinor.from_numpy(source, device)
    D.solve(b, solver=solver)
    cold, rough = D.last_solve.iterations, D.solve(b, 1e-7, solver=solver)
    before = rough.to_numpy()
    D.solve(b, solver=solver, guess=rough)
    assert D.last_solve.iterations < 0.6 * cold
    assert np.array_equal(rough.to_numpy(), before)
    wild = qs.Spinor.from_numpy(oracle.spinor(DIMS, 7, 4) * np.reshape([1e3, 1e40, 0, 1], (4, *[1] * 6)), device)
    solution = D.solve(b, solver=solver, guess=wild).to_numpy()
    assert max(error(oracle.dirac(LINKS, solution[i], -0.3, 1.5), source[i]) for i in range(3)) <= 1e-10
    assert not solution[3].any()
    for guess, message in ((rough * np.nan, "not finite"), (qs.Spinor.zeros(D.lattice), "columns")):
        with pytest.raises(qs.InputError, match=message):
            D.solve(b, guess=guess)


def test_bad_maps():
    b = field(oracle.normal(SHAPE))
    for function, message in ((lambda v: v.to_numpy(), "ndarray"), (lambda v: v.like(columns=2), "2 columns")):
        with pytest.raises(qs.InputError, match=message):
            qs.cg(qs.linear_map(function, b, positive=True), b)
    with pytest.raises(qs.InputError, match="LinearMap"):
        qs.cg(lambda v: v, b)
