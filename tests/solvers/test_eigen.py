import numpy as np
import oracle
import pytest

import quarkstream as qs


def dense_laplacians(U):
    """Minus the Laplacian as a matrix on each time slice."""
    shape = U.shape[1:5]
    size = 3 * np.prod(shape[1:])
    basis = np.broadcast_to(np.eye(size).reshape(*shape[1:], 3, size), (*shape, 3, size))
    forward = sum(U[i] @ oracle.shift(basis, i) for i in range(3)).reshape(shape[0], size, size)
    return 6 * np.eye(size) - forward - oracle.dagger(forward)


@pytest.mark.parametrize(("dims", "count"), [((4, 6, 2, 4), 21), ((4, 6, 4, 2), 17), ((2, 2, 2, 2), 21)])
def test_laplacian_on_every_slice(device, dims, count):
    U = oracle.links(dims, roughness=0.5)
    U[:, 1] = np.eye(3)  # degenerate, and with zero modes
    found, matrices = qs.laplacian_eigenpairs(qs.GaugeField.from_numpy(U, device), count), dense_laplacians(U)
    assert np.allclose(found.values.T, np.linalg.eigvalsh(matrices)[:, :count], rtol=0, atol=1e-12)
    vectors = found.vectors.to_numpy().reshape(count, dims[3], -1).transpose(1, 2, 0)
    assert abs(oracle.dagger(vectors) @ vectors - np.eye(count)).max() < 1e-13
    residuals = np.linalg.norm(matrices @ vectors - vectors * found.values.T[:, None], axis=1)
    assert residuals.max() <= 1e-10
    assert np.allclose(residuals, found.residuals.T, rtol=0, atol=1e-13)


def test_a_tight_cluster_wider_than_the_first_basis():
    U = oracle.links((4, 4, 4, 2), roughness=1e-5)
    found = qs.laplacian_eigenpairs(qs.GaugeField.from_numpy(U, "cpu"), 8)
    assert np.allclose(found.values.T, np.linalg.eigvalsh(dense_laplacians(U))[:, :8], rtol=0, atol=1e-12)


def test_normal_operator_against_dense_algebra(device):
    dims, options = (2, 2, 2, 4), {"mass": -0.5, "csw": 1.3, "twisted_mass": 0.05}
    U = oracle.links(dims, roughness=0.4)
    found = qs.normal_eigenpairs(qs.WilsonClover(qs.GaugeField.from_numpy(U, device), **options), 8)
    D = oracle.dirac(U, np.eye(384).reshape(384, *dims[::-1], 4, 3), **options).reshape(384, 384).T
    normal, vectors = oracle.dagger(D) @ D, found.vectors.to_numpy().reshape(8, -1).T
    assert np.allclose(found.values, np.linalg.eigvalsh(normal)[:8], rtol=0, atol=1e-12)
    assert np.linalg.norm(normal @ vectors - vectors * found.values, axis=0).max() <= 1e-10
    assert abs(oracle.dagger(vectors) @ vectors - np.eye(8)).max() < 1e-13


def test_a_degeneracy_wider_than_the_basis():
    D = qs.WilsonClover(qs.GaugeField.from_numpy(oracle.links((2, 2, 2, 4), roughness=0), "cpu"), mass=0.1)
    lowest = (0.1 + 1 - np.cos(np.pi / 4)) ** 2 + np.sin(np.pi / 4) ** 2  # 24 times
    assert np.allclose(qs.normal_eigenpairs(D, 3).values, lowest, rtol=1e-13)


def test_chroma_wilson_low_modes(device, data, references):
    reference = references["chroma_wilson_low_modes"]
    D = qs.WilsonClover(qs.load_gauge(data / reference["gauge_file"], device), mass=reference["parameters"]["mass"])
    found = qs.normal_eigenpairs(D, 8, tol=1e-7)
    assert np.allclose(found.values, reference["values"]["lambda_Msq"], reference["rtol"], reference["atol"])


def test_misses_and_bad_arguments():
    links = oracle.links((4, 6, 2, 4))
    U = qs.GaugeField.from_numpy(links, "cpu")
    with pytest.raises(qs.ConvergenceError, match="residual"):
        qs.laplacian_eigenpairs(U, 4, tol=1e-18)
    for count in (0, 145, 2.5):
        with pytest.raises(qs.InputError, match="from 1 to 144"):
            qs.laplacian_eigenpairs(U, count)
    with pytest.raises(qs.InputError, match="not finite"):
        qs.laplacian_eigenpairs(U * np.nan, 4)


def test_modes_that_one_parity_cannot_give():
    """The two hops along each direction cancel, so every eigenvalue is 6."""
    found = qs.laplacian_eigenpairs(qs.unit_gauge(qs.Lattice((2, 2, 2, 2), "cpu")), 1, boundary=(-1, -1, -1, 1))
    assert np.allclose(found.values, 6, rtol=1e-13)
    assert np.allclose(found.vectors.norm2(), 2, rtol=1e-13)
