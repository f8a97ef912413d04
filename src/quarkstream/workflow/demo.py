"""A small quenched ensemble and its pion, from nothing."""

from dataclasses import dataclass

import numpy as np

from quarkstream import progress
from quarkstream.dirac import WilsonClover
from quarkstream.gauge import plaquette, quenched_ensemble
from quarkstream.lattice import Lattice
from quarkstream.measure import meson, point_source
from quarkstream.workflow.fitting import MassFit, fit_mass

DIMS, BETA, KAPPA, COUNT = (6, 6, 6, 16), 5.7, 0.160, 16
_THERMALISATION, _SEPARATION = 40, 8  # updates; the separation is several autocorrelation times of the pion


@dataclass(frozen=True)
class Demo:
    plaquettes: np.ndarray
    pions: np.ndarray  # [configuration, time]
    fit: MassFit


def run_demo(device: str, seed: int) -> Demo:
    lattice = Lattice(DIMS, device)
    source, plaquettes, pions = point_source(lattice), [], []
    progress.report("configurations", 0)
    for U in quenched_ensemble(lattice, BETA, COUNT, seed, _THERMALISATION, _SEPARATION):
        S = WilsonClover(U, kappa=KAPPA).solve(source, tol=1e-7)
        plaquettes.append(plaquette(U))
        pions.append(meson(S, S).real)
        progress.report("configurations", len(pions) / COUNT)
    return Demo(np.array(plaquettes), np.array(pions), fit_mass(np.array(pions)))
