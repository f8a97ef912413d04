"""Geometry, field layout, halos and global sums."""

from quarkstream.lattice.algebra import (
    adjoint,
    colour_trace,
    conjugate,
    imag,
    real,
    site_inner,
    spin_trace,
    trace,
    transpose,
)
from quarkstream.lattice.backward import gradient
from quarkstream.lattice.boundary import Boundary
from quarkstream.lattice.field import Field
from quarkstream.lattice.geometry import EVEN, ODD, Lattice, LatticeSites
from quarkstream.lattice.qcd_fields import GaugeField, Propagator, Spinor
from quarkstream.lattice.ranks import alone, divided, world
from quarkstream.lattice.shifts import covariant_shift, momentum_phase, shift
from quarkstream.lattice.tape import with_rule

__all__ = [
    "EVEN",
    "ODD",
    "Boundary",
    "Field",
    "GaugeField",
    "Lattice",
    "LatticeSites",
    "Propagator",
    "Spinor",
    "adjoint",
    "alone",
    "colour_trace",
    "conjugate",
    "covariant_shift",
    "divided",
    "gradient",
    "imag",
    "momentum_phase",
    "real",
    "shift",
    "site_inner",
    "spin_trace",
    "trace",
    "transpose",
    "with_rule",
    "world",
]
