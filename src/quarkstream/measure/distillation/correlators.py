"""Matrices of correlators, from lists of operators."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import check_tol, whole_number
from quarkstream.devices import get_device
from quarkstream.dirac import Action
from quarkstream.dirac.distilled import Perambulator, basis_of, check_modes
from quarkstream.dirac.laplace_modes import LaplaceModes
from quarkstream.errors import InputError
from quarkstream.lattice import Boundary, GaugeField
from quarkstream.measure.distillation.elementals import baryon_elementals, meson_elementals
from quarkstream.measure.distillation.evaluation import Evaluation, bytes_needed
from quarkstream.measure.distillation.lines import QuarkLines, Solve
from quarkstream.measure.distillation.operators import Interpolator, check_operators
from quarkstream.measure.distillation.perambulators import check_links, describe_quark, perambulator
from quarkstream.measure.distillation.symmetries import check_channel, flavour_content
from quarkstream.measure.distillation.wick import Diagram, Line, Vertex, diagrams
from quarkstream.solvers.memory import require_memory

Weights = dict[Diagram, complex]
_WORKING_BYTES = 2**31  # of the products that are held at once


def channel_diagrams(
    sinks: Sequence[Interpolator],
    sources: Sequence[Interpolator] | None,
    quarks: Mapping[str, str],
    strict: bool,
    has_mirrors: bool,
) -> list[Weights]:
    """For each entry of the matrix, by rows. If `strict`, operators that cannot mix are refused."""
    rows = {f"operator {number}": each for number, each in enumerate(sinks)}
    columns = rows if sources is None else {f"source {number}": each for number, each in enumerate(sources)}
    check_flavours(rows | columns, quarks)
    if strict:
        check_channel(rows | columns, quarks, has_mirrors)
    entries = {(row, column): diagrams(rows[row], columns[column], quarks) for row, column in product(rows, columns)}
    for (row, column), entry in entries.items():
        if strict and not entry:
            raise InputError(f"{row} and {column} differ in isospin: all their diagrams cancel")
    return list(entries.values())


def check_flavours(operators: Mapping[str, Interpolator], known: Collection[str]) -> None:
    for name, operator in operators.items():
        if strange := sorted({each for hadron in operator.hadrons for each in hadron.flavours}.difference(known)):
            raise InputError(f"{name} has the flavour {strange[0]!r}, but the quarks are {', '.join(known)}")


def lines_of(entries: Iterable[Weights]) -> set[Line]:
    return {step.line for entry in entries for diagram in entry for path in diagram.paths for step in path}


class Distillation:
    """One configuration in a basis of Laplacian modes. It keeps the perambulators and elementals that it has made.

    `quarks` gives each flavour an action, or a list of perambulators. Flavours with the same object are one quark.
    `links` are those of the operators' derivatives. `tol` and the `options` go to the actions' `solve`.
    """

    def __init__(
        self,
        modes: LaplaceModes,
        quarks: Mapping[str, Action | Sequence[Perambulator]],
        links: GaugeField | None = None,
        tol: float = 1e-10,
        **options: Any,
    ) -> None:
        self.modes, self.links, self._options = check_modes(modes, "distillation"), links, options
        self.lattice, self.tol = modes.vectors.lattice, check_tol(tol)
        if not isinstance(quarks, Mapping) or not quarks:
            raise InputError('quarks must give each flavour an action or perambulators, as in {"u": D, "d": D}')
        if links is not None:
            check_links(modes, links, "the links of the derivatives")
        self.basis = basis_of(modes)
        self._quark = {name: next(first for first in quarks if quarks[first] is quarks[name]) for name in quarks}
        self._lines = {name: self._make_lines(name, quarks[name]) for name in dict.fromkeys(self._quark.values())}
        if len(opens := {lines.label.is_open for lines in self._lines.values()}) > 1:
            raise InputError("the quarks come from different gauge fields: some are open in time, and some are not")
        self.boundary = Boundary(self.lattice, "open" if opens.pop() else "periodic")
        self._elementals: dict[tuple[Any, Any], np.ndarray] = {}

    def _make_lines(self, name: str, given: Any) -> QuarkLines:
        if isinstance(given, list | tuple | np.ndarray):
            return QuarkLines.stored(name, given, self.basis)
        (slices, count, _), label = self.basis.shape, describe_quark(given, self.modes)
        return QuarkLines(name, label, (slices, 4, 4, count, count), self.solver(name, given))

    def solver(self, flavour: str, D: Action) -> Solve:
        """What makes the perambulators of a quark. A subclass may read them from files."""
        modes, tol, options = self.modes, self.tol, self._options  # a cycle through self would hold on to their memory
        return lambda time, is_adjoint: perambulator(D.adjoint if is_adjoint else D, modes, time, tol, **options)

    def perambulator(self, flavour: str, time: int) -> Perambulator:
        if flavour not in self._quark:
            raise InputError(f"there is no flavour {flavour!r}: the quarks are {', '.join(self._quark)}")
        return self._lines[self._quark[flavour]].whole(self._times(time)[0])

    def _times(self, times: Any) -> list[int]:
        times = self.boundary.source_time if times is None else times
        listed = [whole_number("a source time", time, most=self.boundary.slices - 1) for time in np.ravel(times)]
        if not listed:
            raise InputError("times must hold at least one source time")
        for time in listed:
            self.boundary.check_quark_time("the source", time)
        return listed

    def correlators(
        self,
        operators: Sequence[Interpolator],
        times: int | Sequence[int] | None = None,
        *,
        sources: Sequence[Interpolator] | None = None,
        strict: bool = True,
    ) -> np.ndarray:
        """<operator_i(t) operator_j(time)†>, with axes [source time if there is a list, i, j, t].

        t counts from the source, but on an open field it is the lattice's time. `sources` replaces the operators j.
        Operators that cannot mix are refused, unless `strict` is off.
        """
        sinks, listed = check_operators(operators), self._times(times)
        sources = None if sources is None else check_operators(sources, "source")
        has_mirrors = all(lines.label.is_gamma5_hermitian for lines in self._lines.values())
        has_mirrors &= not np.imag(self.modes.boundary).round(12).any()
        entries = channel_diagrams(sinks, sources, self._quark, strict, has_mirrors)
        values = self._evaluate(entries, listed).reshape(len(listed), len(sinks), -1, self.boundary.slices)
        for matrix, time in zip(values, listed) if not self.boundary.is_open else ():
            matrix[..., :time] *= np.reshape([self._time_phase(sink) for sink in sinks], (-1, 1, 1))
            matrix[...] = np.roll(matrix, -time, axis=-1)
        return values if times is not None and np.ndim(times) else values[0]

    def expectations(self, operators: Sequence[Interpolator]) -> np.ndarray:
        """<operator(t)>, with axes [operator, lattice time]: what a channel that holds the vacuum has to subtract."""
        listed = check_operators(operators)
        check_flavours({f"operator {number}": each for number, each in enumerate(listed)}, self._quark)
        return np.asarray(self._evaluate([diagrams(each, None, self._quark) for each in listed], [])[0])

    def _time_phase(self, operator: Interpolator) -> complex:
        """What it gains once round the lattice."""
        content = flavour_content(next(iter(operator.terms)))
        return complex(prod(self._lines[self._quark[name]].label.time_phase ** n for name, n in content.items()))

    def _make_elementals(self, wanted: Collection[Diagram]) -> None:
        vertices = {each for diagram in wanted for path in diagram.paths for step in path for each in step.meson}
        vertices |= {each for diagram in wanted if diagram.baryons for each in diagram.baryons[:2]}
        lacking = {(each.hadron.derivative, each.hadron.momentum) for each in vertices}.difference(self._elementals)
        # Derivatives that are wanted at the same momenta are made together, and share their products.
        groups: dict[tuple[bool, tuple[Any, ...]], list[Any]] = {}
        for derivative in sorted({derivative for derivative, _ in lacking}, key=repr):
            momenta = tuple(sorted(momentum for other, momentum in lacking if other == derivative))
            groups.setdefault((isinstance(derivative, str), momenta), []).append(derivative)
        for (is_meson, momenta), derivatives in groups.items():
            made = (meson_elementals if is_meson else baryon_elementals)(self.modes, momenta, derivatives, self.links)
            self._elementals.update(zip(product(derivatives, momenta), (each for some in made[:] for each in some)))

    def _prepare(self, entries: Sequence[Weights], wanted: Collection[Diagram], times: Sequence[int]) -> int:
        """Everything that can fail comes before the first solve. It gives the sink times to evaluate at once."""
        lines, count = lines_of(entries), self.modes.vectors.columns
        lacking = [(quark, each) for quark in self._lines.values() for each in quark.lacking(lines, times)]
        per_time, fixed = bytes_needed(wanted, count)
        together = min(max(_WORKING_BYTES // per_time, 1), ceil(self.boundary.slices / self.lattice.ranks.size))
        require_memory(self.lattice, fixed + together * per_time, f"contracting {count} vectors")
        if (size := 16 * sum(prod(quark.shape) for quark, _ in lacking)) > _WORKING_BYTES:
            get_device("cpu").require(size, f"holding {len(lacking)} perambulators")
        self._make_elementals(wanted)
        for quark, (time, is_adjoint) in lacking:
            quark.whole(time, is_adjoint)
        for line in sorted(line for line in lines if line[1:] == (False, False)):
            self._lines[line.quark].within_slices()  # all ranks solve together
        return together

    def _evaluation(self, time: int, sinks: slice) -> Evaluation:
        def elemental(vertex: Vertex) -> np.ndarray:
            values = self._elementals[vertex.hadron.derivative, vertex.hadron.momentum]
            return values[time : time + 1] if vertex.at_source else values[sinks]

        def line(line: Line) -> np.ndarray:
            return self._lines[line.quark].values(line, time, sinks)

        return Evaluation(self.lattice.device, sinks.stop - sinks.start, line, elemental)

    def _evaluate(self, entries: Sequence[Weights], times: Sequence[int]) -> np.ndarray:
        """[source time, entry, lattice time]. The ranks share out the work."""
        wanted = dict.fromkeys(diagram for entry in entries for diagram in entry)
        together, ranks, living = self._prepare(entries, wanted, times), self.lattice.ranks, self.boundary.quark_times
        values = np.zeros((len(times) or 1, len(entries), self.boundary.slices), complex)
        pieces = list(product(enumerate(times or [0]), living[::together]))[ranks.rank :: ranks.size]
        for done, ((place, time), first) in enumerate(pieces, 1):
            sinks = slice(first, min(first + together, living.stop))
            found = self._evaluation(time, sinks).values(wanted)
            for row, entry in zip(values[place], entries):
                row[sinks] = sum(weight * found[diagram] for diagram, weight in entry.items())
            progress.report("contracting", done / len(pieces))
        return np.asarray(ranks.sum(values))
