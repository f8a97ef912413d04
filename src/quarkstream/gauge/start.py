"""Gauge fields made from nothing."""

from typing import Any

import numpy as np

from quarkstream.arguments import real_number, require_type
from quarkstream.devices import Kernel
from quarkstream.gauge.directions import ALL_DIRECTIONS
from quarkstream.gauge.links import Links, join
from quarkstream.gauge.su3 import exponential, orthonormal, squarings_for
from quarkstream.kernel.algebra import real_parts
from quarkstream.kernel.ir import F64, Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.lattice.boundary import Boundary, SliceWeights
from quarkstream.lattice.random import Key, RandomNumbers, random_key

_LARGEST_EIGENVALUE = 14  # of sum c_a lambda_a, since no pair of Gaussian numbers is longer than 5.8
_FIRST_COLUMN = 2**31  # keeps these random numbers apart from those of noise sources with the same seed


@Kernel
def _unit(x: Site, U: Any, exists: tuple[SliceWeights, ...]) -> None:
    U[x] = [np.eye(3) * weight.at(x) for weight in exists]


def unit_gauge(lattice: Lattice, precision: Type = F64, boundary: str = "periodic") -> GaugeField:
    """The free field: every link that exists is the identity."""
    require_type(lattice, Lattice, "a unit gauge field")
    U = GaugeField.empty(lattice, precision=precision)
    _unit(U, [Boundary(lattice, boundary).links(mu) for mu in ALL_DIRECTIONS])
    return U


@Kernel
def _gaussian(
    x: Site, out: Any, global_index: Any, key: Key, column: Any, sigma: Any, squarings: int, exists: SliceWeights
) -> None:
    numbers = RandomNumbers(x, key, global_index[x], column)
    *above, diagonal = (numbers.gaussian() for _ in range(4))
    c3, c8 = diagonal.real, diagonal.imag / np.sqrt(3)
    generator = np.array([*real_parts(above), c8 + c3, c8 - c3])
    out[x] = orthonormal(exponential(generator * sigma, squarings)) * exists.at(x)


def random_gauge(
    lattice: Lattice, sigma: float, seed: int, precision: Type = F64, boundary: str = "periodic"
) -> GaugeField:
    """Links exp(i sigma sum_a c_a lambda_a), with Gell-Mann matrices and unit Gaussian c_a."""
    require_type(lattice, Lattice, "a random gauge field")
    sigma, key = real_number("sigma", sigma, most=1000), random_key(seed)
    lattice.device.require(lattice.local_volume * 120 * precision.bytes, "a random gauge field")
    links, squarings = Links(lattice, precision), squarings_for(_LARGEST_EIGENVALUE * sigma)
    for mu in ALL_DIRECTIONS:
        column, exists = np.uint32(_FIRST_COLUMN + mu), Boundary(lattice, boundary).links(mu)
        _gaussian(links[mu], lattice.global_index, key, column, sigma, squarings, exists, precision=F64)
    return join(GaugeField.empty(lattice, precision=precision), links)
