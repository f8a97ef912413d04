"""What an action offers if multigrid can solve it."""

from collections.abc import Hashable
from typing import Any, Protocol

from quarkstream.devices.memo import Memo
from quarkstream.errors import InputError
from quarkstream.kernel.ir import Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import GaugeField, Lattice
from quarkstream.solvers.maps import LinearMap


class NearestNeighbours(Protocol):
    """Inside a kernel: the parts of an operator A - Y, where A acts within a site and Y hops."""

    def within(self, x: Site, psi: Any, keeps: Any) -> Any:
        """The product, with each hop weighted by keeps.at(x, mu, sign)."""

    def forward(self, x: Site, psi: Any, mu: int) -> Any:
        """The part of Y psi that comes from x + mu."""


class Coarsenable(Protocol):
    """A gamma5-Hermitian operator on spinors that reaches only nearest neighbours, plus a twisted mass.

    `reduced` is its even-odd operator, divided by the site term.
    """

    U: GaugeField
    lattice: Lattice
    is_adjoint: bool
    twisted_mass: float

    @property
    def shared(self) -> Memo:
        """With its other masses."""

    @property
    def diagonal(self) -> float:
        """Other masses differ only in this number and the twisted mass."""

    @property
    def definition(self) -> Hashable:
        """Everything else that it depends on, but for the links."""

    @property
    def fingerprint(self) -> bytes:
        """It changes with the links."""

    @property
    def reduced(self) -> LinearMap: ...

    def update(self, thorough: bool = True) -> None: ...

    def pending_bytes(self) -> float: ...

    def site_term_in(self, precision: Type) -> Any: ...

    def parts(self, columns: int) -> NearestNeighbours:
        """In single precision, without the twisted mass or the adjoint."""

    def even_from_odd(self, odd: Any, even: Any) -> None:
        """Fill the even sites so that the product vanishes on them."""


def coarsenable(A: object) -> Coarsenable:
    offer = A.coarsenable if isinstance(A, LinearMap) else None
    if offer is None:
        raise InputError(f"multigrid needs a WilsonClover, not {type(A).__name__}")
    return offer
