"""The least memory traffic of gauge work and contractions, whatever their launches pass between themselves.

Each figure is in double-precision numbers a site. A step reads and writes each of its fields once.
"""

from dataclasses import replace

from quarkstream.bench.result import Result
from quarkstream.lattice import Lattice

GAUGE_FIELD, SPINOR = 72, 24
_LINK, _PLAQUETTES, _EXPONENTS = 12, 48, 32  # a link has two rows

STOUT_STEP = 2 * (4 * _LINK + _PLAQUETTES)
FLOW_STEP = 3 * STOUT_STEP + 4 * _EXPONENTS
SPATIAL_APE_STEP = 2 * 3 * _LINK
HYP_STEP = ((4 + 12) + (4 + 12 + 12) + (4 + 12 + 4)) * _LINK  # the plain, inner and outer links of each level
HEATBATH_SWEEP = 8 * 4.5 * _LINK / 2  # for each direction and parity, all links, in single precision


def link_steps(steps: int, each: float) -> float:
    """Steps that make one gauge field from another."""
    return 2 * GAUGE_FIELD + steps * each


def quark_smearing(steps: int, columns: int) -> float:
    return columns * SPINOR + steps * (2 * columns * SPINOR + 3 * GAUGE_FIELD / 4)


def needing(numbers: float, lattice: Lattice, result: Result) -> Result:
    """`result`, with that traffic in place of its launches' own."""
    return replace(result, bytes=8 * numbers * lattice.local_volume) if result.bytes else result
