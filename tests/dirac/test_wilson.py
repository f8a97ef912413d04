import numpy as np
import oracle
import pytest
from oracle import GAMMA, GAMMA5, error
from standin import GpuStandIn

import quarkstream as qs
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.lattice import blas
from quarkstream.solvers.operator import store

DIMS = (4, 6, 2, 10)
GENERAL = {"csw": (0.9, 1.3), "boundary": (1j, 1, np.exp(0.3j), -1), "xi0": 2.4, "nu": 0.9, "twisted_mass": 0.2}


def operator(links, device, **parameters):
    return qs.WilsonClover(qs.GaugeField.from_numpy(links, device), **parameters)


def apply(D, psi):
    return (D @ qs.Spinor.from_numpy(psi, D.lattice.device)).to_numpy()


@pytest.mark.parametrize("dims", [DIMS, (2, 2, 2, 2), (8, 4, 4, 12), (6, 6, 2, 6)])
@pytest.mark.parametrize("parameters", [{}, {"csw": 1.7, "boundary": (-1, 1, 1, -1)}, GENERAL])
def test_matches_the_formula(device, dims, parameters):
    U, psi = oracle.links(dims), oracle.spinor(dims)
    expected = oracle.dirac(U, psi, 0.1, **parameters)
    assert error(apply(operator(U, device, mass=0.1, **parameters), psi), expected) < 1e-14


@pytest.mark.parametrize("columns", [None, 3])
def test_precision_follows_the_array(device, columns):
    U, psi = oracle.links(DIMS), oracle.spinor(DIMS, columns=columns).astype(np.complex64)
    result = apply(operator(U, device, mass=0.1, csw=1.7), psi)
    assert result.dtype == np.complex64
    assert error(result, oracle.dirac(U, psi.astype(complex), 0.1, 1.7)) < 5e-7


@pytest.mark.parametrize("card", [GpuStandIn, pytest.param(lambda: "cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("matrix", [None, np.eye(3), np.diag([2.0, 1, 2])], ids=["random", "unit", "past one"])
def test_one_column_on_a_gpu_keeps_single_precision(card, matrix):
    """Its links are in fixed point, unless they are too large for that."""
    dims, device = (4, 2, 2, 4), card()
    links, psi = oracle.links(dims), oracle.spinor(dims).astype(np.complex64)
    if matrix is not None:
        links[...] = matrix
    D = qs.WilsonClover(qs.GaugeField.from_numpy(links, device), mass=-4.0)
    result = (D @ qs.Spinor.from_numpy(psi, device)).to_numpy()
    assert oracle.error(result, oracle.dirac(links, psi, -4.0)) < 2e-7
    assert (D.links(qs.F32, 1).matrices.precision is qs.F32) == (abs(links).max() > 1)


def test_batch_too_large_for_the_caches():
    """A CPU streams such an output past its caches, from several threads."""
    dims = (8, 8, 8, 8)
    U, psi = oracle.links(dims), oracle.spinor(dims, columns=12)
    result = apply(operator(U, CpuDevice(threads=3), mass=0.1), psi)
    assert error(result[[0, 11]], oracle.dirac(U, psi[[0, 11]], 0.1)) < 1e-14


def test_gauge_covariance(device):
    U, psi, g = oracle.links(DIMS), oracle.spinor(DIMS), oracle.su3(DIMS[::-1], 5)
    D, rotated = (operator(V, device, mass=-0.3, **GENERAL) for V in (U, oracle.gauge_transform(U, g)))
    assert error(apply(rotated, oracle.colour(g, psi)), oracle.colour(g, apply(D, psi))) < 1e-14


def test_adjoint_and_gamma5_hermiticity(device):
    a, b = oracle.spinor(DIMS, 1), oracle.spinor(DIMS, 2)
    D = operator(oracle.links(DIMS), device, mass=-0.3, **GENERAL)
    assert np.vdot(a, apply(D, b)) == pytest.approx(np.vdot(apply(D.adjoint, a), b), rel=1e-13)
    untwisted = D.with_mass(twisted_mass=-D.twisted_mass)
    assert error(GAMMA5 @ apply(untwisted, GAMMA5 @ a), apply(D.adjoint, a)) < 1e-14


def test_free_plane_wave(device):
    momentum = 2 * np.pi * np.array([1, 2, 1, 1.5]) / DIMS
    phase = np.exp(1j * np.tensordot(momentum[::-1], np.indices(DIMS[::-1]), 1))
    psi = phase[..., None, None] * oracle.normal((4, 3))
    D = operator(np.broadcast_to(np.eye(3), (4, *DIMS[::-1], 3, 3)), device, mass=0.2, csw=1.0)
    symbol = (0.2 + np.sum(1 - np.cos(momentum))) * np.eye(4) + 1j * np.tensordot(np.sin(momentum), GAMMA, 1)
    assert error(apply(D, psi), symbol @ psi) < 1e-14


def test_links_rounded_to_single_precision_are_used_as_stored(device):
    """One column may use compressed links and two do not. Both must give the operator of the stored links."""
    U, psi = oracle.links(DIMS).astype(np.complex64).astype(complex), oracle.spinor(DIMS, columns=2)
    D, expected = operator(U, device, mass=0.1), oracle.dirac(U, psi, 0.1)
    assert error(apply(D, psi[0]), expected[0]) < 1e-14
    assert error(apply(D, psi), expected) < 1e-14


@pytest.mark.parametrize(("precision", "tolerance"), [(qs.F64, 1e-14), (qs.F32, 1e-6), (qs.F16, 2e-3)])
@pytest.mark.parametrize("columns", [1, 2])
def test_schur_operator_is_the_dirac_operator_with_even_sites_eliminated(device, precision, tolerance, columns):
    D = operator(oracle.links(DIMS), device, mass=0.1, csw=1.2, twisted_mass=0.1 * (columns - 1))
    full = qs.Spinor.from_numpy(oracle.spinor(DIMS, columns=columns), device)
    exact, rounded = D.even_odd.bind(qs.F64, columns), D.even_odd.bind(precision, columns)
    v, w = exact.vector(), exact.vector()
    blas.copy(v, full)
    exact.apply(v, store, w)
    blas.copy(full, exact.scratch, over=exact.scratch.sites)
    # With the even sites solved for, D psi vanishes there, and is A M v on the odd ones.
    expected = (D @ qs.Spinor.from_numpy(w.to_numpy(), device)).to_numpy() + D.hop(w).to_numpy() / 2
    assert error((D @ full).to_numpy(), expected) < 1e-14
    result = rounded.vector()
    rounded.apply(v.copy(precision), store, result)
    assert error(result.to_numpy(), w.to_numpy()) < tolerance


def test_laplacian(device):
    U, psi = oracle.links(DIMS), oracle.spinor(DIMS)
    expected = -6 * psi
    for i in range(3):
        expected += oracle.colour(U[i], oracle.shift(psi, i))
        expected += oracle.shift(oracle.colour(oracle.dagger(U[i]), psi), i, -1)
    result = qs.laplacian(qs.Spinor.from_numpy(psi, device), qs.GaugeField.from_numpy(U, device))
    assert error(result.to_numpy(), expected) < 1e-14


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kappa": 0.1, "mass": 0.1}, "not both"),
        ({}, "either kappa or mass"),
        ({"kappa": 0}, "positive"),
        ({"mass": np.nan}, "finite"),
        ({"mass": 0, "boundary": (1, -1)}, "four phases"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(qs.InputError, match=message):
        operator(oracle.links((2, 2, 2, 2)), "cpu", **parameters)
