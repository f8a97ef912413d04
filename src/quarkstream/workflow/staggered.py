"""Staggered quarks in a job: what it may ask of them, and their two-point functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from quarkstream import measure
from quarkstream.errors import InputError
from quarkstream.lattice import Field
from quarkstream.workflow.actions import Quark
from quarkstream.workflow.hadrons import gamma_pairs, is_meson

if TYPE_CHECKING:
    from quarkstream.workflow.correlators import Tag
    from quarkstream.workflow.job import Job, Loose
    from quarkstream.workflow.kept import Line
    from quarkstream.workflow.quarks import Quarks


def is_staggered(job: Job) -> bool:
    return any(quark.kind.oscillating for quark in job.quarks.values())


def check_job(job: Job) -> None:
    if not is_staggered(job):
        if tasted := [hadron for source in job.sources for hadron in job.hadrons_from(source) if "@" in hadron]:
            raise InputError(f"{tasted[0]} has a taste, which only staggered quarks have")
        return
    if not all(quark.kind.oscillating for quark in job.quarks.values()):
        raise InputError("staggered quarks and others need separate jobs")
    for asked, what in (
        (job.smearing, "[smearing], which would mix their tastes"),
        (job.three_point, "[three_point]"),
        (job.loops, "[loops]"),
        (any(source.keep for source in job.sources.values()), "keep"),
    ):
        if asked:
            raise InputError(f"a job with staggered quarks takes no {what}")
    for hadron in job.measure.hadrons:
        if hadron != "nucleon" and not (is_meson(hadron) and all(a == b for a, b in gamma_pairs(hadron))):
            raise InputError(f"[measure]: staggered quarks give the nucleon and mesons such as g5@gzg5, not {hadron}")


def _propagators(quarks: Quarks, names: set[str], source: Field, loose: Loose | None) -> dict[str, Field]:
    """Quarks that differ only in their masses are solved together."""
    job, found = quarks.job, dict[str, Field]()
    groups: defaultdict[Quark, list[str]] = defaultdict(list)
    for name in sorted(names):
        groups[replace(job.flavours[name], mass=1.0)].append(name)
    for alike, group in groups.items():
        if len(group) == 1 or loose or job.solver.method != "auto":
            # Low modes come and go, so they would make loose solves unlike each other.
            found |= {name: quarks.solve(name, source, loose and replace(loose, method="cg")) for name in group}
            continue
        D, masses = quarks.operator(group[0]), [job.flavours[name].mass for name in group]
        found |= zip(group, D.solve_masses(source, masses, alike.tol, max_iterations=job.solver.max_iterations))
        for name in group:
            quarks.reports[name].append(D.last_solve)
    return found


def _spins_and_tastes(meson: str) -> list[tuple[str, str]]:
    return [(spin, meson.partition("@")[2] or spin) for spin, _ in gamma_pairs(meson)]


def two_points(quarks: Quarks, line: Line, wanted: Sequence[Tag]) -> Iterator[tuple[Tag, np.ndarray]]:
    """From the source, position and precision of `line`."""
    how, boundary, origin = quarks.job.sources[line.source], quarks.job.action.boundary, line.position.site
    source, loose = quarks.source(line), how.loose if line.is_loose else None
    G = _propagators(quarks, {quark for tag in wanted for quark in tag.quarks}, source, loose)
    for hadron in dict.fromkeys(tag.hadron for tag in wanted):
        tags = [tag for tag in wanted if tag.hadron == hadron]
        if hadron == "nucleon":
            for tag in tags:
                where: Any = {"momenta": tag.momentum, "origin": origin, "time_boundary": boundary[3]}
                yield tag, measure.staggered_nucleon(G[tag.quarks[0]], G[tag.quarks[2]], **where)
            continue
        values, where = defaultdict(list), {"origin": origin, "boundary": boundary}
        for pair in _spins_and_tastes(hadron):
            other = measure.spin_taste_source(source, *pair, quarks.U, **where)
            differs = (other - source).norm2().any()
            second = _propagators(quarks, {tag.quarks[1] for tag in tags}, other, loose) if differs else G
            for tag in tags:
                lines = G[tag.quarks[0]], second[tag.quarks[1]]
                values[tag].append(measure.staggered_meson(*lines, *pair, quarks.U, momenta=tag.momentum, **where))
        yield from ((tag, np.mean(values[tag], axis=0)) for tag in tags)
