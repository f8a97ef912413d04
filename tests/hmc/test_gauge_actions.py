"""Gauge actions and their forces, against openQCD, MILC and finite differences."""

import json

import numpy as np
import pytest
from hmc_checks import field_with, slope_of
from oracle import error
from standin import GpuStandIn
from threaded import on_ranks

import quarkstream as qs
from quarkstream.gauge.links import join, split
from quarkstream.gauge.stout import stout_links
from quarkstream.hmc.phase_space import PhaseSpace
from quarkstream.hmc.terms import GaugeTerm


@pytest.fixture(scope="module")
def published(data):
    return {entry["id"]: entry for entry in json.loads((data / "references_hmc.json").read_text())["deterministic"]}


@pytest.mark.parametrize("name", ["openqcd_open", "openqcd_on_milc_l4448"])
def test_openqcd_actions_and_force_norms(published, data, device, name):
    entry = published[name]
    U = qs.load_gauge(data / entry.get("file", entry.get("gauge_file")), device=device)
    U = join(U.like(qs.F64), split(U, qs.F64))
    for values in entry["sets"]:
        action = qs.GaugeAction.named("wilson", 6.0, c1=(1 - values["c0"]) / 8, cG=values["cG"])
        assert action.value(U) == pytest.approx(values["gauge_action"], rel=1e-10)
        assert 2 * qs.force(action, U).norm2()[0] == pytest.approx(values["force_norm2"], rel=1e-10)


@pytest.mark.parametrize("name", ["milc_one_loop_nf4", "milc_one_loop_nf3"])
def test_milc_one_loop_action(published, data, name):
    entry = published[name]
    action = qs.GaugeAction.one_loop(*(entry["parameters"][key] for key in ("beta", "u0", "flavours")))
    U = qs.load_gauge(data / entry["file"], device="cpu")
    assert action.value(U) == pytest.approx(entry["values"]["gauge_action"], rel=1e-7)


@pytest.mark.parametrize("boundary", [pytest.param("periodic", marks=pytest.mark.slow), "open"])
def test_force_through_stout_smearing(device, boundary):
    U, action = field_with(boundary, device), qs.GaugeAction.named("wilson", 5.0, cG=1.2)

    def smeared_action(U):
        return action(join(U.like(), stout_links(split(U), U.boundary, 0.1, 2)))

    slope, expected = slope_of(lambda U: action.value(qs.stout_smear(U, 0.1, 2)), qs.force(smeared_action, U), U)
    assert slope == pytest.approx(expected, rel=1e-8)


def test_stout_smearing_of_a_unit_field_has_no_force(device):
    U, action = qs.unit_gauge(qs.Lattice((4, 4, 4, 8), device)), qs.GaugeAction.named("wilson", 5.0)
    found = qs.force(lambda U: action(join(U.like(), stout_links(split(U), U.boundary, 0.1, 2))), U)
    assert np.abs(found.to_numpy()).max() < 1e-13


@pytest.mark.slow
def test_force_of_six_link_loops_and_the_public_smearing(device):
    U, action = field_with("open", device), qs.GaugeAction(5.0, -0.3, 0.2, cG=0.9)
    found = qs.force(lambda U: action(qs.stout_smear(U, 0.1, 3)), U)
    slope, expected = slope_of(lambda U: action.value(qs.stout_smear(U, 0.1, 3)), found, U)
    assert slope == pytest.approx(expected, rel=1e-8)


def plaquette_force(device, boundary):
    U = field_with(boundary, device, (4, 2, 4, 6))
    return qs.force(qs.GaugeAction.named("wilson", 6.0, cG=1.1), U).to_numpy(whole=True)


def test_three_ranks_agree_with_one(device):
    expected = plaquette_force(device, "open")
    for found in on_ranks((1, 1, 1, 3), lambda: plaquette_force(device, "open")):
        assert error(found, expected) < 1e-13


def test_adjoints_compile_for_a_gpu_and_agree_in_its_layouts():
    on_gpu, on_cpu = (
        qs.force(qs.GaugeAction(6.0), field_with("periodic", device, (4, 2, 2, 6))).to_numpy()
        for device in (GpuStandIn(), "cpu")
    )
    assert error(on_gpu, on_cpu) < 1e-13


@pytest.mark.parametrize("cube", [0.0, pytest.param(0.2, marks=pytest.mark.slow)])
def test_hmc_finds_the_same_force_on_links_of_two_rows(device, cube):
    U, action = field_with("open", device), qs.GaugeAction(5.0, -cube, cube, cG=0.9)
    space = PhaseSpace(U)
    term = GaugeTerm(space, action)
    space.set_momenta_aside()
    space.set_step(1)
    term.kick([term])
    assert term.action() == pytest.approx(action.value(U), rel=1e-13)
    assert space.square(space.momenta) == pytest.approx(2 * qs.force(action, U).norm2()[0], rel=1e-13)
