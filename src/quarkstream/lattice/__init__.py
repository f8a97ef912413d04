"""Geometry, field layout, halos and global sums."""

from quarkstream.lattice.backward import gradient
from quarkstream.lattice.boundary import Boundary
from quarkstream.lattice.field import Field
from quarkstream.lattice.geometry import EVEN, ODD, Lattice, LatticeSites
from quarkstream.lattice.qcd_fields import GaugeField, Propagator, Spinor
from quarkstream.lattice.ranks import alone, divided, world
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
    "alone",
    "divided",
    "gradient",
    "with_rule",
    "world",
]
