"""Computes the two- and three-point functions that a configuration lacks, one position of a source at a time."""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np

from quarkstream import measure
from quarkstream.lattice import Field
from quarkstream.workflow import staggered
from quarkstream.workflow.correlators import WARD, Pass, Tag, domain_wall_quarks, kept_files, passes, struck_lines, tags
from quarkstream.workflow.hadrons import NUCLEONS, families_of, gamma_pairs, is_meson
from quarkstream.workflow.job import ThreePoint
from quarkstream.workflow.kept import Line
from quarkstream.workflow.positions import Position, positions
from quarkstream.workflow.quarks import Quarks
from quarkstream.workflow.record import Sheet


def measure_correlators(quarks: Quarks, sheet: Sheet) -> None:
    job = quarks.job
    for solves in passes(job):
        holes = {tag: sheet.missing(f"{solves.prefix}positions/{tag}") for tag in tags(job, solves.source)}
        places = list(enumerate(positions(job.sources[solves.source], sheet.record)[: solves.length]))
        # Solvers learn as they go, so the loose solves that get corrected must not always be the first.
        for place, position in sorted(places, key=lambda place: place[1]) if solves.is_loose else places:
            _Origin(quarks, sheet, solves, place, position).fill([tag for tag in holes if holes[tag][place]])


class _Origin:
    """The propagators from one position of a source."""

    def __init__(self, quarks: Quarks, sheet: Sheet, solves: Pass, place: int, position: Position) -> None:
        self.quarks, self.sheet, self.solves, self.place, self.position = quarks, sheet, solves, place, position
        self.job, self.source = quarks.job, quarks.job.sources[solves.source]
        x, y, z, t = position.site
        self.origin = (x, y, z, 0 if sheet.record["configurations/boundary"] == "open" else t)
        self.fields: dict[Line, Field] = {}

    def fill(self, wanted: list[Tag]) -> None:
        self.quarks.reports.clear()
        (self._staggered if staggered.is_staggered(self.job) else self._with_spin)(wanted)
        for quark, reports in self.quarks.reports.items():
            for group, worst in (
                ("residuals", max(report.residual for report in reports)),
                ("iterations", max(report.iterations for report in reports)),
            ):
                self.sheet.raise_to(f"{self.solves.prefix}{group}/{quark}.{self.solves.source}", (self.place,), worst)

    def _staggered(self, wanted: list[Tag]) -> None:
        line = Line(next(iter(self.job.quarks)), self.solves.source, self.position, self.solves.is_loose)
        for tag, value in staggered.two_points(self.quarks, line, wanted):
            self.sheet.put(f"{self.solves.prefix}positions/{tag}", (self.place,), value)

    def _with_spin(self, wanted: list[Tag]) -> None:
        sequential = self._missing_three_points()
        lines = [line for tag in wanted for line in self._lines(tag.hadron, tag.quarks)]
        lines += [line for _, table, _, _ in sequential for line in self._lines(table.hadron, (table.quark,) * 2)]
        kept = kept_files(self.job, self.quarks.loaded.checksum, self.solves, self.position)
        if kept:
            lines += self.quarks.lattice.ranks.broadcast([line for line, path in kept.items() if not path.exists()])
        self.fields = self._with_ward_identities()
        self.fields |= self.quarks.propagators(line for line in lines if line not in self.fields)
        for sink in self.source.sinks:
            self._two_points([tag for tag in wanted if tag.sink == sink], sink)
        self._three_points(sequential)

    def _with_ward_identities(self) -> dict[Line, Field]:
        """The propagators of those that are missing. No kept propagator holds the fifth dimension."""
        found = {}
        for quark in domain_wall_quarks(self.job):
            key = f"{self.solves.prefix}positions/{WARD}{quark}.{self.solves.source}"
            if self.sheet.missing(key)[self.place]:
                line = Line(quark, self.solves.source, self.position, self.solves.is_loose)
                found[line], *correlators = self.quarks.ward_identity(line, self.origin)
                self.sheet.put(key, (self.place,), np.array(correlators))
        return found

    def _lines(self, hadron: str, flavours: tuple[str, ...]) -> list[Line]:
        is_mirrored = is_meson(hadron) and self.job.is_boosted(self.source.smearing)
        return [
            Line(quark, self.solves.source, self.position, self.solves.is_loose, is_mirrored and place == 0)
            for place, quark in enumerate(flavours)
        ]

    def _two_points(self, wanted: list[Tag], sink: str) -> None:
        together, smeared = defaultdict(list), dict[tuple[Line, bool], Field]()
        for tag in wanted:
            element = self.job.quarks[tag.quarks[0]].kind.element
            together[families_of(tag.hadron)[element].contract, tag.quarks].append(tag)
        for (contract, flavours), some in together.items():
            hadrons, momenta = (
                list(dict.fromkeys(each)) for each in zip(*((tag.hadron, tag.momentum) for tag in some))
            )
            is_mirrored = is_meson(hadrons[0]) and self.job.is_boosted(sink)
            ends = [(line, is_mirrored and place == 0) for place, line in enumerate(self._lines(hadrons[0], flavours))]
            for line, mirrored in ends:
                if (line, mirrored) not in smeared:
                    smeared[line, mirrored] = self.quarks.smear(self.fields[line], sink, mirrored)
            fields, time_boundary = [smeared[end] for end in ends], self.job.action.boundary[3]
            values = dict(zip(hadrons, contract(hadrons, fields, time_boundary, momenta=momenta, origin=self.origin)))
            for tag in some:
                value = values[tag.hadron][momenta.index(tag.momentum)]
                self.sheet.put(f"{self.solves.prefix}positions/{tag}", (self.place,), value.astype(complex))

    def _missing_three_points(self) -> list[tuple[str, ThreePoint, str, int]]:
        """For each sequential solve: its dataset, its table, the line that is struck, and the separation's place."""
        return [
            (key, table, struck, row)
            for name, table in self.job.three_points_from(self.solves.source).items()
            for struck in struck_lines(table)
            for key in [f"{self.solves.prefix}three_point/{name}.{struck}"]
            for row, holes in enumerate(self.sheet.missing(key)[self.place])
            if holes.any()
        ]

    def _three_points(self, wanted: list[tuple[str, ThreePoint, str, int]]) -> None:
        spectators: dict[ThreePoint, Field] = {}
        for key, table, struck, row in wanted:
            first, line = (self.fields[line] for line in self._lines(table.hadron, (table.quark,) * 2))
            if table not in spectators:
                spectators = {table: self.quarks.smear(first, table.sink, table.hadron not in NUCLEONS)}
            source = self._sequential_source(table, spectators[table], table.separations[row], struck)
            loose = self.source.loose if self.solves.is_loose else None
            sequential = self.quarks.solve(table.quark, self.quarks.smear(source, table.sink), loose, is_reversed=True)
            values = measure.three_point(sequential, line, table.currents, momenta=table.momenta, origin=self.origin)
            for index in product(*map(range, values.shape[:2])):
                self.sheet.put(key, (self.place, row, *index), values[index])

    def _sequential_source(self, wanted: ThreePoint, spectator: Field, separation: int, flavour: str) -> Field:
        time = (self.position.site[3] + separation) % spectator.lattice.dims[3]
        sink: dict[str, Any] = {"momentum": wanted.sink_momentum, "origin": self.origin}
        if wanted.hadron not in NUCLEONS:
            return measure.meson_sequential_source(spectator, time, *gamma_pairs(wanted.hadron)[0], **sink)
        projector, boundary = wanted.projector or NUCLEONS[wanted.hadron], self.job.action.boundary[3]
        return measure.nucleon_sequential_source(
            spectator, spectator, time, flavour, projector, time_boundary=boundary, **sink
        )
