"""An action as kernels see it: D = A + factor H, where A acts within a site and H hops to the other parity."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from quarkstream.devices import Kernel
from quarkstream.devices.launch import launch_trace
from quarkstream.errors import InputError
from quarkstream.kernel.ir import Type
from quarkstream.kernel.tracer import Site
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.solvers.operator import AdjointInput, Finish, Operator, finish_stored, store
from quarkstream.solvers.space import Space


class SiteTerm(Protocol):
    """A named tuple of fields and numbers."""

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        """Inside a kernel: the product with the value `psi`."""

    def scaled_inverse(self, factor: float) -> "SiteTerm":
        """factor / A, in double precision."""


class Multiple(NamedTuple):
    """A number times the unit matrix."""

    number: Any

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        return psi * (self.number.conjugate() if adjoint else self.number)

    def scaled_inverse(self, factor: float) -> "Multiple":
        if self.number == 0:
            raise InputError("the site term of the operator is zero, but the solvers invert it")
        return Multiple(factor / self.number)


class Masked(NamedTuple):
    """A site term that vanishes where quarks do. On a periodic field the mask compiles to nothing."""

    term: Any
    mask: SliceWeights

    def apply(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        return self.term.apply(x, psi, adjoint) * self.mask.at(x)


class MaskedField(NamedTuple):
    """Inside a kernel: a field that reads as zero where quarks vanish."""

    field: Any
    mask: SliceWeights

    def __getitem__(self, x: Site) -> Any:  # type: ignore[override]
        field, mask = self
        return field[x] * mask.at(x)


class Hop(NamedTuple):
    """H: an action's `hop_at` with its prepared links."""

    function: Callable[[Site, Any, Any, bool], Any]
    links: Any

    def at(self, x: Site, psi: Any, adjoint: bool = False) -> Any:
        return self.function(x, self.links, psi, adjoint)


class Stencil(NamedTuple):
    """D. Every product and every true residual comes from `at`."""

    site_term: Any
    hop: Hop
    hop_factor: Any
    mask: SliceWeights
    adjoint: bool

    def at(self, x: Site, psi: Any) -> Any:
        """D psi at x, for a psi that vanishes where it should."""
        hopped = self.hop.at(x, psi, self.adjoint) * self.hop_factor
        return (hopped + self.site_term.apply(x, psi[x], self.adjoint)) * self.mask.at(x)


@Kernel
def apply_hop(x: Site, out: Any, hop: Hop, psi: Any, adjoint: bool = False, then: Any = None) -> None:
    """out = H psi, times the site term `then` if there is one."""
    result = hop.at(x, psi, adjoint)
    out[x] = result if then is None else then.apply(x, result, adjoint)


@Kernel
def apply_stencil(x: Site, psi: Any, D: Stencil, finish: Finish, *arguments: Any) -> None:
    finish(x, D.at(x, psi), *arguments)


class WholeOperator(Operator):
    """D on all sites."""

    def __init__(self, space: Space, precision: Type, columns: int, D: Stencil) -> None:
        super().__init__(space, precision, columns)
        self._D = D

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._launch(self._D, v, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        self._launch(self._D._replace(adjoint=not self._D.adjoint), v.vector, finish, *arguments)

    def _launch(self, D: Stencil, v: Any, finish: Finish, *arguments: Any) -> None:
        traced = apply_stencil.trace(v, D, finish, *arguments, precision=self.precision)
        if not traced[0].contended:
            (launch_trace if traced[0].summed else launch_both_parities)(*traced)
        else:
            self._launch(D, v, store, self.product)
            finish_stored(self.product, finish, *arguments, precision=self.precision)
