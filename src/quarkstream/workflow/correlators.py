"""A job's two- and three-point functions on one configuration."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from quarkstream import measure
from quarkstream.io.load import Configuration
from quarkstream.lattice import Field
from quarkstream.workflow.hadrons import NUCLEONS, gamma_pairs
from quarkstream.workflow.job import Job, ThreePoint
from quarkstream.workflow.quarks import Position, Quarks
from quarkstream.workflow.results import Record

Rows = Iterator[tuple[str, Any]]  # a dataset, and its entry for one position of a source


def measure_correlators(job: Job, loaded: Configuration) -> Record:
    quarks, rows = Quarks(job, loaded), defaultdict(list)
    for name, source in job.sources.items():
        for position in source.positions:
            for key, value in _Origin(quarks, name, position).rows():
                rows[key].append(value)
    record = {key: np.array(values) for key, values in rows.items()}
    for key in rows:
        if key.startswith("positions/"):
            record[key.replace("positions", "correlators", 1)] = record[key].real.mean(axis=0)
    for key, group in (("residual", "residuals/"), ("iterations", "iterations/")):
        record[f"configurations/{key}"] = max(max(row) for name, row in rows.items() if name.startswith(group))
    return record


class _Origin:
    """The propagators from one position of the source `name`."""

    def __init__(self, quarks: Quarks, name: str, position: Position) -> None:
        self.job, self.quarks, self.name, self.position = quarks.job, quarks, name, position
        self.source = self.job.sources[name]
        quarks.reports.clear()
        self.lines = self.antilines = quarks.propagators(self.source, position)
        if quarks.is_boosted(self.source.smearing) and self.job.hadrons_from(name) - NUCLEONS.keys():
            self.antilines = quarks.propagators(self.source, position, antiquark=True)

    def rows(self) -> Rows:
        for sink in self.source.sinks:
            for hadron, flavours, values in self._two_points(sink):
                for momentum, value in zip(self.job.measure.momenta, values):
                    moving = ".p{}_{}_{}".format(*momentum) * any(momentum)
                    yield f"positions/{hadron}.{'-'.join(flavours)}.{self.name}.{sink}{moving}", value
        for name, wanted in self.job.three_points_from(self.name).items():
            yield from self._three_points(name, wanted)
        for quark, reports in self.quarks.reports.items():
            yield f"residuals/{quark}.{self.name}", max(report.residual for report in reports)
            yield f"iterations/{quark}.{self.name}", max(report.iterations for report in reports)

    def _two_points(self, sink: str) -> Iterator[tuple[str, tuple[str, ...], np.ndarray]]:
        """Each hadron, its quarks, and its correlator [momentum, time]."""
        hadrons, momenta, origin = self.job.measure.hadrons, self.job.measure.momenta, self.position
        mesons = {hadron: gamma_pairs(hadron) for hadron in hadrons if hadron not in NUCLEONS}
        S = anti = {quark: self.quarks.smear(line, sink) for quark, line in self.lines.items()}
        if mesons and (self.antilines is not self.lines or self.quarks.is_boosted(sink)):
            anti = {quark: self.quarks.smear(line, sink, antiquark=True) for quark, line in self.antilines.items()}
        for first, second in combinations_with_replacement(sorted(S), 2) if mesons else ():
            gammas = [pair for pairs in mesons.values() for pair in pairs]
            values = iter(measure.mesons(anti[first], S[second], gammas, momenta=momenta, origin=origin))
            for hadron, pairs in mesons.items():
                yield "".join(hadron.split()), (first, second), np.mean([next(values) for _ in pairs], axis=0)
        nucleons = {hadron: NUCLEONS[hadron] for hadron in hadrons if hadron in NUCLEONS}
        for up, down in product(S, repeat=2) if nucleons else ():
            boundary, projectors = self.job.action.boundary[3], list(nucleons.values())
            found = measure.nucleon(S[up], S[down], projectors, momenta=momenta, origin=origin, time_boundary=boundary)
            for hadron, value in zip(nucleons, found):
                yield hadron, (up, up, down), value

    def _three_points(self, name: str, wanted: ThreePoint) -> Rows:
        """For each line that the current can strike, an array [separation, current, momentum, time]."""
        is_nucleon, line = wanted.hadron in NUCLEONS, self.lines[wanted.quark]
        spectator = self.quarks.smear(line if is_nucleon else self.antilines[wanted.quark], wanted.sink, not is_nucleon)

        def at(separation: int, flavour: str) -> np.ndarray:
            source = self._sequential_source(wanted, spectator, separation, flavour)
            sequential = self.quarks.sequential(wanted.quark, source, wanted.sink)
            return measure.three_point(sequential, line, wanted.currents, momenta=wanted.momenta, origin=self.position)

        for flavour in ("up", "down") if is_nucleon else ("quark",):
            yield f"three_point/{name}.{flavour}", [at(separation, flavour) for separation in wanted.separations]

    def _sequential_source(self, wanted: ThreePoint, spectator: Field, separation: int, flavour: str) -> Field:
        time = (self.position[3] + separation) % spectator.lattice.dims[3]
        sink: dict[str, Any] = {"momentum": wanted.sink_momentum, "origin": self.position}
        if wanted.hadron not in NUCLEONS:
            return measure.meson_sequential_source(spectator, time, *gamma_pairs(wanted.hadron)[0], **sink)
        projector, boundary = wanted.projector or NUCLEONS[wanted.hadron], self.job.action.boundary[3]
        return measure.nucleon_sequential_source(
            spectator, spectator, time, flavour, projector, time_boundary=boundary, **sink
        )
