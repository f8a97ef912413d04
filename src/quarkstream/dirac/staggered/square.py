"""H†H on one parity: the positive map that staggered quarks of all masses share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from quarkstream.devices import Kernel, Scalars
from quarkstream.dirac.stencil import Hop
from quarkstream.kernel.ir import F16, F32, Type
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.solvers.maps import LinearMap
from quarkstream.solvers.operator import AdjointInput, Finish, Operator, store, store_with_norm
from quarkstream.solvers.space import Space

if TYPE_CHECKING:
    from quarkstream.dirac.staggered.action import Staggered


@Kernel
def _hop(x: Site, hop: Hop, psi: Any, adjoint: bool, finish: Finish, *arguments: Any) -> None:
    finish(x, hop.at(x, psi, adjoint), *arguments)


class _Operator(Operator):
    def __init__(self, space: Space, precision: Type, columns: int, hop: Hop, arithmetic: Type) -> None:
        super().__init__(space, precision, columns)
        self._hop, self._arithmetic = hop, arithmetic
        other = self.lattice.parity[1 - (space.sites.parity or 0)]
        self.scratch = space._replace(sites=other).vector(precision, columns)

    def _launch(self, v: Field, adjoint: bool, *finish: Any) -> None:
        sites = (self.space if adjoint else self.scratch).sites
        _hop(self._hop, v, adjoint, *finish, over=sites, precision=self._arithmetic, columns=self.columns)

    def apply(self, v: Any, finish: Finish, *arguments: Any) -> None:
        self._launch(v, False, store, self.scratch)
        self.complete(v, finish, *arguments)

    def apply_adjoint(self, v: AdjointInput, finish: Finish, *arguments: Any) -> None:
        self.apply(v.vector, finish, *arguments)

    def begin(self, v: Field, curvature: Scalars) -> None:
        self._launch(v, False, store_with_norm, self.scratch, curvature)

    def complete(self, v: Field, finish: Finish, *arguments: Any) -> None:
        self._launch(self.scratch, True, finish, *arguments)


class HopSquared(LinearMap):
    is_positive = True

    def __init__(self, D: Staggered, parity: int) -> None:
        super().__init__(D.lattice, D.shared, (HopSquared, D.naik_epsilon, parity))
        self._D, self._parity = D, parity

    @property
    def space(self) -> Space:
        return self._D.space._replace(sites=self.lattice.parity[self._parity])

    def bind(self, precision: Type, columns: int) -> Operator:
        return _Operator(self.space, precision, columns, self._D.hopping(precision, columns), precision)

    def bind_compact(self, columns: int, arithmetic: Type = F32) -> Operator:
        """A GPU's thread spends as much on reading and unpacking the links as on one vector, so it takes several."""
        folds = (4, 3, 2, 1) if columns <= 4 or arithmetic is F16 else (3, 2, 1)
        fold = next(fold for fold in folds if columns % fold == 0) if self.lattice.device.is_gpu else 1
        space = self.space if fold == 1 else self.space._replace(element=Element((3, fold)))
        hop = self._D.hopping(F16, columns) if arithmetic is F16 else self._D.compact_hopping()
        operator = _Operator(space, self.fastest, columns // fold, hop, arithmetic)
        operator.fold = fold
        return operator

    def update(self, thorough: bool = True) -> None:
        self._D.update(thorough)

    def pending_bytes(self) -> float:
        return self._D.pending_bytes()

    @property
    def version(self) -> Hashable:
        return self._D.fingerprint
