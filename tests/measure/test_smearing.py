import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs

DIMS = (4, 6, 2, 8)


def smear(psi, U, width, steps):
    for _ in range(steps):
        hops = sum(
            oracle.colour(U[i], oracle.shift(psi, i)) + oracle.shift(oracle.colour(oracle.dagger(U[i]), psi), i, -1)
            for i in range(3)
        )
        psi = psi + width**2 / (4 * steps) * (hops - 6 * psi)
    return psi


@pytest.mark.parametrize("times", [range(8), [5], [0, 7], [1, 2, 6], []])
def test_smearing_on_any_time_slices(device, times):
    U, psi = oracle.links(DIMS), oracle.spinor(DIMS)
    psi[np.setdiff1d(range(8), times)] = 0
    psi[7] *= 1e-200
    field = qs.Spinor.from_numpy(psi, device)
    smeared = qs.gaussian_smear(field, qs.GaugeField.from_numpy(U, device), width=1.5, steps=5).to_numpy()
    for found, expected in zip(smeared, smear(psi, U, 1.5, 5)):
        assert abs(found - expected).max() <= 1e-14 * abs(expected).max()
    assert np.array_equal(field.to_numpy(), psi)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_sink_is_smeared_a_few_slices_at_a_time_when_memory_is_short(device, monkeypatch, ranks):
    dims = (4, 2, 2, 18)
    U, psi = oracle.links(dims), oracle.spinor(dims)
    psi[3] = 0

    def smeared():
        gauge = qs.GaugeField.from_numpy(U, device)
        result = qs.gaussian_smear(qs.Spinor.from_numpy(psi, device), gauge, 1.5, 4)
        return result.to_numpy(whole=False), gauge.lattice.box

    volumes, like = [], qs.Spinor.like
    monkeypatch.setattr(qs.Spinor, "like", lambda self: volumes.append(self.lattice.local_volume) or like(self))
    monkeypatch.setattr(type(qs.get_device(device)), "free_bytes", lambda _: 1.5 * psi.nbytes / ranks)
    for result, box in on_ranks((1, 1, 1, ranks), smeared):
        assert oracle.error(result, smear(psi, U, 1.5, 4)[box]) < 1e-14
    assert volumes.count(4 * 2 * 2 * 2) >= 2 * 4


def test_many_steps(device):
    U, psi = oracle.links(DIMS, roughness=0.1), oracle.spinor(DIMS)
    smeared = qs.gaussian_smear(qs.Spinor.from_numpy(psi, device), qs.GaugeField.from_numpy(U, device), 3.0, 120)
    assert oracle.error(smeared.to_numpy(), smear(psi, U, 3.0, 120)) < 1e-13


def test_momentum_smearing_is_gaussian_smearing_about_a_plane_wave(device):
    U, psi = oracle.links(DIMS), oracle.spinor(DIMS)
    _, z, y, x = np.indices(DIMS[::-1])[..., None, None]
    wave = np.exp(2j * np.pi * (x / 4 - 2 * y / 6 + z / 2))
    field, gauge = qs.Spinor.from_numpy(psi, device), qs.GaugeField.from_numpy(U, device)
    smeared = qs.gaussian_smear(field, gauge, 1.0, 3, momentum=(1, -2, 1))
    assert oracle.error(smeared.to_numpy(), wave * smear(psi / wave, U, 1.0, 3)) < 1e-14


@pytest.mark.parametrize("width", [0.3, 1.0, 2.0, 4.0])
def test_the_default_steps_give_a_gaussian(width):
    lattice = qs.Lattice((16, 16, 16, 2), "cpu")
    smeared = qs.gaussian_smear(qs.point_source(lattice, spin=0, colour=0), qs.unit_gauge(lattice), width)
    waves = np.fft.fftn(smeared.to_numpy()[0, ..., 0, 0]).real
    momenta2 = (4 * np.sin(np.pi * np.indices(waves.shape) / 16) ** 2).sum(axis=0)
    gaussian = np.exp(-(width**2) * momenta2 / 4)
    assert waves.min() > -1e-14
    assert np.vdot(waves, gaussian) > 0.99 * np.linalg.norm(waves) * np.linalg.norm(gaussian)


def test_unstable_steps_are_taken_on_request_unless_they_overflow():
    U, psi = oracle.links(DIMS), oracle.spinor(DIMS)
    fields = qs.Spinor.from_numpy(psi, "cpu"), qs.GaugeField.from_numpy(U, "cpu")
    assert oracle.error(qs.gaussian_smear(*fields, 2.0, 5, allow_unstable=True).to_numpy(), smear(psi, U, 2, 5)) < 1e-14
    with pytest.raises(qs.InputError, match="overflowed"):
        qs.gaussian_smear(*fields, 100.0, 200, allow_unstable=True)


@pytest.mark.parametrize("times", [range(8), [5]])
@pytest.mark.parametrize("grid", [(1, 1, 1, 1), (2, 1, 1, 1)])
def test_spatial_phases_multiply_the_links_that_cross(device, times, grid):
    U, psi, boundary = oracle.links(DIMS), oracle.spinor(DIMS), (-1, np.exp(0.4j), 1, -1)
    psi[np.setdiff1d(range(8), times)] = 0

    def results():
        fields = qs.Spinor.from_numpy(psi, device), qs.GaugeField.from_numpy(U, device)
        with pytest.raises(qs.InputError, match="four phases"):
            qs.gaussian_smear(*fields, 1.0, boundary=(1, 1, 2, 1))
        found = qs.gaussian_smear(*fields, 1.0, boundary=boundary), qs.laplacian(*fields, boundary=boundary)
        return [field.to_numpy() for field in found]

    smeared, laplacian = on_ranks(grid, results)[0]
    U[0, :, :, :, -1] *= boundary[0]
    U[1, :, :, -1] *= boundary[1]
    assert oracle.error(smeared, smear(psi, U, 1.0, 10)) < 1e-14
    assert oracle.error(laplacian, smear(psi, U, 2.0, 1) - psi) < 1e-14


def test_bad_arguments():
    U, psi = qs.GaugeField.from_numpy(oracle.links(DIMS), "cpu"), qs.Spinor.from_numpy(oracle.spinor(DIMS), "cpu")
    for arguments, message in [
        ((psi, U, -1.0, 5), "width"),
        ((psi, U, float("nan"), 5), "width"),
        ((psi, U, 1.0, 2.5), "steps"),
        ((psi, U, 2.0, 5), "amplifies short waves: leave steps out to take 12, or give at least 6"),
        ((psi, U, 500.0), "needs 750000 steps"),
        ((U, psi, 1.0, 5), "GaugeField"),
        ((qs.Spinor.zeros(qs.Lattice((2, 2, 2, 2), "cpu")), U, 1.0, 5), "all sites"),
    ]:
        with pytest.raises(qs.InputError, match=message):
            qs.gaussian_smear(*arguments)
