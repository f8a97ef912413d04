"""Geometry, field layout, halos and global sums."""

from quarkstream.lattice.boundary import Boundary
from quarkstream.lattice.field import Field
from quarkstream.lattice.geometry import EVEN, ODD, Lattice, LatticeSites
from quarkstream.lattice.qcd_fields import GaugeField, Propagator, Spinor
from quarkstream.lattice.ranks import alone, divided, world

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
    "world",
]
