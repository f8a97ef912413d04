"""What the Krylov methods have in common."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

from quarkstream.devices import Buffer, Kernel, Scalars
from quarkstream.kernel.algebra import norm2, where
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.tracer import Site

# A vector is scaled to this norm before it is rounded to 16 bits. A point source then cannot overflow, and the entries
# of a spread-out vector are normal numbers on any lattice that fits a GPU.
HALF_NORM = 64.0

# How far a recursively updated residual can be trusted to fall before it is recomputed in double precision.
REACH = {F32: 2e-4, F64: 1e-12}


class Scaled(NamedTuple):
    """A vector times a factor for each column, which keeps the vector itself within 16 bits."""

    vector: Any
    factor: Any


class Preconditioner(Protocol):
    def __call__(self, v: Buffer, length2: Scalars) -> Scaled:
        """About M⁻¹ v, in new memory. `length2` is |v|². It only launches kernels, so it can be recorded."""


class Method(ABC):
    """Solves M correction = rhs for every column at once. Coefficients never leave the device."""

    name: str
    reach: float
    products_per_iteration: int  # of the fine operator
    rhs: Any
    correction: Any
    residual2: Scalars  # |rhs - M correction|²
    patience = 1000  # products without a new best residual, at least, before it has stalled
    size = 1  # iterations that differ in their kernels
    exhausted = False  # whether it must be started again before it can advance

    @abstractmethod
    def start(self, resume: bool) -> None:
        """Begin with a new `rhs`. With `resume`, that is the true value of the residual that the last run reached."""

    @abstractmethod
    def advance(self) -> int:
        """Do some iterations, and return how many."""

    def finish(self) -> None:  # noqa: B027
        """Bring `correction` up to date."""


def ratio(numerator: Any, denominator: Any) -> Any:
    """In a kernel: the quotient, or zero for a column that has converged or broken down."""
    return where(norm2(denominator) > 1e-290, numerator / denominator, 0)


def normalised(x: Site, v: Any, length2: Any) -> Any:
    return v[x] * ratio(HALF_NORM, length2.to(F64)[x].sqrt()).to(F32)


@Kernel
def _normalise(x: Site, out: Any, v: Any, length2: Any) -> None:
    out[x] = normalised(x, v, length2)


def normalise(out: Buffer, v: Buffer, length2: Scalars) -> None:
    """Scale each column of v, whose squared length is `length2`, to HALF_NORM."""
    _normalise(out, v, length2, precision=F32)
