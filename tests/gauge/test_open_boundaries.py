"""Open boundaries in time. For smearing and the flow, an open field is half of a periodic one with mirror symmetry."""

import json

import gauge_oracle
import numpy as np
import oracle
import pytest
from gauge_oracle import path, trace

import quarkstream as qs

DIMS = (4, 2, 4, 6)
N = DIMS[3]
OPEN = oracle.links(DIMS, roughness=0.5)
OPEN[3, -1] = 0
MIRRORED = np.concatenate([OPEN, OPEN[:, -2:0:-1]], axis=1)
MIRRORED[3, N - 1 :] = oracle.dagger(OPEN[3, -2::-1])


@pytest.fixture
def U(device):
    return qs.GaugeField.from_numpy(OPEN, device)


def ape(U):
    sums = [2.5 * U[mu] + sum(gauge_oracle.staples(U, mu, nu) for nu in range(4) if nu != mu) for mu in range(4)]
    return gauge_oracle.project(np.array(sums))


OPERATIONS = {
    "stout": (lambda U: qs.stout_smear(U, 0.1), lambda U: gauge_oracle.exp(0.1 * gauge_oracle.force(U)) @ U),
    "stout in x, t": (
        lambda U: qs.stout_smear(U, 0.1, directions="xt"),
        lambda U: gauge_oracle.exp(0.1 * gauge_oracle.force(U, (0, 3))) @ U,
    ),
    "ape": (lambda U: qs.ape_smear(U, 2.5), ape),
    "hyp": (qs.hyp_smear, lambda U: gauge_oracle.hyp(U, (0.75, 0.6, 0.3))),
    "wilson": (lambda U: qs.gradient_flow(U, 0.1, 0.1).U, lambda U: gauge_oracle.flow_step(U, 0.1, 0)),
    "symanzik": (
        lambda U: qs.gradient_flow(U, 0.1, 0.1, "symanzik").U,
        lambda U: gauge_oracle.flow_step(U, 0.1, -1 / 12),
    ),
}


@pytest.mark.parametrize(("ours", "periodic"), OPERATIONS.values(), ids=OPERATIONS)
def test_smearing_and_flow_see_the_mirror_image(U, ours, periodic):
    expected, found = periodic(MIRRORED)[:, :N], ours(U)
    expected[3, -1] = 0
    assert found.boundary.is_open
    assert abs(found.to_numpy() - expected).max() < 1e-12


def test_plaquettes_and_loops_are_means_over_those_that_exist(U):
    assert qs.plane_plaquettes(U) == pytest.approx(qs.plane_plaquettes(qs.GaugeField.from_numpy(MIRRORED, "cpu")))
    free = qs.unit_gauge(U.lattice, boundary="open")
    assert [qs.plaquette(free), qs.link_trace(free), qs.polyakov_loop(free, "x")] == pytest.approx([1, 1, 1])
    loops, central = qs.wilson_loops(U, 2, N - 1, margin=0), qs.wilson_loops(U, 2, N - 1)
    for r, t, margin in ((1, 1, 1), (2, 3, 1), (2, 4, 0), (1, N - 1, 0)):
        rectangles = [path(OPEN, [(i, 1)] * r + [(3, 1)] * t + [(i, -1)] * r + [(3, -1)] * t) for i in range(3)]
        assert loops[r, t] == pytest.approx(trace(rectangles)[:, : N - t].real.mean() / 3, abs=1e-14)
        inside = trace(rectangles)[:, margin : N - t - margin]
        assert central[r, t] == pytest.approx(inside.real.mean() / 3, abs=1e-14)
    with pytest.raises(qs.InputError, match="between margins of 2"):
        qs.wilson_loops(U, 1, 2, margin=2)
    with pytest.raises(qs.InputError, match="do not fit on the open"):
        qs.wilson_loops(U, 1, N)
    with pytest.raises(qs.InputError, match="no line winds"):
        qs.polyakov_loop(U)


@pytest.mark.parametrize(("margin", "central"), [(None, slice(1, 5)), (2, slice(2, 4))])
def test_the_energy_and_the_scales_come_from_the_central_slices(U, margin, central):
    flow = qs.gradient_flow(U, 0.1, 0.4, measure_every=3, margin=margin)
    assert flow.energy_by_slice.shape == (3, N) and not flow.energy_by_slice[:, [0, -1]].any()
    assert flow.energy == pytest.approx(flow.energy_by_slice[:, central].mean(axis=1), rel=1e-14)
    assert flow.charge == pytest.approx(flow.charge_by_slice.sum(axis=1), abs=1e-14)
    assert (flow.t0, flow.w0) == qs.flow_scales(flow.time, flow.energy)
    assert qs.energy_density(U, margin) == pytest.approx(flow.energy[0], rel=1e-14)
    assert qs.topological_charge(flow.U) == pytest.approx(flow.charge[-1], abs=1e-14)
    with pytest.raises(qs.InputError, match="margin must be a whole number from 1 to 2"):
        qs.gradient_flow(U, 0.1, 0.1, margin=3)


@pytest.mark.parametrize(("gauge", "directions"), [("coulomb", 3), ("landau", 4)])
def test_gauge_fixing(U, gauge, directions):
    fixed = qs.fix_gauge(U, gauge, tol=1e-20)
    assert fixed.boundary.is_open and qs.plaquette(fixed) == pytest.approx(qs.plaquette(U), abs=1e-14)
    assert gauge_oracle.divergence(fixed.to_numpy(), range(directions)) < 1e-20


def plaquettes_by_slice(links):
    """The mean Re Tr / 3 of spatial and of temporal plaquettes, by their earliest slice."""
    planes = ([(0, 1), (0, 2), (1, 2)], [(0, 3), (1, 3), (2, 3)])
    loops = [[path(links, [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]) for mu, nu in kind] for kind in planes]
    return trace(loops).real.mean(axis=(1, 3, 4, 5)) / 3


@pytest.mark.parametrize("cG", [1.0, 3.0])
def test_the_heatbath_weighs_the_edges(device, cG):
    """At strong coupling, a plaquette of weight w has the mean w beta/18 + (w beta)²/216."""
    beta, U, samples = 1.0, qs.unit_gauge(qs.Lattice((8, 8, 8, 4), device), boundary="open"), []
    for done in range(0, 70, 2):
        U = qs.heatbath(U, beta, 2, seed=3, overrelaxation=1, done=done, cG=cG)
        samples.append(plaquettes_by_slice(U.to_numpy()))
    coupling = beta * np.array([[cG / 2, 1, 1, cG / 2], [1, 1, 1, 0]])
    assert U.boundary.is_open
    assert np.mean(samples[3:], axis=0) == pytest.approx(coupling / 18 + coupling**2 / 216, abs=0.004)


@pytest.fixture
def openqcd(data):
    return {entry["id"]: entry for entry in json.loads((data / "references_hmc.json").read_text())["deterministic"]}


@pytest.mark.parametrize("name", ["openqcd_open", "openqcd_on_milc_l4448"])
def test_flow_by_slice_matches_openqcd(device, data, openqcd, name):
    reference = openqcd[name]
    U = qs.load_gauge(data / (reference.get("file") or reference["gauge_file"]), device)
    flow = qs.gradient_flow(U, 0.02, 0.4, measure_every=10, by_slice=True)
    found = {"Wsl": 64 * flow.plaquette_energy_by_slice, "Ysl": 64 * flow.energy_by_slice, "Qsl": -flow.charge_by_slice}
    for key, values in found.items():
        np.testing.assert_allclose(values, [row[key] for row in reference["flow"]], rtol=1e-11, atol=1e-11)


def test_info_and_flow_on_openqcds_file(cli, data, openqcd):
    reference = openqcd["openqcd_open"]
    file = data / reference["file"]
    info = cli("info", file, "--json")
    assert info["boundary"] == "open"
    assert info["plaquette"] == pytest.approx(reference["sets"][0]["plaq_wsum"] / (3 * 6 * 7 * 64), rel=1e-12)
    assert f"{reference['printed_by_ym1']['average_plaquette']} in openQCD's log" in cli("info", file)
    flow = cli("flow", file, "--until", 0.2, "--json")
    assert flow["energy"][-1] == pytest.approx(np.mean(reference["flow"][1]["Ysl"][2:6]) / 64, rel=1e-11)
    assert flow["charge_by_slice"][-1] == pytest.approx(np.negative(reference["flow"][1]["Qsl"]), abs=1e-11)
    assert "central slices" in cli("flow", file, "--until", 0.02, "--by-slice", "--margin", 3)


@pytest.mark.parametrize("format", ["ildg", "scidac", "nersc", "milc", "openqcd", "ddalphaamg"])
def test_generated_open_fields_load_as_open(cli, tmp_path, format):
    options = ("--dims", "4,2,4,6", "--beta", 6, "--thermalisation", 2, "--out", tmp_path, "--format", format)
    made = cli("generate", *options, "--boundary", "open", "--json")
    info = cli("info", made["files"][0], "--json")
    assert (info["boundary"], info["plaquette"]) == ("open", pytest.approx(made["plaquettes"][0], abs=1e-6))
