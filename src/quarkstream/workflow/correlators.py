"""Two- and three-point functions from a job's sources: which there are, and their means over positions."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from quarkstream.workflow.hadrons import NUCLEONS, is_meson
from quarkstream.workflow.job import Job, ThreePoint
from quarkstream.workflow.kept import Kept, Line
from quarkstream.workflow.positions import Position, labels, positions
from quarkstream.workflow.record import Dataset, Record

EXACT = "exact/"  # in front of the datasets of a loose source's exact solves
WARD = "ward_identity/"  # with rows for PP, J5q and the conserved axial current
PROPAGATOR_BYTES = 2304  # on each site


def momentum_suffix(momentum: Sequence[int], letter: str = "p") -> str:
    return ".{}{}_{}_{}".format(letter, *momentum) * any(momentum)


class Tag(NamedTuple):
    """A two-point function. As text it names the datasets."""

    hadron: str
    quarks: tuple[str, ...]
    source: str
    sink: str
    momentum: tuple[int, ...] = (0, 0, 0)

    def __str__(self) -> str:
        return f"{self.hadron}.{'-'.join(self.quarks)}.{self.source}.{self.sink}{momentum_suffix(self.momentum)}"


class Pass(NamedTuple):
    """The solves of a source at one precision."""

    source: str
    length: int  # how many of the source's positions, from the first
    prefix: str = ""
    is_loose: bool = False


def passes(job: Job) -> Iterator[Pass]:
    for name, source in job.sources.items() if job.quarks else ():
        yield Pass(name, len(labels(source)), is_loose=bool(source.loose))
        if source.loose:
            yield Pass(name, source.loose.exact, EXACT)


def tags(job: Job, source: str) -> list[Tag]:
    return [
        Tag(hadron, quarks, source, sink, momentum)
        for sink, hadron, momentum in product(job.sources[source].sinks, job.measure.hadrons, job.measure.momenta)
        for quarks in job.flavours_of(hadron)
    ]


def domain_wall_quarks(job: Job) -> list[str]:
    return [name for name, quark in job.quarks.items() if quark.action == "mobius"]


def struck_lines(wanted: ThreePoint) -> tuple[str, ...]:
    return ("up", "down") if wanted.hadron in NUCLEONS else ("quark",)


def datasets(job: Job) -> dict[str, Dataset]:
    found = {}
    for name, count, prefix, _ in passes(job):
        places = labels(job.sources[name])[:count]
        for tag in tags(job, name):
            found[f"{prefix}positions/{tag}"] = Dataset((places,))
            found[f"correlators/{tag}"] = Dataset()
        for table, wanted in job.three_points_from(name).items():
            axes = (places, wanted.separations, wanted.currents, wanted.momenta)
            found |= {f"{prefix}three_point/{table}.{line}": Dataset(axes) for line in struck_lines(wanted)}
        for quark in domain_wall_quarks(job):
            found[f"{prefix}positions/{WARD}{quark}.{name}"] = Dataset((places,))
            found[f"{WARD}{quark}.{name}"] = Dataset()
        for group, quark in product(("residuals", "iterations"), job.quarks):
            found[f"{prefix}{group}/{quark}.{name}"] = Dataset((places,), required=False)
        found.setdefault(f"sites/{name}", Dataset((places,), required=False))
        found |= dict.fromkeys(("configurations/residual", "configurations/iterations"), Dataset(required=False))
    return found


def kept_files(job: Job, checksum: str, solves: Pass, position: Position) -> dict[Line, Path]:
    """Of one position."""
    source = job.sources[solves.source]
    if not source.keep:
        return {}
    has_mesons = any(is_meson(hadron) for hadron in job.hadrons_from(solves.source))
    mirrors = {False, has_mesons and job.is_boosted(source.smearing)}
    lines = (
        Line(quark, solves.source, position, solves.is_loose, mirror) for quark in job.quarks for mirror in mirrors
    )
    return {line: Kept(job, checksum, line).path for line in lines}


def files(job: Job, record: Record) -> dict[Path, int]:
    return {
        path: PROPAGATOR_BYTES * prod(map(int, record["configurations/dims"]))
        for solves in passes(job)
        if job.sources[solves.source].keep
        for position in positions(job.sources[solves.source], record)[: solves.length]
        for path in kept_files(job, record["configurations/checksum"], solves, position).values()
    }


def unbiased_mean(values: np.ndarray, exact: np.ndarray | None = None, axis: int = 0) -> np.ndarray:
    """Over the positions that were measured, with the mean difference to the `exact` solves at the first ones."""
    values = np.moveaxis(values, axis, 0)
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        mean = np.where(known, values, 0).sum(axis=0) / known.sum(axis=0)
    if exact is None:
        return np.asarray(mean)
    return np.asarray(mean + unbiased_mean(np.moveaxis(exact, axis, 0) - values[: exact.shape[axis]]))


def summarise(job: Job, record: Record) -> None:
    for key in [key for key in record if key.startswith("positions/")]:
        exact = record[EXACT + key].real if EXACT + key in record else None
        name = key.removeprefix("positions/")
        record[name if name.startswith(WARD) else f"correlators/{name}"] = unbiased_mean(record[key].real, exact)
    final: Sequence[Pass] = [solves for solves in passes(job) if not solves.is_loose]
    for solves in final:
        record[f"sites/{solves.source}"] = np.array([site for site, _ in positions(job.sources[solves.source], record)])
    for key, group in (("residual", "residuals"), ("iterations", "iterations")):
        names = (f"{solves.prefix}{group}/{quark}.{solves.source}" for solves in final for quark in job.quarks)
        if rows := [record[name] for name in names if name in record]:
            record[f"configurations/{key}"] = np.fmax.reduce(np.concatenate(rows))
