"""How the even-odd operator of any action changes with the links. It differentiates the code that makes it."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Program, Scalars
from quarkstream.dirac.action import Action
from quarkstream.dirac.stencil import Hop, Masked, Multiple, apply_hop
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.ir import F64
from quarkstream.kernel.numbers import Real
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import EVEN, ODD, Field, blas, gradient
from quarkstream.lattice.boundary import SliceWeights
from quarkstream.lattice.tape import Tape


@Kernel
def apply_site_term(x: Site, psi: TracedArray, out: TracedArray, term: Any, adjoint: bool, factor: Any) -> None:
    out[x] = term.apply(x, psi[x], adjoint) * factor


@Kernel
def _hop_overlap(x: Site, Y: TracedArray, hop: Hop, X: TracedArray, factor: Any, total: TracedArray) -> None:
    total.accumulate(inner(Y[x] * factor, hop.at(x, X)).real)


@Kernel
def _site_overlap(x: Site, Y: TracedArray, term: Any, Z: TracedArray, total: TracedArray) -> None:
    total.accumulate(inner(Y[x], term.apply(x, Z[x])).real)


@Kernel
def _log_determinant(x: Site, term: Any, element: Element, mask: SliceWeights, weight: Any, total: TracedArray) -> None:
    """Gaussian elimination without pivoting, as for the inverse. Entries that are always zero cost nothing."""
    size, square = element.components // 2, 1
    rows = np.array([term.apply(x, unit.reshape(element.shape)).ravel() for unit in np.eye(size)])
    for k in range(size):
        pivot = rows[k, k]
        square = square * (pivot.real * pivot.real + pivot.imag * pivot.imag)
        for row in range(k + 1, size):
            if isinstance(rows[row, k].real, Real) or isinstance(rows[row, k].imag, Real) or rows[row, k] != 0:
                rows[row, k + 1 :] -= rows[k, k + 1 :] * (rows[row, k] / pivot)
    total.accumulate(np.log(square) * (mask.at(x) * weight * 0.5))


def log_determinant(D: Action) -> float:
    """log |det A|, over all sites on which quarks live."""
    total = Scalars(D.U.device)
    _log_determinant(D.site_term, D.element, D.space.mask, 1.0, total, over=D.lattice.sites, precision=F64)
    return float(total.get()[0])


def divided(D: Action, y: Field) -> Field:
    """A†⁻¹ y."""
    apply_site_term(y, out := y.like(), Masked(D.site_inverse(F64), D.space.mask), True, -1 / D.hop_factor)
    return out


def _accumulate(x: Site, part: np.ndarray, out: TracedArray) -> None:
    out[x] = out[x] + part


class Variation:
    """Adds up gradients in what D prepares from its links, for D and its other masses. `backward` takes them on."""

    def __init__(self, D: Action) -> None:
        self._device, self._U = D.U.device, D.U
        with self._device.record() as self._prepare:
            with self._device.record() as links:
                self._links = D.prepare_links(D.U, F64, D.plain_form)
            with self._device.record() as site:
                self._site = D.prepare_site(D.U)
            links()
            site()
        varying = Tape(self._prepare).varying([D.U])[-1]
        self._makers = {
            field: program
            for item, program in ((self._links, links), (self._site, site))
            for field in _fields(item)
            if field in varying
        }
        self.has_site_term = not varying.isdisjoint(_fields(self._site))
        self._gradients = {field: field.like() for field in self._makers}
        self._programs: dict[Hashable, tuple[Program, list[Program]]] = {}
        self._vectors: dict[int, list[Field]] = {}
        self._made: set[Program] = set()

    def backward(self, into: Mapping[Buffer, Any]) -> Program:
        """The program that carries the sum on to D.U. `into` is that of `gradient`."""
        return gradient(self._prepare, self._gradients, into)  # type: ignore[arg-type]

    def clear(self) -> None:
        """Start a new sum, perhaps on new links."""
        self._made.clear()
        for field in self._gradients.values():
            blas.clear(field)

    def add_product(self, D: Action, weight: float, y: Field, x: Field) -> None:
        """`weight` Re y† A dM x, for fields on odd sites, summed over their columns.

        That is Y† (hop_factor dH X + dA B H X), where X and Y extend x and y so that D X and D† Y vanish on even sites.
        """
        if x.columns not in self._vectors:
            self._vectors[x.columns] = [D.space.vector(F64, x.columns) for _ in range(2 + self.has_site_term)]
        X, Y, *Z = self._vectors[x.columns]
        even, odd = D.lattice.parity[EVEN], D.lattice.parity[ODD]
        blas.copy(X, x, over=odd)
        apply_site_term(y, Y, Multiple(float(weight)), False, 1)

        def extension() -> Program:
            hop, inverse = D.hopping(F64, x.columns), Masked(D.site_inverse(F64), D.space.mask)
            with self._device.record() as program:
                apply_hop(X, hop, X, False, inverse, over=even)
                apply_hop(Y, hop, Y, True, inverse, over=even)
                if Z:
                    blas.copy(Z[0], X, over=even)
                    apply_hop(Z[0], hop, X, False, inverse, over=odd)
            return program

        D.update(thorough=False)
        D.workspace(("extension", X), 0, extension)()
        term, own_hop = D.site_term_of(self._site), D.hopping_with(self._links)

        def overlaps() -> list[Scalars]:
            totals = [Scalars(self._device, x.columns) for _ in range(1 + len(Z))]
            _hop_overlap(Y, own_hop, X, float(D.hop_factor), totals[0])
            if Z:
                _site_overlap(Y, term, Z[0], totals[1])
            return totals

        self._add((own_hop, term if Z else None, x.columns), overlaps)

    def add_log_determinant(self, D: Action, weight: float) -> None:
        """The gradient of `weight` log |det A|."""
        term = D.site_term_of(self._site)

        def logarithm() -> list[Scalars]:
            total = Scalars(self._device)
            _log_determinant(term, D.element, D.space.mask, float(weight), total, over=D.lattice.sites, precision=F64)
            return [total]

        self._add((term, weight), logarithm)

    def _add(self, key: tuple[Any, ...], launch: Callable[[], list[Scalars]]) -> None:
        if key not in self._programs:
            with self._device.record() as forward:
                totals = launch()
            program = gradient(forward, totals, {field: (_accumulate, out) for field, out in self._gradients.items()})
            # What is linear in the prepared fields has a gradient that does not read them.
            read = {field for entry in Tape(program).entries for field in entry.reads}
            self._programs[key] = program, list({self._makers[field]: None for field in self._makers if field in read})
        program, needed = self._programs[key]
        for maker in needed:
            if maker not in self._made:
                maker()
                self._made.add(maker)
        program()


def _fields(item: Any) -> Iterator[Buffer]:
    if isinstance(item, Field):
        yield item
    elif isinstance(item, tuple | list):
        for part in item:
            yield from _fields(part)
