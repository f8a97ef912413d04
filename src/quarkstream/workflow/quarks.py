"""A job's quarks on one configuration: their sources, smearings and propagators."""

import zlib
from collections import defaultdict
from typing import Any

from quarkstream import gauge, measure
from quarkstream.dirac.wilson import WilsonClover, bare_mass
from quarkstream.io.load import Configuration
from quarkstream.lattice import Field, GaugeField
from quarkstream.solvers import SolveReport
from quarkstream.workflow.job import Job, LinkSmearing, Source

Position = tuple[int, int, int, int]


def _smear_links(U: GaugeField, how: LinkSmearing | None) -> GaugeField:
    if how is None:
        return U
    smear: Any = {"stout": gauge.stout_smear, "ape": gauge.ape_smear, "hyp": gauge.hyp_smear}[how.method]
    return smear(U, how.alpha or how.rho or how.factor or 0.0, how.steps, how.directions)


class Quarks:
    """One operator serves all masses and sources, and so does its multigrid set-up."""

    def __init__(self, job: Job, loaded: Configuration) -> None:
        self.job, self.lattice = job, loaded.U.lattice
        self.noise_stream = zlib.crc32(loaded.checksum.encode())  # new noise on each configuration, in any order
        U = gauge.fix_gauge(loaded.U, job.gauge_fixing) if job.gauge_fixing else loaded.U
        self.links = {how: _smear_links(U, how) for how in {smearing.links for smearing in job.smearing.values()}}
        # The lightest quark goes first, since its set-up suits the others.
        masses = sorted((bare_mass(quark.kappa, quark.mass), name) for name, quark in job.quarks.items())
        action = job.action
        D = WilsonClover(
            _smear_links(U, job.link_smearing),
            mass=masses[0][0],
            csw=(action.csw[0], action.csw[-1]),
            boundary=action.boundary,
            xi0=action.xi0,
            nu=action.nu,
        )
        self.operators = {name: D.with_mass(mass=m, twisted_mass=job.quarks[name].twisted_mass) for m, name in masses}
        self.reports: defaultdict[str, list[SolveReport]] = defaultdict(list)  # of the solves so far, by quark

    def is_boosted(self, smearing: str) -> bool:
        return smearing in self.job.smearing and any(self.job.smearing[smearing].momentum or ())

    def smear(self, field: Field, smearing: str, antiquark: bool = False) -> Field:
        """A meson conjugates its antiquark's line, so that line is smeared about the opposite momentum."""
        if smearing not in self.job.smearing:
            return field
        how = self.job.smearing[smearing]
        momentum = [-k if antiquark else k for k in how.momentum or (0, 0, 0)]
        return measure.gaussian_smear(field, self.links[how.links], how.width, how.steps, momentum=momentum)

    def _source(self, source: Source, position: Position) -> Field:
        if source.kind == "point":
            return measure.point_source(self.lattice, position)
        if source.kind == "wall":
            return measure.wall_source(self.lattice, position[3])
        seed = self.noise_stream << 32 | source.seed
        return measure.noise_source(self.lattice, position[3], seed=seed, hit=source.positions.index(position))

    def propagators(self, source: Source, position: Position, antiquark: bool = False) -> dict[str, Field]:
        smeared = self.smear(self._source(source, position), source.smearing, antiquark)
        return {quark: self._solve(quark, D, smeared) for quark, D in self.operators.items()}

    def sequential(self, quark: str, source: Field, smearing: str) -> Field:
        """Its line is reversed by gamma5-hermiticity, which flips a twisted mass."""
        D = self.operators[quark]
        flipped = D.with_mass(twisted_mass=-D.twisted_mass) if D.twisted_mass else D
        return self._solve(quark, flipped, self.smear(source, smearing))

    def _solve(self, quark: str, D: WilsonClover, source: Field) -> Field:
        solver = self.job.solver
        solution = D.solve(source, solver.tol, solver=solver.method, max_iterations=solver.max_iterations)
        assert D.last_solve is not None
        self.reports[quark].append(D.last_solve)
        return solution
