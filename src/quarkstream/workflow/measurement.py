"""What a job computes on one configuration."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from quarkstream import gauge, measure
from quarkstream.arguments import show_dims
from quarkstream.dirac.wilson import WilsonClover, bare_mass
from quarkstream.errors import InputError
from quarkstream.io.load import Configuration
from quarkstream.lattice import Field, GaugeField, Lattice
from quarkstream.workflow.job import NUCLEONS, Flow, Job, LinkSmearing, Source, gamma_pairs
from quarkstream.workflow.results import Record

Position = tuple[int, int, int, int]


def check_positions(job: Job, dims: tuple[int, ...]) -> None:
    for name, source in job.sources.items():
        for position in source.positions:
            if any(coordinate >= extent for coordinate, extent in zip(position, dims)):
                raise InputError(f"[sources.{name}]: position {list(position)} lies outside {show_dims(dims)}")


def require_memory(job: Job, lattice: Lattice) -> None:
    """A lower bound: the links in their forms, a propagator for each quark, the source and a residual."""
    size = 3 * 576 + 2304 * (len(job.quarks) + 2) * bool(job.quarks)
    lattice.device.require(size * lattice.local_volume, f"this job on a lattice of {lattice}")


def measure_configuration(job: Job, loaded: Configuration) -> Record:
    record: Record = {
        "configurations/format": loaded.header.format,
        "configurations/dims": loaded.header.dims,
        "configurations/checksum": loaded.checksum,
        "configurations/plaquette": loaded.plaquette,
    }
    if job.flow:
        record |= _flow(loaded.U, job.flow)
    if job.quarks:
        record |= _Hadrons(job, loaded).measure()
    return record


def _flow(U: GaugeField, flow: Flow) -> Record:
    result = gauge.gradient_flow(U, flow.step, flow.until, flow.action, flow.measure_every)
    values = {key: getattr(result, key) for key in ("time", "energy", "charge", "t0", "w0")}
    return {f"flow/{key}": np.nan if value is None else value for key, value in values.items()}


def _smear_links(U: GaugeField, how: LinkSmearing | None) -> GaugeField:
    if how is None:
        return U
    smear: Any = {"stout": gauge.stout_smear, "ape": gauge.ape_smear, "hyp": gauge.hyp_smear}[how.method]
    return smear(U, how.alpha or how.rho or how.factor or 0.0, how.steps, how.directions)


class _Hadrons:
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
        self.rows: defaultdict[str, list[Any]] = defaultdict(list)  # an entry for each position of a source

    def measure(self) -> Record:
        for name, source in self.job.sources.items():
            for position in source.positions:
                self._measure_at(name, source, position)
        record = {key: np.array(rows) for key, rows in self.rows.items()}
        for key in self.rows:
            if key.startswith("positions/"):
                record[key.replace("positions", "correlators", 1)] = record[key].real.mean(axis=0)
        for key, group in (("residual", "residuals/"), ("iterations", "iterations/")):
            record[f"configurations/{key}"] = max(max(row) for name, row in self.rows.items() if name.startswith(group))
        return record

    def _smear(self, field: Field, name: str) -> Field:
        if name not in self.job.smearing:
            return field
        smearing = self.job.smearing[name]
        return measure.gaussian_smear(field, self.links[smearing.links], smearing.width, smearing.steps)

    def _source(self, source: Source, position: Position) -> Field:
        if source.kind == "point":
            return measure.point_source(self.lattice, position)
        if source.kind == "wall":
            return measure.wall_source(self.lattice, position[3])
        seed = self.noise_stream << 32 | source.seed
        return measure.noise_source(self.lattice, position[3], seed=seed, hit=source.positions.index(position))

    def _solve(self, name: str, source: Field) -> dict[str, Field]:
        solver, propagators = self.job.solver, {}
        for quark, D in self.operators.items():
            propagators[quark] = D.solve(source, solver.tol, solver=solver.method, max_iterations=solver.max_iterations)
            report = D.last_solve
            assert report is not None
            self.rows[f"residuals/{quark}.{name}"].append(report.residual)
            self.rows[f"iterations/{quark}.{name}"].append(report.iterations)
        return propagators

    def _measure_at(self, name: str, source: Source, position: Position) -> None:
        propagators = self._solve(name, self._smear(self._source(source, position), source.smearing))
        for sink in source.sinks:
            smeared = {quark: self._smear(S, sink) for quark, S in propagators.items()}
            for hadron, quarks, values in self._contract(smeared, position):
                for momentum, value in zip(self.job.measure.momenta, values):
                    moving = ".p{}_{}_{}".format(*momentum) * any(momentum)
                    self.rows[f"positions/{hadron}.{'-'.join(quarks)}.{name}.{sink}{moving}"].append(value)
            del smeared

    def _contract(self, S: dict[str, Field], origin: Position) -> Iterator[tuple[str, tuple[str, ...], np.ndarray]]:
        """Each hadron, its quarks, and its correlator [momentum, time]."""
        hadrons, momenta = self.job.measure.hadrons, self.job.measure.momenta
        mesons = {hadron: gamma_pairs(hadron) for hadron in hadrons if hadron not in NUCLEONS}
        for first, second in combinations_with_replacement(sorted(S), 2) if mesons else ():
            gammas = [pair for pairs in mesons.values() for pair in pairs]
            values = iter(measure.mesons(S[first], S[second], gammas, momenta=momenta, origin=origin))
            for hadron, pairs in mesons.items():
                yield "".join(hadron.split()), (first, second), np.mean([next(values) for _ in pairs], axis=0)
        nucleons = {hadron: NUCLEONS[hadron] for hadron in hadrons if hadron in NUCLEONS}
        for up, down in product(S, repeat=2) if nucleons else ():
            boundary, projectors = self.job.action.boundary[3], list(nucleons.values())
            found = measure.nucleon(S[up], S[down], projectors, momenta=momenta, origin=origin, time_boundary=boundary)
            for hadron, value in zip(nucleons, found):
                yield hadron, (up, up, down), value
