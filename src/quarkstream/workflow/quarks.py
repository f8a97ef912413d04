"""A job's quarks on one configuration: their sources, smearings and propagators. Each is made on demand."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from quarkstream import gauge, measure
from quarkstream.io.load import Configuration
from quarkstream.lattice import Field, GaugeField
from quarkstream.measure.domain_wall import WardIdentity
from quarkstream.solvers import SolveReport
from quarkstream.workflow.actions import Operator, Operators, Quark
from quarkstream.workflow.job import Job, Loose
from quarkstream.workflow.kept import Kept, Line
from quarkstream.workflow.links import LinkSmearing, smear_links


class Quarks:
    def __init__(self, job: Job, loaded: Configuration) -> None:
        self.job, self.loaded, self.lattice = job, loaded, loaded.U.lattice
        self.noise_stream = zlib.crc32(loaded.checksum.encode())  # new noise on each configuration, in any order
        self.reports: defaultdict[str, list[SolveReport]] = defaultdict(list)  # of the solves so far, by quark
        self._smeared_links: dict[LinkSmearing | None, GaugeField] = {}

    @cached_property
    def U(self) -> GaugeField:
        """In the job's gauge."""
        return gauge.fix_gauge(self.loaded.U, self.job.gauge_fixing) if self.job.gauge_fixing else self.loaded.U

    @cached_property
    def _operators(self) -> Operators:
        return Operators(self.U, self.job.action.boundary)

    def operator(self, quark: str) -> Operator:
        return self._operators[self.job.flavours[quark]]

    def links(self, how: LinkSmearing | None) -> GaugeField:
        if how not in self._smeared_links:
            self._smeared_links[how] = smear_links(self.U, how)
        return self._smeared_links[how]

    def smear(self, field: Field, smearing: str, mirrored: bool = False) -> Field:
        """A meson conjugates its antiquark's line, so that line is smeared about the opposite momentum."""
        if smearing not in self.job.smearing:
            return field
        how = self.job.smearing[smearing]
        return measure.gaussian_smear(
            field,
            self.links(how.links),
            how.width,
            how.steps,
            momentum=[-k if mirrored else k for k in how.momentum or (0, 0, 0)],
            boundary=self.job.action.boundary,
            allow_unstable=how.allow_unstable,
        )

    def source(self, line: Line) -> Field:
        source, (site, hit) = self.job.sources[line.source], line.position
        make = self.job.quarks[line.quark].kind.source
        field = make(self.lattice, source.kind, site, self.noise_stream << 32 | source.seed, hit)
        return self.smear(field, source.smearing, line.is_mirrored)

    def propagators(self, lines: Iterable[Line]) -> dict[Line, Field]:
        """Kept ones are read. The lightest quark is solved first, since its set-up suits the others."""
        found: dict[Line, Field] = {}
        sources: dict[Line, Field] = {}
        for line in sorted(
            set(lines), key=lambda line: (line.is_mirrored, self.job.flavours[line.quark].bare_mass, line)
        ):
            source, kept = self.job.sources[line.source], Kept(self.job, self.loaded.checksum, line)
            if stored := kept.load(self.lattice.device):
                found[line] = stored[0]
                self.reports[line.quark].append(stored[1])
                continue
            if (shared := line._replace(quark=self.job.quarks[line.quark].kind.element)) not in sources:
                sources.clear()
                sources[shared] = self.source(line)
            found[line] = self.solve(line.quark, sources[shared], source.loose if line.is_loose else None)
            if source.keep:
                kept.save(found[line], self.reports[line.quark][-1])
        return found

    def solve(self, quark: str, source: Field, loose: Loose | None = None, is_reversed: bool = False) -> Field:
        """A line that gamma5-hermiticity will reverse has the opposite twisted mass."""
        flavour: Quark = self.job.flavours[quark]
        if is_reversed and flavour.twisted_mass:
            flavour = replace(flavour, twisted_mass=-flavour.twisted_mass)
        D = self._operators[flavour]
        solution: Field = D.solve(source, **self._options(flavour, loose))
        self.reports[quark].append(D.last_solve)
        return solution

    def _options(self, flavour: Quark, loose: Loose | None) -> dict[str, Any]:
        tol, method = (loose.tol, loose.method) if loose else (flavour.tol, self.job.solver.method)
        return {"tol": tol, "solver": method, "max_iterations": self.job.solver.max_iterations}

    def ward_identity(self, line: Line, origin: Sequence[int]) -> WardIdentity:
        D, source = self.operator(line.quark), self.job.sources[line.source]
        options = self._options(self.job.flavours[line.quark], source.loose if line.is_loose else None)
        ward = measure.ward_identity(D, self.source(line), origin=origin, **options)
        self.reports[line.quark].append(D.last_solve)
        if source.keep:
            Kept(self.job, self.loaded.checksum, line).save(ward.propagator, D.last_solve)
        return ward
