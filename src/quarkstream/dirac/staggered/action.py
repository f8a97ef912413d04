"""The staggered operator."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from quarkstream.arguments import real_number, whole_number
from quarkstream.dirac.action import ANTIPERIODIC, Action
from quarkstream.dirac.derived import Recipe, in_precision
from quarkstream.dirac.links import Form
from quarkstream.dirac.staggered.hop import Phased, Stored, hop, in_bytes, phased, stored
from quarkstream.dirac.staggered.masses import solve_masses
from quarkstream.dirac.staggered.smearing import naik_weight, smear
from quarkstream.dirac.staggered.square import HopSquared
from quarkstream.dirac.staggered.system import LightSystem
from quarkstream.dirac.stencil import Hop
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F16, F32, F64, Type
from quarkstream.kernel.storage import COLOUR_MATRIX, COLOUR_VECTOR
from quarkstream.lattice import ODD, GaugeField
from quarkstream.solvers.maps import LinearMap, Shifted

SMEARINGS = ("hisq", "asqtad", "naive")
_SMEARING_FIELDS = 22  # matrices of each site that exist at once while links are smeared


def checked_parameters(links: str, mass: float, naik_epsilon: float, u0: float) -> tuple[float, float, float]:
    if not isinstance(links, str) or links not in SMEARINGS:
        raise InputError(f"links must be one of {', '.join(SMEARINGS)}, not {links!r:.60}")
    naik_epsilon, u0 = real_number("naik_epsilon", naik_epsilon, -10, 10), real_number("u0", u0, 0.1, 2)
    if naik_epsilon and links != "hisq":
        raise InputError(f"naik_epsilon is {naik_epsilon:g}, but only HISQ links have that correction")
    if u0 != 1 and links != "asqtad":
        raise InputError(f"u0 is {u0:g}, but only asqtad links have a tadpole factor")
    return real_number("mass", mass), naik_epsilon, u0


class Staggered(Action):
    """D = 2 mass + H on fields of colour vectors, in MILC's conventions (docs/staggered.md).

    `links` is "hisq", "asqtad" or "naive". `naik_epsilon` corrects heavy HISQ quarks, and `u0` is asqtad's tadpole
    factor. `boundary` holds the phase on the links that leave the last slice of each direction.
    """

    element = COLOUR_VECTOR
    even_odd_is_positive = True
    tastes = 4
    system_type = LightSystem
    replaceable = ("mass", "naik_epsilon")
    hop_at = staticmethod(hop)

    def __init__(
        self,
        U: GaugeField,
        *,
        mass: float,
        links: str = "hisq",
        naik_epsilon: float = 0.0,
        u0: float = 1.0,
        boundary: Sequence[complex] = ANTIPERIODIC,
    ) -> None:
        super().__init__(U, boundary)
        self.smearing = links
        self.mass, self.naik_epsilon, self.u0 = checked_parameters(links, mass, naik_epsilon, u0)
        self._refuse_open()

    def _refuse_open(self) -> None:
        if self.time_boundary.is_open:
            raise InputError("staggered quarks need a periodic gauge field, but this one has open boundaries")

    def with_mass(self, *, mass: float, naik_epsilon: float | None = None) -> Self:
        """The operator at another mass. At the same epsilon, it shares this one's links and low modes."""
        epsilon = self.naik_epsilon if naik_epsilon is None else naik_epsilon
        mass, epsilon, _ = checked_parameters(self.smearing, mass, epsilon, self.u0)
        return self.replace(mass=mass, naik_epsilon=epsilon)

    solve_masses = solve_masses

    def site_term_of(self, prepared: None) -> float:
        return 2 * self.mass

    @property
    def definition(self) -> Hashable:
        return self.smearing, self.naik_epsilon, self.u0, self.boundary

    def prepare_links(self, U: GaugeField, precision: Type, form: Hashable) -> tuple[Phased, ...]:
        """Forces differentiate these. Products read them as `links` stores them."""
        return self._smeared(U, self.naik_epsilon)

    def _smeared(self, U: GaugeField, naik_epsilon: float) -> tuple[Phased, ...]:
        self._refuse_open()
        return phased(smear(U, self.smearing, naik_epsilon, self.u0), self.time_boundary.phases(self.boundary))

    def _exact_links(self, naik_epsilon: float) -> tuple[Stored, ...]:
        links = tuple(map(stored, self._smeared(self.U, naik_epsilon)))
        if not np.isfinite(links[0].matrices.norm2()[0]):
            raise InputError("a link is not finite, or its fat link is so near to singular that it has no projection")
        return links

    def _links_in(self, precision: Type, naik_epsilon: float) -> Any:
        if precision is F64:
            return self._exact_links(naik_epsilon)
        return in_precision(self.derived(self.shared, Staggered._links_in, F64, naik_epsilon), precision)

    def links(self, precision: Type, columns: int) -> Any:
        """They are smeared once, and rounded to the other precisions."""
        return self.derived(self.shared, Staggered._links_in, precision, self.naik_epsilon)

    def _compact_links(self, naik_epsilon: float) -> Any:
        fat, *long = self.derived(self.shared, Staggered._links_in, F16, naik_epsilon)
        bound = abs(naik_weight(naik_epsilon, self.u0)) or 1.0
        return fat, *(in_bytes(links, bound) for links in long)

    def compact_hopping(self) -> Hop:
        """H as far as a preconditioner needs it, for arithmetic in single precision."""
        if self.fastest is not F16:
            return self.hopping(F32, 1)
        return Hop(hop, self.derived(self.shared, Staggered._compact_links, self.naik_epsilon))

    def pending_bytes(self) -> float:
        kinds = {F64, F32, self.fastest}
        missing = {k for k in kinds if Recipe(Staggered._links_in, (k, self.naik_epsilon)) not in self.shared.items}
        lengths = 1 if self.smearing == "naive" else 2
        size = lengths * Form.WHOLE.value.components * sum(kind.bytes for kind in missing)
        smearing = (F64 in missing) * _SMEARING_FIELDS * COLOUR_MATRIX.components * F64.bytes
        return max(size, smearing) * self.lattice.local_volume

    def hop_squared(self, parity: int = ODD) -> LinearMap:
        """H†H = -H² on one parity. D†D is this plus 4 mass²."""
        return HopSquared(self, whole_number("parity", parity, most=1))

    @property
    def even_odd_shifted(self) -> Shifted | None:
        return Shifted(self.hop_squared(), 4 * self.mass**2, 1 / (4 * self.mass**2)) if self.mass else None
