"""Sources, quark smearing and contractions."""

from quarkstream.dirac import laplacian_eigenpairs
from quarkstream.measure.baryons import nucleon
from quarkstream.measure.currents import conserved_current, three_point
from quarkstream.measure.disconnected import quark_loops
from quarkstream.measure.distillation.correlators import Distillation
from quarkstream.measure.distillation.elementals import baryon_elementals, meson_elementals
from quarkstream.measure.distillation.operators import Interpolator, baryon_operator, meson_operator, two_pions
from quarkstream.measure.distillation.perambulators import perambulator
from quarkstream.measure.domain_wall import ward_identity
from quarkstream.measure.gammas import gamma_matrix
from quarkstream.measure.multiplets import DECUPLET, OCTET, baryon
from quarkstream.measure.sequential import meson_sequential_source, nucleon_sequential_source
from quarkstream.measure.smearing import gaussian_smear
from quarkstream.measure.sources import momentum_source, noise_source, point_source, wall_source
from quarkstream.measure.staggered import corner_wall_source, spin_taste_source, staggered_meson, staggered_nucleon
from quarkstream.measure.sums import slice_sums
from quarkstream.measure.two_point import meson, mesons
from quarkstream.solvers.eigen import Eigenpairs, normal_eigenpairs
from quarkstream.solvers.multishift import multishift_cg

__all__ = [
    "DECUPLET",
    "OCTET",
    "Distillation",
    "Eigenpairs",
    "Interpolator",
    "baryon",
    "baryon_elementals",
    "baryon_operator",
    "conserved_current",
    "corner_wall_source",
    "gamma_matrix",
    "gaussian_smear",
    "laplacian_eigenpairs",
    "meson",
    "meson_elementals",
    "meson_operator",
    "meson_sequential_source",
    "mesons",
    "momentum_source",
    "multishift_cg",
    "noise_source",
    "normal_eigenpairs",
    "nucleon",
    "nucleon_sequential_source",
    "perambulator",
    "point_source",
    "quark_loops",
    "slice_sums",
    "spin_taste_source",
    "staggered_meson",
    "staggered_nucleon",
    "three_point",
    "two_pions",
    "wall_source",
    "ward_identity",
]
