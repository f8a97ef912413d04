"""The Wilson-clover operator."""

from __future__ import annotations

import cmath
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from quarkstream.dirac.action import ANTIPERIODIC, Action, finite
from quarkstream.dirac.clover import HERMITIAN_BLOCKS, SiteMatrix, clover_blocks
from quarkstream.dirac.derived import Recipe
from quarkstream.dirac.hop import hop, hop_from
from quarkstream.dirac.links import Form, HopLinks, compressible_precisions, fastest_form, hop_links
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F32, F64, Type
from quarkstream.kernel.storage import SPINOR
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field, GaugeField


def bare_mass(kappa: float | None, mass: float | None) -> float:
    """The mass, from exactly one of the two ways to give it."""
    if (kappa is None) == (mass is None):
        raise InputError("give either kappa or mass" + ("" if kappa is None else ", not both"))
    if kappa is None:
        return float(finite("mass", mass))
    if finite("kappa", kappa) <= 0:
        raise InputError(f"kappa must be positive, not {kappa}")
    return 1 / (2 * float(kappa)) - 4


class _Weighted(NamedTuple):
    links: HopLinks
    weights: Any

    def at(self, x: Site, mu: int, sign: int) -> Any:
        return self.links.at(x, mu, sign) * self.weights.at(x, mu, sign)


class _Parts(NamedTuple):
    """What multigrid projects onto its coarse level."""

    links: HopLinks
    site_term: SiteMatrix

    def within(self, x: Site, psi: Any, keeps: Any) -> Any:
        links: Any = _Weighted(self.links, keeps)
        return hop(x, links, psi) * -0.5 + self.site_term.apply(x, psi[x])

    def forward(self, x: Site, psi: Any, mu: int) -> Any:
        return hop_from(x, self.links, psi, mu, 1) * 0.5


class WilsonHopping(Action):
    """An action with Wilson's hop, and any site term."""

    element = SPINOR
    hop_factor = -0.5
    hop_at = staticmethod(hop)

    def __init__(self, U: GaugeField, boundary: Sequence[complex], xi0: float, nu: float) -> None:
        super().__init__(U, boundary)
        xi0, nu = finite("xi0", xi0), finite("nu", nu)
        if min(xi0, nu) <= 0:
            raise InputError(f"xi0 and nu must be positive, not {xi0} and {nu}")
        self.xi0, self.nu, self.weights = xi0, nu, (nu / xi0,) * 3 + (1.0,)

    def prepare_links(self, U: GaugeField, precision: Type, form: Form) -> HopLinks:
        return hop_links(U, self.time_boundary, self.boundary, self.weights, precision, form)

    def link_form(self, precision: Type, columns: int) -> Form:
        form = fastest_form(self.lattice.device, precision, columns)
        stay_special = set(self.weights) == {1} and set(self.boundary) <= {1, -1}
        if form is Form.WHOLE or not stay_special or type(self).prepare_links is not WilsonHopping.prepare_links:
            return Form.WHOLE
        return form if precision in self.derived(self.shared, WilsonHopping._compressible) else Form.WHOLE

    def _compressible(self) -> tuple[Type, ...]:
        return compressible_precisions(self.U)


class WilsonClover(WilsonHopping):
    """D = A - H/2 on a gauge field, in Chroma's conventions (docs/conventions.md).

    `csw` is one number or (spatial, temporal). `xi0` and `nu` set the anisotropy. `boundary` holds the phase on the
    links that leave the last slice of each direction. `twisted_mass` adds i mu gamma5. On an open field, cf - 1 is
    added to the diagonal next to the edges.
    """

    replaceable = ("mass", "twisted_mass")

    def __init__(
        self,
        U: GaugeField,
        *,
        kappa: float | None = None,
        mass: float | None = None,
        csw: float | Sequence[float] = 0.0,
        boundary: Sequence[complex] = ANTIPERIODIC,
        xi0: float = 1.0,
        nu: float = 1.0,
        twisted_mass: float = 0.0,
        cf: float = 1.0,
    ) -> None:
        super().__init__(U, boundary, xi0, nu)
        pair = np.full(2, csw) if np.ndim(csw) == 0 else np.asarray(csw)
        if pair.shape != (2,):
            raise InputError("csw is one number or (spatial, temporal)")
        self.clover_coefficients = (finite("csw", pair[0]) / float(xi0), finite("csw", pair[1]))
        self.mass, self.twisted_mass = bare_mass(kappa, mass), finite("twisted_mass", twisted_mass)
        self.csw, self.cf = csw, finite("cf", cf)
        if self.cf != 1 and not self.time_boundary.is_open:
            raise InputError(f"cf is {cf}, but it acts only on open boundaries, and this gauge field is periodic")

    def with_mass(
        self, *, kappa: float | None = None, mass: float | None = None, twisted_mass: float | None = None
    ) -> Self:
        """The operator at another mass. It shares this one's links, clover term and multigrid set-up."""
        return self.replace(
            mass=self.mass if kappa is None and mass is None else bare_mass(kappa, mass),
            twisted_mass=self.twisted_mass if twisted_mass is None else finite("twisted_mass", twisted_mass),
        )

    @property
    def kappa(self) -> float:
        return 1 / (2 * self.mass + 8) if self.mass != -4 else cmath.inf

    @property
    def diagonal(self) -> float:
        return self.mass + sum(self.weights)

    @property
    def _has_blocks(self) -> bool:
        return any(self.clover_coefficients) or self.cf != 1

    def prepare_site(self, U: GaugeField) -> Field | None:
        return clover_blocks(U, *self.clover_coefficients, self.time_boundary, self.cf) if self._has_blocks else None

    def site_term_of(self, prepared: Field | None) -> SiteMatrix:
        twist = 1j * self.twisted_mass if self.twisted_mass else 0.0
        return SiteMatrix(prepared, (self.diagonal + twist, self.diagonal - twist))

    def pending_bytes(self) -> float:
        """Also the clover term, and its inverse, which a twisted mass makes complex."""
        each = HERMITIAN_BLOCKS.components * self._has_blocks * sum(kind.bytes for kind in {F64, F32, self.fastest})
        terms = (Recipe(Action._site, (F64,)) not in self.shared.items) + (
            Recipe(Action._inverse, (F32,)) not in self.memo.items
        ) * (2 if self.twisted_mass else 1)
        return super().pending_bytes() + terms * each * self.lattice.local_volume

    @property
    def coarsenable(self) -> Self | None:
        return None if self._has_own_product else self

    @property
    def definition(self) -> Hashable:
        return self.boundary, self.weights, self.clover_coefficients, self.cf, self.time_boundary.name

    def parts(self, columns: int) -> _Parts:
        site_term = self.site_term_in(self.fastest)._replace(diagonal=(self.diagonal, self.diagonal))
        return _Parts(self.links(F32, columns), site_term)
