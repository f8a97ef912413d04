"""Disconnected loops, against the exact inverse."""

import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream.kernel.storage import REAL
from quarkstream.measure.probing import partition

DIMS, MASS, GAMMAS, MOMENTA = (2, 2, 2, 4), 0.5, ["1", "g5", "gx gt"], [(0, 0, 0), (0.5, 0, 0)]
LINKS = oracle.links(DIMS, roughness=0.3)


class Dense:
    """An operator with a given inverse, which counts the columns of its solves."""

    def __init__(self, U, inverse):
        self.U, self.inverse, self.batches = U, inverse, []

    def solve(self, source):
        self.batches.append(source.columns)
        values = source.to_numpy()
        solved = values.reshape(source.columns, -1) @ self.inverse.T
        return qs.Spinor.from_numpy(solved.reshape(values.shape), source.device)


def exact_loops(inverse):
    diagonal = np.einsum("xacxbc->xab", inverse.reshape(32, 4, 3, 32, 4, 3)).reshape(*DIMS[::-1], 4, 4)
    waves = np.exp(1j * np.pi * np.outer([0, 0.5], range(2)))
    return np.einsum("gab,tzyxba,px->gpt", list(map(qs.gamma_matrix, GAMMAS)), diagonal, waves)


@pytest.fixture(scope="module")
def inverse():
    basis = np.eye(384).reshape(384, *DIMS[::-1], 4, 3)
    return np.linalg.inv(np.array([oracle.dirac(LINKS, psi, MASS, 1.0).ravel() for psi in basis]).T)


@pytest.mark.parametrize("dilution", [("spin", "colour"), "spin", ()])
def test_hits_are_unbiased_and_their_error_falls_with_dilution(device, inverse, dilution):
    D, errors = Dense(qs.GaugeField.from_numpy(LINKS, device), inverse), []
    for split in ({"probing": 1}, {"probing": 2, "time_dilution": 2}):
        loops = qs.quark_loops(D, GAMMAS, seed=5, hits=60, dilution=dilution, momenta=MOMENTA, **split)
        errors.append(loops.std(axis=0, ddof=1) / 60**0.5)
        pulls = abs(loops.mean(axis=0) - exact_loops(inverse)) / errors[-1]
        assert pulls.max() < 4 and 0.5 < np.sqrt(np.mean(pulls**2)) < 1.5
    assert errors[1].mean() < 0.8 * errors[0].mean()
    assert set(D.batches) == {12}


@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_terms_between_different_parts_add_no_noise(device, inverse, boundary):
    t, z, y, x = np.indices(DIMS[::-1]).reshape(4, -1)
    part = np.repeat(2 * t + (x + y + z) % 2, 12)
    near = inverse * ((part[:, None] != part) | np.kron(np.eye(32), np.ones((12, 12))).astype(bool))
    D = Dense(qs.unit_gauge(qs.Lattice(DIMS, device), boundary=boundary), near)
    expected = exact_loops(inverse) * ([0, 1, 1, 0] if boundary == "open" else 1)
    assert oracle.error(qs.quark_loops(D, GAMMAS, seed=1, time_dilution=4, momenta=MOMENTA)[0], expected) < 1e-13
    assert len(D.batches) == (4 if boundary == "open" else 8)


def test_a_real_operator_gives_what_its_inverse_does(device, inverse):
    U = qs.GaugeField.from_numpy(LINKS, device)
    options = {"seed": 2, "hits": 7, "dilution": ()}
    found = qs.quark_loops(qs.WilsonClover(U, mass=MASS, csw=1.0), tol=1e-13, **options)
    assert found.shape == (7, 16, 4)
    assert oracle.error(found, qs.quark_loops(Dense(U, inverse), **options)) < 1e-12


@pytest.mark.parametrize(("distance", "extent", "count"), [(1, 2, 1), (2, 4, 2), (4, 8, 16), (6, 6, 162), (8, 8, 256)])
def test_probing_keeps_its_distance(distance, extent, count):
    lattice = qs.Lattice([extent] * 4, "cpu")
    labels, used = partition(qs.Boundary(lattice), distance, 1)
    qs.lattice.blas.copy(field := qs.Field.empty(lattice, REAL), labels)
    assert np.unique(field.to_numpy()).tolist() == used and len(used) == count
    for label in used:
        sites = np.argwhere(field.to_numpy() == label)
        apart = abs(sites[:, None] - sites)
        assert np.unique(np.minimum(apart, extent - apart).sum(axis=-1))[1] == distance


def test_bad_arguments_are_refused_before_a_solve():
    D = Dense(qs.unit_gauge(qs.Lattice((4, 4, 6, 4), "cpu")), None)
    for options, message in [
        ({"probing": 4}, "divides the extents"),
        ({"probing": 3}, "even number"),
        ({"time_dilution": 5}, "time_dilution must"),
        ({"hits": 0}, "hits must"),
        ({"dilution": "time"}, "dilution takes"),
    ]:
        with pytest.raises(qs.InputError, match=message):
            qs.quark_loops(D, seed=1, **options)
    with pytest.raises(qs.InputError, match="Dirac operator"):
        qs.quark_loops(D.U, seed=1)
