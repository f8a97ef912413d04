"""Plaquettes of whole ensembles against other codes'. Each takes minutes on a CPU; run them with -m slow."""

import gc
import json
from functools import partial

import numpy as np
import psutil
import pytest

import quarkstream as qs
from quarkstream.workflow.analysis import gamma_method
from quarkstream.workflow.hmc_run import repeated

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ensembles(data):
    return {entry["id"]: entry for entry in json.loads((data / "references_hmc.json").read_text())["ensembles"]}


def quark(flavours, **options):
    return qs.SeaQuark(flavours, partial(qs.WilsonClover, **options))


def mean_of(series):
    return np.mean(series), gamma_method([str(n) for n in range(len(series))])(np.array(series)).error


def check(U, gauge, quarks, trajectories, expected, **options):
    chain = qs.HMC(U, gauge, quarks, seed=1, **options)
    thermalisation, made = len(chain.thermalise()), list(chain.run(trajectories))
    plaquette, weight = mean_of([one.plaquette for one in made]), mean_of([np.exp(-one.delta_h) for one in made])
    acceptance = np.mean([one.accepted for one in made])
    print(f"{plaquette=}, {expected=}, exp(-dH) = {weight}, {acceptance=}, {thermalisation=}, {chain.plan}")
    assert abs(plaquette[0] - expected[0]) < 3 * np.hypot(plaquette[1], expected[1])
    assert abs(weight[0] - 1) < 3 * weight[1] and acceptance > 0.75


@pytest.mark.parametrize(
    ("name", "flavours", "trajectories"),
    [
        ("tm_nf2_wilson_4444", [2], 2000),
        ("clover_nf2_4444", [2], 1500),
        ("clover_nf2_4444", [1, 1], 600),
        ("openqcd_clover_nf2_8888", [2], 250),
        pytest.param("wilson_nf2_12x24", [2], 500, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_two_flavours(ensembles, name, flavours, trajectories):
    entry = ensembles[name]
    (pair,) = entry["quarks"]
    options = {"kappa": pair["kappa"], "csw": pair["csw"], "twisted_mass": pair["mu"]}
    quarks = {f"q{number}": quark(count, **options) for number, count in enumerate(flavours)}
    U, gauge = qs.unit_gauge(qs.Lattice(entry["dims_xyzt"])), qs.GaugeAction.named("wilson", entry["gauge"]["beta"])
    check(U, gauge, quarks, trajectories, entry["values"]["plaquette"])


def test_a_chain_whose_light_forces_come_from_multigrid(data, ensembles):
    """The tuner takes multigrid only on large lattices, where too few trajectories fit in a test to show a bias."""
    entry = ensembles["openqcd_clover_nf2_8888"]
    (pair,) = entry["quarks"]
    U, gauge = qs.load_gauge(data / entry["last_configuration"]), qs.GaugeAction.named("wilson", entry["gauge"]["beta"])
    splitting = qs.Splitting((0.05,), tolerances=(2e-7, 1e-5), adjoint_tolerances=(4e-6, 1e-4), multigrid=1)
    plan = qs.Plan((qs.Level(("q.0", "q.1", "q.site"), 5, "omf2"), qs.Level(("gauge",))), {"q": splitting})
    quarks = {"q": quark(2, kappa=pair["kappa"], csw=pair["csw"])}
    check(U, gauge, quarks, 600, entry["values"]["plaquette"], thermalisation=0, plan=plan)


@pytest.fixture
def tile():
    """With a heavier quark than the next test's, which would be too light in so small a box."""
    U, quarks = qs.unit_gauge(qs.Lattice((12, 12, 12, 32))), {"q0": quark(2, kappa=0.1575, csw=0)}
    chain = qs.HMC(U, qs.GaugeAction.named("wilson", 5.6), quarks, seed=1, length=2.0, thermalisation=50)
    chain.thermalise()
    return chain.U.to_numpy()


@pytest.mark.gpu
def test_a_light_quark_on_a_large_lattice(ensembles, tile):
    """From a cold start, its slow modes take about 240 units of time to settle."""
    entry = ensembles["wilson_nf2_24x32_k15825"]
    U, gauge = repeated(tile, qs.Lattice(entry["dims_xyzt"])), qs.GaugeAction.named("wilson", entry["gauge"]["beta"])
    quarks = {"q": quark(2, kappa=entry["quarks"][0]["kappa"], csw=0)}
    check(U, gauge, quarks, 150, entry["values"]["plaquette"])


@pytest.mark.parametrize(("name", "value"), [("mobius_nf2_4448", "plaquette"), ("mobius_nf1_4448", "plaquette_rhmc")])
def test_domain_wall_quarks(ensembles, name, value):
    """With trajectories of length 1, the plaquette's autocorrelation time is about 20."""
    entry = ensembles[name]
    (given,) = entry["quarks"]
    make = partial(qs.Mobius, mass=given["mass"], m5=given["M5"], ls=given["Ls"], b=given["b"], c=given["c"])
    U, gauge = qs.unit_gauge(qs.Lattice(entry["dims_xyzt"])), qs.GaugeAction.named("wilson", entry["gauge"]["beta"])
    check(
        U,
        gauge,
        {"q": qs.SeaQuark(given["flavours"], make)},
        250,
        entry["values"][value],
        length=3.0,
        thermalisation=20,
    )


def test_two_plus_one_flavours_with_open_boundaries():
    """The value is from 2,000 trajectories of length 1.5 by openQCD 2.4.2, with Zolotarev's function of degree 8."""
    quarks = {"light": quark(2, kappa=0.136, csw=1.6, cf=0.9), "strange": quark(1, kappa=0.130, csw=1.6, cf=0.9)}
    U = qs.unit_gauge(qs.Lattice((4, 4, 4, 8)), boundary="open")
    check(U, qs.GaugeAction.named("symanzik", 4.0, cG=1.1), quarks, 1000, (0.56616, 0.00028))


def test_two_plus_one_plus_one_hisq_flavours():
    """The value is from 380 trajectories by MILC's su3_rhmc_hisq, at commit 1e11e121."""
    quarks = {
        name: qs.SeaQuark(flavours, partial(qs.Staggered, mass=mass, naik_epsilon=epsilon))
        for name, flavours, mass, epsilon in [
            ("light", 2, 0.01, 0),
            ("strange", 1, 0.05, 0),
            ("charm", 1, 0.5, -0.16875),
        ]
    }
    check(
        qs.unit_gauge(qs.Lattice((4, 4, 4, 4))), qs.GaugeAction.one_loop(6.7, 0.89, 4), quarks, 300, (0.61348, 0.00079)
    )


def test_memory_does_not_grow():
    quarks = {"q": quark(3, kappa=0.12, csw=1.5)}
    chain = qs.HMC(qs.unit_gauge(qs.Lattice((4, 4, 4, 4))), qs.GaugeAction(5.7), quarks, seed=1, thermalisation=20)
    held = []
    for trajectories in (50, 500):
        for _ in chain.run(trajectories):
            pass
        held.append(psutil.Process().memory_info().rss)
    print(held, len(gc.get_objects()))
    assert held[1] < held[0] + 20e6
