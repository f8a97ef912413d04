"""Wick's theorem: the diagrams of <sink source†>, with equal ones joined."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, permutations, product
from typing import NamedTuple

from quarkstream.measure.distillation.operators import Hadron, Interpolator, Term

_CANCELLED = 1e-12


class Vertex(NamedTuple):
    hadron: Hadron  # without the names of its flavours
    at_source: bool


class Line(NamedTuple):
    """The perambulator of a quark, whose rows and columns are each at the source's time or at the sink's."""

    quark: str
    rows_at_source: bool
    columns_at_source: bool


class Step(NamedTuple):
    """A meson's matrix, if there is one, times the line that leaves it."""

    line: Line
    meson: tuple[Vertex, ...] = ()


Path = tuple[Step, ...]


class Baryons(NamedTuple):
    """Path j leads from quark `legs[j]` of the sink's baryon to quark j of the source's."""

    sink: Vertex
    source: Vertex
    legs: tuple[int, ...]
    paths: tuple[Path, ...]


class Diagram(NamedTuple):
    """The product of the traces of `loops`, and of any baryons."""

    loops: tuple[Path, ...]
    baryons: Baryons | None

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.loops + (self.baryons.paths if self.baryons else ())


class _Fermion(NamedTuple):
    flavour: str
    is_bar: bool
    vertex: int
    leg: int


def _fermions(hadrons: Term, sinks: int) -> list[_Fermion]:
    """In the order in which they stand. The source is an adjoint, which turns it round."""
    found = []
    for vertex, hadron in enumerate(hadrons):
        at_source = vertex >= sinks
        legs = [
            _Fermion(flavour, (hadron.is_meson and leg == 0) != at_source, vertex, leg)
            for leg, flavour in enumerate(hadron.flavours)
        ]
        found += legs[::-1] if at_source else legs
    return found


def _pairings(fermions: list[_Fermion]) -> Iterator[tuple[int, dict[_Fermion, _Fermion]]]:
    """Each way to give every quark an antiquark of its flavour, with the sign of bringing them together."""
    quarks, bars = (sorted(each for each in fermions if each.is_bar == wanted) for wanted in (False, True))
    if [each.flavour for each in quarks] != [each.flavour for each in bars]:
        return
    flavours, place = sorted({each.flavour for each in bars}), {each: i for i, each in enumerate(fermions)}
    for choice in product(*(permutations(each for each in bars if each.flavour == name) for name in flavours)):
        partner = dict(zip(quarks, (bar for some in choice for bar in some)))
        order = [place[each] for pair in partner.items() for each in pair]
        yield (-1) ** sum(a > b for a, b in combinations(order, 2)), partner


def _diagram(vertices: list[Vertex], partner: dict[_Fermion, _Fermion], quarks: Mapping[str, str]) -> Diagram:
    unvisited = {quark.vertex: quark for quark in partner if vertices[quark.vertex].hadron.is_meson}

    def follow(quark: _Fermion) -> tuple[Path, _Fermion]:
        """Through mesons, to a baryon or back to the start."""
        here, bar = vertices[quark.vertex], partner[quark]
        line = Line(quarks[quark.flavour], here.at_source, vertices[bar.vertex].at_source)
        rest, end = follow(unvisited.pop(bar.vertex)) if bar.vertex in unvisited else ((), bar)
        return (Step(line, (here,) * here.hadron.is_meson), *rest), end

    ends = {quark: follow(quark) for quark in partner if not vertices[quark.vertex].hadron.is_meson}
    baryons, loops = None, []
    if starts := sorted(ends, key=lambda quark: ends[quark][1].leg):
        sink, source = vertices[starts[0].vertex], vertices[ends[starts[0]][1].vertex]
        baryons = Baryons(sink, source, tuple(quark.leg for quark in starts), tuple(ends[quark][0] for quark in starts))
    while unvisited:
        loop, _ = follow(unvisited.popitem()[1])
        loops.append(min(loop[start:] + loop[:start] for start in range(len(loop))))
    return Diagram(tuple(sorted(loops)), baryons)


def diagrams(sink: Interpolator, source: Interpolator | None, quarks: Mapping[str, str]) -> dict[Diagram, complex]:
    """With their weights. `quarks` gives flavours that are the same quark one name, so that their diagrams join.

    Without a source, these are the diagrams of the sink's vacuum expectation value.
    """
    weights: defaultdict[Diagram, complex] = defaultdict(complex)
    largest = 0.0
    for (left, a), (right, b) in product(sink.terms.items(), source.terms.items() if source else [((), 1 + 0j)]):
        hadrons, weight = left + right, a * b.conjugate()
        largest = max(largest, abs(weight))
        vertices = [
            Vertex(hadron._replace(flavours=("",) * len(hadron.flavours)), place >= len(left))
            for place, hadron in enumerate(hadrons)
        ]
        for sign, partner in _pairings(_fermions(hadrons, len(left))):
            weights[_diagram(vertices, partner, quarks)] += sign * weight
    return {diagram: weight for diagram, weight in weights.items() if abs(weight) > _CANCELLED * largest}
