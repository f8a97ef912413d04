import json

import distillation_oracle as exact
import numpy as np
import oracle
import pytest
from standin import GpuStandIn
from threaded import on_ranks

import quarkstream as qs
from quarkstream.measure.distillation import elementals, slice_groups

DIMS, PHASES = (2, 4, 6, 6), (1, -1, np.exp(0.3j), -1)
MOMENTA = [(0, 0, 0), (0, 1, 2), (0, -1, 1), (1, 1, -1), (0, 0, 0.5)]
PATHS, LEGS = ["", "x", "z", "yy", "zy"], [("", "", ""), ("", "", "z"), ("y", "", "xz")]
LINKS = oracle.links(DIMS, roughness=0.3)


def vectors(modes):
    return np.moveaxis(modes.vectors.to_numpy(whole=True), 0, -1)


def building_blocks(device="cpu"):
    U = qs.GaugeField.from_numpy(LINKS, device)
    modes = qs.laplacian_eigenpairs(qs.stout_smear(U, 0.1, 2, "xyz"), 5, 1e-6, boundary=PHASES)
    tau = qs.perambulator(qs.WilsonClover(U, mass=0.5, boundary=PHASES), modes, 4, 1e-12)
    return (
        vectors(modes),
        tau,
        qs.meson_elementals(modes, MOMENTA, PATHS, U),
        qs.baryon_elementals(modes, MOMENTA, LEGS, U),
    )


def check_definitions(V, tau, mesons, baryons):
    for found, define, paths in ((mesons, exact.meson_elemental, PATHS), (baryons, exact.baryon_elemental, LEGS)):
        expected = [[define(LINKS, V, path, p, PHASES) for p in MOMENTA] for path in paths]
        assert oracle.error(found, np.array(expected)) < 1e-13
    solution = source = np.zeros((*DIMS[::-1], 4, 3), complex)
    weights = oracle.normal((4, 5))
    source[4] = np.einsum("zyxcn,sn->zyxsc", V[4], weights)
    for _ in range(150):
        solution = solution + (source - oracle.dirac(LINKS, solution, 0.5, boundary=PHASES)) / 4.5
    expected = np.einsum("tzyxcm,tzyxsc->tsm", V.conj(), solution)
    assert oracle.error(np.einsum("tsrmn,rn->tsm", tau, weights), expected) < 1e-11


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(slice_groups, "GROUP_BYTES", 20_000)
    monkeypatch.setattr(elementals, "GROUP_BYTES", 50_000)


def test_definitions(device, small_groups):
    check_definitions(*building_blocks(device))


@pytest.mark.parametrize("grid", [(1, 1, 3, 1), (1, 1, 1, 2)])
def test_definitions_on_several_ranks(grid):
    first, *others = on_ranks(grid, building_blocks)
    check_definitions(*first)
    assert all(np.array_equal(a, b) for other in others for a, b in zip(first, other))


def test_easydistillation(device, data):
    references = {
        entry["id"]: entry for entry in json.loads((data / "references_actions.json").read_text())["references"]
    }
    values, reference = references["easydistillation_eigenvalues"], references["easydistillation_elementals"]
    U = qs.load_gauge(data / values["gauge_file"], device)
    modes = qs.laplacian_eigenpairs(qs.stout_smear(U, 0.12, 10, "xyz"), 20)
    assert np.allclose(modes.values.T, values["values"]["eigenvalues"], values["rtol"], values["atol"])
    found = qs.meson_elementals(modes, reference["parameters"]["momenta_xyz"], ["", "x", "y", "z"], U)
    trace, tolerances = reference["values"]["trace"], (reference["rtol"], reference["atol"])
    assert np.allclose((abs(found) ** 2).sum(axis=(3, 4)), reference["values"]["norm2"], *tolerances)
    assert np.allclose(np.einsum("dptnn->dpt", found), np.array(trace["re"]) + 1j * np.array(trace["im"]), *tolerances)


class Multiplying(qs.WilsonClover):
    def solve(self, source, tol):
        return source * 2j


def test_the_kernels_compile_for_a_gpu_and_agree_with_the_cpu(monkeypatch):
    monkeypatch.setattr(slice_groups, "GROUP_BYTES", 1)
    results = []
    for device in (GpuStandIn(), "cpu"):
        U = qs.GaugeField.from_numpy(oracle.links((2, 2, 4, 4), roughness=0.2), device)
        modes = qs.laplacian_eigenpairs(U, 2)
        tau, mesons = qs.perambulator(Multiplying(U, mass=0), modes, 1), qs.meson_elementals(modes, (1, 0, 1), ["z"], U)
        assert oracle.error(tau[1].swapaxes(1, 2).reshape(8, 8), 2j * np.eye(8)) < 1e-13
        results.append(np.append(modes.values, abs(mesons)))
    assert oracle.error(*results) < 1e-8


def test_domain_wall_quarks_in_a_complete_basis():
    U = qs.GaugeField.from_numpy(oracle.links((2, 2, 2, 4), roughness=0.2), "cpu")
    D, modes = qs.Mobius(U, mass=0.3, m5=1.0, ls=4), qs.laplacian_eigenpairs(U, 24)
    V, tau = vectors(modes), qs.perambulator(D, modes, 1)
    found = np.einsum("tzyxam,tsrmn,bn->tzyxsrab", V, tau, V[1, 0, 0, 0].conj(), optimize=True)
    assert oracle.error(found, D.solve(qs.point_source(U, (0, 0, 0, 1))).to_numpy()) < 1e-9
