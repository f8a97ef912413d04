"""What must give the same numbers however the lattice is split. Each takes a gauge field and a scratch folder.

Run it under mpiexec, with or without names, to compare features with one rank's on a real MPI.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from oracle import error

import quarkstream as qs
from quarkstream.lattice.random import fill_with_signs

DIMS = (4, 4, 4, 8)
MOMENTA = [(0, 0, 0), (1, 0, -1)]


def whole(field):
    return field.to_numpy(whole=True)


def quark(U):
    field = qs.Propagator.empty(U.lattice)
    fill_with_signs(field, seed=3)
    return field


def column(U):
    return qs.point_source(U.lattice, (1, 2, 3, 5), spin=2, colour=1)


def operator(U):
    return qs.WilsonClover(U, mass=0.1, csw=1.2)


def gauge_files(U, folder):
    fields = []
    for name in ("ildg", "nersc", "milc", "openqcd", "ddalphaamg", "scidac"):
        qs.save_gauge(folder / name, U, name)
        fields.append(whole(qs.load_gauge(folder / name, U.device)))
    return np.array(fields)


def propagator_file(U, folder):
    qs.save_propagator(folder / "S.h5", quark(U))
    return whole(qs.load_propagator(folder / "S.h5", device=U.device))


def flow(U, action):
    result = qs.gradient_flow(U, 0.02, 0.04, action)
    return np.array([result.energy, result.charge])


def open_field(U):
    U = qs.random_gauge(U.lattice, 0.2, seed=1, boundary="open")
    flowed = qs.gradient_flow(U, 0.02, 0.04)
    by_slice = flowed.energy_by_slice, flowed.charge_by_slice, flowed.plaquette_energy_by_slice
    return np.concatenate([by_slice, flowed.energy, whole(flowed.U), qs.wilson_loops(U, 1, 2), qs.plaquette(U)], None)


def algebra(U):
    S, phase = quark(U), qs.momentum_phase(U.lattice, (1, 0, 1, 0.5), (1, 2, 3, 5))
    moved = qs.covariant_shift(qs.covariant_shift(S, U, "t", -2), U, "z")
    return qs.slice_sums(phase * qs.trace(qs.adjoint(qs.shift(S, "t", 3)) @ U[1] @ moved), MOMENTA)


def mobius(U):
    S, *correlators = qs.ward_identity(qs.Mobius(U, mass=0.2, m5=1.6, ls=4), column(U), 1e-12)
    return np.concatenate([whole(S), *correlators], None)


def staggered(U, folder):
    D, source = qs.Staggered(U, mass=0.1, naik_epsilon=-0.1), qs.point_source(U, (1, 2, 3, 5), staggered=True)
    qs.find_low_modes(D, 16)
    qs.save_low_modes(folder / "modes.h5", D)
    qs.load_low_modes(folder / "modes.h5", D)
    light, heavy = D.solve_masses(source, [0.1, 0.5], 1e-12)
    meson = qs.staggered_meson(light, heavy, "g5", "gz gt", U, origin=(1, 2, 3, 5), momenta=MOMENTA)
    return np.concatenate([whole(light), meson, qs.staggered_nucleon(D.solve(source, 1e-12))], axis=None)


def distillation(U):
    D, up = operator(U), (0, 0, 1)
    space = qs.Distillation(qs.laplacian_eigenpairs(U, 3, 1e-12), {"u": D, "d": D}, U, 1e-12)
    channels = qs.meson_operator("d", "u", "1", up, "z"), qs.two_pions(2, up), qs.baryon_operator("u", "d", "u")
    return np.array([space.correlators([each], 5) for each in channels])


def trajectory(U):
    chain = qs.HMC(U, qs.GaugeAction.named("wilson", 5.7), seed=1, length=0.2, thermalisation=3)
    assert chain.step().accepted
    return whole(chain.U)


def dynamical_trajectory(U):
    quarks = {"q": qs.SeaQuark(2, lambda V: qs.WilsonClover(V, mass=2.0, csw=1.2), 0.1, 1)}
    levels = qs.Level(("q.0", "q.site"), 1, "leapfrog"), qs.Level(("gauge",))
    plan = qs.Plan(levels, {"q": qs.Splitting(tolerances=(1e-10,))})
    chain = qs.HMC(U, qs.GaugeAction.named("wilson", 5.7), quarks, seed=1, length=0.02, thermalisation=3, plan=plan)
    assert chain.step().accepted
    return whole(chain.U)


FEATURES = {
    "hmc": lambda U, _: trajectory(U),
    "sea-quarks": lambda U, _: dynamical_trajectory(U),
    "distillation": lambda U, _: distillation(U),
    "algebra": lambda U, _: algebra(U),
    "random": lambda U, _: np.append(whole(U), whole(qs.noise_source(U.lattice, 3, seed=3))),
    "plaquette": lambda U, _: qs.plane_plaquettes(U),
    "gauge-files": gauge_files,
    "propagator-file": propagator_file,
    "heatbath": lambda U, _: whole(qs.heatbath(U, 5.7, seed=5, overrelaxation=1)),
    "stout": lambda U, _: whole(qs.stout_smear(U, 0.1)),
    "ape": lambda U, _: whole(qs.ape_smear(U, 2.5, directions="xyz")),
    "hyp": lambda U, _: whole(qs.hyp_smear(U)),
    "wilson-flow": lambda U, _: flow(U, "wilson"),
    "symanzik-flow": lambda U, _: flow(U, "symanzik"),
    "open-field": lambda U, _: open_field(U),
    "loops": lambda U, _: np.append(qs.wilson_loops(U, 2, 3), [qs.polyakov_loop(U, mu) for mu in "xt"]),
    "gauge-fixing": lambda U, _: whole(qs.fix_gauge(U, "coulomb", tol=1e-12)),
    "sources": lambda U, _: whole(qs.wall_source(U.lattice, 5) + qs.momentum_source(U.lattice, 2, (1, 0, 1))),
    "quark-smearing": lambda U, _: whole(qs.gaussian_smear(column(U), U, 1.5, 4, momentum=(0, 0, 0.5))),
    "mesons": lambda U, _: qs.meson(quark(U), quark(U), momenta=MOMENTA, origin=(1, 2, 3, 5)),
    "nucleon": lambda U, _: qs.nucleon(quark(U), quark(U), momenta=MOMENTA, origin=(1, 2, 3, 5)),
    "baryons": lambda U, _: qs.baryon("lambda", *[quark(U)] * 2, 1j * quark(U), momenta=MOMENTA, origin=(1, 2, 3, 5)),
    "quark-loops": lambda U, _: qs.quark_loops(operator(U), seed=1, dilution=(), momenta=MOMENTA, tol=1e-12),
    "sequential": lambda U, _: whole(qs.nucleon_sequential_source(quark(U), quark(U), 5, "up", momentum=(0, 0, 1))),
    "current": lambda U, _: qs.conserved_current(quark(U), quark(U), operator(U), 3, momenta=MOMENTA),
    "bicgstab": lambda U, _: whole(operator(U).solve(column(U), 1e-12, solver="bicgstab")),
    "cg": lambda U, _: whole(operator(U).solve(column(U), 1e-12, solver="cg")),
    "multigrid": lambda U, _: whole(operator(U).solve(column(U), 1e-12, solver="multigrid")),
    "multishift": lambda U, _: whole(qs.multishift_cg(operator(U), column(U), [0.1, 1], 1e-12)[0]),
    "staggered": staggered,
    "mobius": lambda U, _: mobius(U),
    "laplacian-modes": lambda U, _: qs.laplacian_eigenpairs(U, 4).values,
    "dirac-modes": lambda U, _: qs.normal_eigenpairs(operator(U), 2, 1e-7).values,
}


def compute(name, folder, device="cpu"):
    return FEATURES[name](qs.random_gauge(qs.Lattice(DIMS, device), 0.2, seed=1), Path(folder))


if __name__ == "__main__":
    ranks = qs.world()
    for name in sys.argv[1:] or FEATURES:
        started = time.process_time()
        with tempfile.TemporaryDirectory() as own:
            result = compute(name, ranks.broadcast(own), "auto")
            ranks.barrier()
            if ranks.is_root:
                with qs.alone():
                    difference = error(result, compute(name, own, "auto"))
                print(f"{name}: {difference:.1e} in {time.process_time() - started:.1f} s", flush=True)
                assert difference < 1e-10, name
