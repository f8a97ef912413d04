"""The published quark results of Chroma, lalibe and MILC."""

from itertools import product

import h5py
import numpy as np
import pytest

import quarkstream as qs

SHELLS = np.array(list(product((-1, 0, 1), repeat=3)))


def values_of(entry):
    return np.add(entry["re"], 1j * np.array(entry["im"])) if isinstance(entry, dict) else np.array(entry)


def assert_matches(reference, name, found):
    np.testing.assert_allclose(
        found, values_of(reference["values"][name]), reference["rtol"], reference["atol"], err_msg=name
    )


def smeared_source(reference, U):
    source = reference["parameters"]["source"]
    return qs.gaussian_smear(
        qs.point_source(U.lattice, source["position_xyzt"]),
        U,
        source["width"],
        source["iterations"],
        allow_unstable=True,
    )


@pytest.mark.parametrize("name", ["chroma_prec_wilson", "chroma_seoprec_clover-stout3d.bicgstab"])
def test_chroma_anisotropic_pions(device, data, references, name):
    reference, given = references[name], references[name]["parameters"]
    U = qs.load_gauge(data / reference["gauge_file"], device)
    source = smeared_source(reference, U)
    if stout := given.get("operator_links"):
        U = qs.stout_smear(U, stout["stout_rho"], stout["steps"], "xyz")
    csw = (given["clovCoeffR"], given["clovCoeffT"])
    S = qs.WilsonClover(U, kappa=given["kappa"], csw=csw, xi0=given["xi0"], nu=given["nu"]).solve(source, 1e-12)
    assert_matches(reference, "source_corr", qs.meson(source, source)[:1])
    assert_matches(reference, "prop_corr", qs.meson(S, S))


def test_chroma_free_twisted(device, references):
    reference = references["chroma_free_twisted"]
    phases = np.exp(1j * np.pi * np.array(reference["parameters"]["boundary_phase_over_pi_xyzt"]))
    D = qs.WilsonClover(qs.unit_gauge(qs.Lattice((4, 4, 4, 8), device)), kappa=0.1, boundary=phases)
    S = D.solve(qs.point_source(D.lattice))
    assert_matches(reference, "prop_corr", qs.meson(S, S))


def test_chroma_hadspec(device, data, references):
    """Chroma cuts its SU(3) projection short. The reference says what that costs one that is exact."""
    mesons, nucleons = (references[f"chroma_hadspec_{kind}_point_sink"] for kind in ("mesons", "nucleon"))
    U = qs.load_gauge(data / mesons["gauge_file"], device)
    S = qs.WilsonClover(U, kappa=0.11).solve(smeared_source(mesons, qs.ape_smear(U, 2.5, 1, "xyz")), 1e-12)
    found = {f"gamma{n}": correlator.real for n, correlator in enumerate(qs.mesons(S, S, momenta=SHELLS))}
    found["baryon0"], found["baryon9"] = qs.nucleon(S, S, ["polarised", "positive"], momenta=SHELLS)
    for reference in (mesons, nucleons):
        exact = reference["with_exact_su3_projection"]
        for name, entry in reference["values"].items():
            channel, momentum = name.split("_p")
            average = found[channel][abs(SHELLS).sum(1) == momentum.count("1")].mean(0)
            expected = values_of(entry)
            assert abs(average - expected).max() < 2 * exact["max_err_over_channel_peak"] * abs(expected).max(), name
            if momentum == "000" and channel in ("gamma15", "gamma1", "gamma2", "gamma4", "baryon0", "baryon9"):
                np.testing.assert_allclose(average, expected, exact["suggested_rtol_for_those_three"], err_msg=name)


def lalibe_propagators(reference, data, device):
    U = qs.load_gauge(data / reference["gauge_file"], device)
    source, D = smeared_source(reference, U), qs.WilsonClover(U, mass=0.0, csw=reference["parameters"]["csw"])
    return {name: D.with_mass(mass=mass).solve(source, 1e-13) for name, mass in reference["parameters"]["mass"].items()}


def test_lalibe_mesons_and_proton(device, data, references):
    mesons, proton = references["lalibe_mesons_PS"], references["lalibe_proton_PS"]
    S = lalibe_propagators(mesons, data, device)
    diquark = qs.gamma_matrix("Cg5") @ (np.eye(4) + qs.gamma_matrix("gt")) / 2
    for p in [(0, 0, 0), (1, 0, 0), (0, 0, -1)]:
        label = ",".join(map(str, p))
        assert_matches(mesons, f"piplus_p{label}", qs.meson(S["d"], S["u"], momenta=p))
        assert_matches(mesons, f"kplus_p{label}", qs.meson(S["s"], S["u"], momenta=p))
        assert_matches(proton, f"proton_p{label}", qs.nucleon(S["u"], S["d"], diquark=diquark, momenta=p) / 2)


def test_lalibe_full_propagator(device, data, references):
    reference = references["lalibe_full_propagator"]
    with h5py.File(data / "lalibe_clover_prop_t4.h5") as file:
        for name, S in lalibe_propagators(reference, data, device).items():
            assert abs(S.to_numpy() - file[f"sh_sig2p0_n5/{name}"][:]).max() <= reference["elementwise"]["atol"]
            assert_matches(reference, name, qs.meson(S, S))


def test_milc_clover_mesons_and_proton(device, data, references):
    mesons, proton = references["milc_clover_mesons"], references["milc_clover_proton"]
    U = qs.fix_gauge(qs.load_gauge(data / mesons["gauge_file"], device), "coulomb")
    distance = np.minimum(np.indices((4, 4, 4)), 4 - np.indices((4, 4, 4)))
    source = qs.wall_source(U.lattice, 0, profile=np.exp(-(distance**2).sum(0) / 1.5**2))
    S = qs.WilsonClover(U, kappa=0.1, csw=1.2, boundary=(1, 1, 1, 1)).solve(source).to_numpy()
    g5, space = qs.gamma_matrix("g5"), ("gx", "gy", "gz")
    S = qs.Propagator.from_numpy(np.einsum("ab,...bcij,cd->...adij", g5, S, g5) / (2 * 0.1), device)
    channels = {
        "PION": ["g5"],
        "PS505": [("g5 gt", "g5")],
        "PS0505": ["g5 gt"],
        "RHO": space,
        "RHO0": [f"{g} gt" for g in space],
        "SCALAR": ["1"],
        "SCAL0": ["gt"],
        "PV": [f"g5 {g}" for g in space],
        "B": ["gx gy", "gy gz", "gz gx"],
    }
    for name, gammas in channels.items():
        found = mesons["signs"][name] * qs.mesons(S, S, gammas, momenta=SHELLS).real.mean(0)
        for shell in (0, 1):
            assert_matches(mesons, f"{name}_p{shell}00", found[abs(SHELLS).sum(1) == shell].mean(0))
    assert_matches(proton, "PROTON", qs.nucleon(S, S, np.diag([0, 1, 0, 0])) / 64)
