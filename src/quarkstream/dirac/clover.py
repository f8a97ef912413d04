"""The part of the Dirac operator that acts within a site: mass, twisted mass and clover term."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.devices import Kernel
from quarkstream.errors import InputError
from quarkstream.gauge.paths import PLANES, field_strength
from quarkstream.kernel.algebra import GAMMA, inverse
from quarkstream.kernel.ir import F64
from quarkstream.kernel.numbers import Complex
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Boundary, Field, GaugeField
from quarkstream.lattice.boundary import SliceWeights

# One 6x6 block for each chirality. A Hermitian one keeps real parts above its diagonal and imaginary parts below.
HERMITIAN_BLOCKS = Element((2, 6, 6), False)
GENERAL_BLOCKS = Element((2, 6, 6))
_UPPER = np.triu(np.ones((6, 6), bool))


def pack_hermitian(block: Any) -> Any:
    return [[block[i, j].real if _UPPER[i, j] else block[j, i].imag for j in range(6)] for i in range(6)]


def _unpack(packed: Any) -> Any:
    def entry(i: int, j: int) -> Any:
        return packed[i, i] if i == j else Complex(packed[i, j], packed[j, i]) if i < j else entry(j, i).conjugate()

    return np.array([[entry(i, j) for j in range(6)] for i in range(6)])


class SiteMatrix(NamedTuple):
    """A matrix that commutes with gamma5: a field of blocks, if any, plus a number for each chirality."""

    blocks: Any = None
    diagonal: tuple[Any, Any] = (0, 0)

    def at(self, x: Site) -> list[Any]:
        """The upper and the lower 6x6 block."""
        stored = np.zeros((2, 6, 6)) if self.blocks is None else self.blocks[x]
        if self.blocks is not None and not self.blocks.element.is_complex:
            stored = map(_unpack, stored)
        return [block + np.eye(6, dtype=object) * number for block, number in zip(stored, self.diagonal)]

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        blocks = (np.conj(block).T if adjoint else block for block in self.at(x))
        return np.array([block @ half for block, half in zip(blocks, psi.reshape(2, 6))]).reshape(4, 3)

    def scaled_inverse(self, factor: float) -> "SiteMatrix":
        """factor / matrix."""
        if 0 in self.diagonal:
            raise InputError("this mass cancels the diagonal of the operator, which the solvers invert")
        if self.blocks is None:
            upper, lower = self.diagonal
            return SiteMatrix(None, (factor / upper, factor / lower))
        is_general = self.blocks.element.is_complex or np.iscomplexobj(self.diagonal)
        blocks = Field.empty(self.blocks.sites, GENERAL_BLOCKS if is_general else HERMITIAN_BLOCKS, F64)
        _invert(blocks, self, float(factor))
        return SiteMatrix(blocks)


@Kernel
def _add_plane(x: Site, out: Any, U: Any, factor: Any, mu: int, nu: int) -> None:
    term = np.kron(GAMMA[mu] @ GAMMA[nu], field_strength(U, x, mu, nu) * factor)
    out[x] = out[x] + np.array([pack_hermitian(term[:6, :6]), pack_hermitian(term[6:, 6:])], object)


@Kernel
def _at_edges(x: Site, blocks: Any, interior: SliceWeights, diagonal: SliceWeights) -> None:
    blocks[x] = blocks[x] * interior.at(x) + np.eye(6, dtype=object) * diagonal.at(x)


def clover_blocks(U: GaugeField, spatial: float, temporal: float, boundary: Boundary, cf: float) -> Field:
    """-1/2 sum over planes of c gamma_mu gamma_nu F_mu_nu, and the boundary's term, in double precision."""
    blocks = Field.zeros(U.lattice, HERMITIAN_BLOCKS, F64)
    # One kernel for all planes would take ten times as long to compile as these do side by side.
    with U.device.record() as add_planes:
        for mu, nu in PLANES:
            _add_plane(blocks, U, -0.5 * float(temporal if nu == 3 else spatial), mu, nu)
    add_planes()
    if boundary.is_open:
        _at_edges(blocks, boundary.interior(), boundary.quark_diagonal(cf))
    return blocks


@Kernel
def _invert(x: Site, out: Any, matrix: SiteMatrix, factor: Any) -> None:
    inverses = [inverse(block) * factor for block in matrix.at(x)]
    out[x] = inverses if out.element.is_complex else list(map(pack_hermitian, inverses))
