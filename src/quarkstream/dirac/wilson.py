"""The Wilson-clover operator."""

from __future__ import annotations

import cmath
import threading
from collections.abc import Callable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from quarkstream.devices import Device, Kernel
from quarkstream.dirac.clover import SiteMatrix, clover_blocks, in_precision, scaled_inverse
from quarkstream.dirac.hop import apply_hop, hop
from quarkstream.dirac.links import Form, HopLinks, compressible_precisions, hop_links
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.kernel.storage import SPINOR
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField

if TYPE_CHECKING:
    from quarkstream.solvers import Multigrid
    from quarkstream.solvers.report import SolveReport

QuarkField = TypeVar("QuarkField", bound=Field)


def dirac(x: Site, site_term: SiteMatrix, links: HopLinks, psi: Any, adjoint: bool = False) -> Any:
    """D psi at x, inside a kernel."""
    return hop(x, links, psi, adjoint) * -0.5 + site_term.apply(x, psi[x], adjoint)


@Kernel
def _apply(x: Site, out: Any, site_term: SiteMatrix, links: HopLinks, psi: Any, adjoint: bool) -> None:
    out[x] = dirac(x, site_term, links, psi, adjoint)


def _finite(name: str, value: Any, kind: type = float) -> Any:
    try:
        number = kind(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not cmath.isfinite(number):
        raise InputError(f"{name} must be finite, not {value}")
    return number


def bare_mass(kappa: float | None, mass: float | None) -> float:
    """The mass, from exactly one of the two ways to give it."""
    if (kappa is None) == (mass is None):
        raise InputError("give either kappa or mass" + ("" if kappa is None else ", not both"))
    if kappa is None:
        return float(_finite("mass", mass))
    if _finite("kappa", kappa) <= 0:
        raise InputError(f"kappa must be positive, not {kappa}")
    return 1 / (2 * float(kappa)) - 4


class _Cache:
    """Device data that is made once, on first use, by whichever thread needs it."""

    def __init__(self, device: Device, lock: Any) -> None:
        self._device, self.lock = device, lock
        self._items: dict[Any, Any] = {}

    def find(self, key: Any) -> Any:
        return self._items.get(key)

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        with self.lock, self._device.immediately():
            if key not in self._items:
                self._items[key] = make()
            return self._items[key]


class WilsonClover:
    """D = A - H/2 on a gauge field, in Chroma's conventions (docs/conventions.md).

    `csw` is one number or (spatial, temporal). `xi0` and `nu` set the anisotropy. `boundary` holds the phase on the
    links that leave the last slice of each direction. `twisted_mass` adds i mu gamma5.
    """

    def __init__(
        self,
        U: GaugeField,
        *,
        kappa: float | None = None,
        mass: float | None = None,
        csw: float | Sequence[float] = 0.0,
        boundary: Sequence[complex] = (1, 1, 1, -1),
        xi0: float = 1.0,
        nu: float = 1.0,
        twisted_mass: float = 0.0,
    ) -> None:
        if not isinstance(U, GaugeField):
            raise InputError(f"WilsonClover needs a GaugeField, not {type(U).__name__}")
        pair = np.full(2, csw) if np.ndim(csw) == 0 else np.asarray(csw)
        if pair.shape != (2,) or np.shape(boundary) != (4,):
            raise InputError("csw is one number or (spatial, temporal), and boundary is four phases")
        xi0, nu = _finite("xi0", xi0), _finite("nu", nu)
        if min(xi0, nu) <= 0:
            raise InputError(f"xi0 and nu must be positive, not {xi0} and {nu}")
        self.U, self.lattice = U, U.lattice
        self.boundary = tuple(_finite("boundary", phase, complex) for phase in boundary)
        self.weights = (nu / xi0,) * 3 + (1.0,)
        self.clover_coefficients = (_finite("csw", pair[0]) / xi0, _finite("csw", pair[1]))
        self.is_adjoint = False
        self.shared = _Cache(U.device, threading.RLock())  # with the operators that `with_mass` makes
        self._set_mass(bare_mass(kappa, mass), twisted_mass)

    def _set_mass(self, mass: float, twisted_mass: float) -> None:
        self.mass, self.twisted_mass = mass, _finite("twisted_mass", twisted_mass)
        self.diagonal = mass + sum(self.weights)
        self.own = _Cache(self.U.device, self.shared.lock)  # one lock, as each cache's makers use the other
        self._last = threading.local()

    def with_mass(
        self, *, kappa: float | None = None, mass: float | None = None, twisted_mass: float | None = None
    ) -> WilsonClover:
        """The operator at another mass. It shares this one's links, clover term and multigrid set-up."""
        other = copy(self)
        new_mass = self.mass if kappa is None and mass is None else bare_mass(kappa, mass)
        other._set_mass(new_mass, self.twisted_mass if twisted_mass is None else twisted_mass)
        return other

    @property
    def kappa(self) -> float:
        return 1 / (2 * self.mass + 8) if self.mass != -4 else cmath.inf

    @property
    def adjoint(self) -> WilsonClover:
        """D†."""
        other = copy(self)
        other.is_adjoint = not self.is_adjoint
        return other

    def links(self, precision: Type, columns: int) -> HopLinks:
        """Compressed where memory traffic costs more than rebuilding the third row for each column."""
        compressed = (
            self.lattice.device.compresses(precision, columns)
            and set(self.weights) == {1}
            and set(self.boundary) <= {1, -1}
            and precision in self.shared.get("compressible", lambda: compressible_precisions(self.U))
        )
        form = Form.TWO_ROWS if compressed else Form.WHOLE
        if compressed and self.lattice.device.is_gpu and precision is F32 and columns == 1:
            form = Form.FIXED_POINT  # there the links are most of the traffic, and the arithmetic is idle
        return self.shared.get(  # type: ignore[no-any-return]
            ("links", precision, form), lambda: hop_links(self.U, self.boundary, self.weights, precision, form)
        )

    def has_links(self, precision: Type) -> bool:
        """Those in fixed point serve only one column, so they do not count."""
        return any(self.shared.find(("links", precision, form)) for form in (Form.WHOLE, Form.TWO_ROWS))

    @property
    def site_term(self) -> SiteMatrix:
        """A, in double precision."""
        blocks = None
        if any(self.clover_coefficients):
            blocks = self.shared.get("clover", lambda: clover_blocks(self.U, *self.clover_coefficients))
        twist = 1j * self.twisted_mass if self.twisted_mass else 0.0
        return SiteMatrix(blocks, (self.diagonal + twist, self.diagonal - twist))

    def site_term_in(self, precision: Type) -> SiteMatrix:
        term = self.site_term
        blocks = self.shared.get(("clover", precision), lambda: in_precision(term, precision).blocks)
        return term._replace(blocks=blocks)

    def site_inverse(self, precision: Type) -> SiteMatrix:
        """B = 1/(2A), so that D/A = 1 - B H."""

        def make() -> SiteMatrix:
            if precision is not F64:
                return in_precision(self.site_inverse(F64), precision)
            if self.diagonal == 0 and not self.twisted_mass:
                raise InputError(f"mass {self.mass} cancels the diagonal of the operator, which the solvers invert")
            return scaled_inverse(self.site_term, 0.5)

        return self.own.get(("inverse", precision), make)  # type: ignore[no-any-return]

    def check(self, psi: Field) -> None:
        if not isinstance(psi, Field) or psi.element != SPINOR:
            raise InputError(f"the Dirac operator acts on a Spinor or a Propagator, not on {type(psi).__name__}")
        if psi.lattice is not self.lattice:
            raise InputError(f"the quark field is on {psi.lattice!r}, but the gauge field is on {self.lattice!r}")

    def __matmul__(self, psi: QuarkField) -> QuarkField:
        """D psi, in the precision of psi."""
        self.check(psi)
        if psi.sites.parity is not None:
            raise InputError("D @ psi needs a field on all sites: D.hop takes one of a single parity")
        out, links = psi.like(), self.links(psi.precision, psi.columns)
        _apply(out, self.site_term, links, psi, self.is_adjoint, precision=psi.precision)
        return out

    def hop(self, psi: QuarkField) -> QuarkField:
        """H psi. If psi has one parity, the result has the other."""
        self.check(psi)
        sites = psi.sites if psi.sites.parity is None else self.lattice.parity[1 - psi.sites.parity]
        out = type(psi).empty(sites, SPINOR, psi.precision, psi.columns)
        apply_hop(out, self.links(psi.precision, psi.columns), psi, self.is_adjoint)
        return out

    def solve(
        self,
        source: QuarkField,
        tol: float = 1e-10,
        *,
        solver: str | Multigrid = "auto",
        every_slice: bool = True,
        max_iterations: int = 100_000,
        batch: int | None = None,
    ) -> QuarkField:
        """D⁻¹ source in double precision. `tol` bounds the true relative residual of every column, or this raises.

        `solver` is a name or a `Multigrid`. `every_slice` also holds each time slice's residual to its own solution.
        `batch` is the most columns to solve together; by default, as many as fit. `last_solve` reports on the solve.
        """
        from quarkstream.solvers.driver import solve

        solution, self._last.report = solve(
            self, source, tol, solver=solver, every_slice=every_slice, max_iterations=max_iterations, batch=batch
        )
        return solution

    @property
    def last_solve(self) -> SolveReport | None:
        """The report of this thread's latest solve with this operator."""
        return getattr(self._last, "report", None)
