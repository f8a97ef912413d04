"""Runs every analysis that a results file allows."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from quarkstream import progress
from quarkstream.arguments import real_number, whole_number
from quarkstream.errors import InputError, naming
from quarkstream.lattice.boundary import open_margin
from quarkstream.workflow.analysis.autocorrelation import MIN_CHAIN
from quarkstream.workflow.analysis.axial import axial_findings
from quarkstream.workflow.analysis.choices import Choices, Offers
from quarkstream.workflow.analysis.data import Data, read_data, without_copies
from quarkstream.workflow.analysis.dispersion import dispersion_findings
from quarkstream.workflow.analysis.levels import level_findings
from quarkstream.workflow.analysis.loops import loop_findings
from quarkstream.workflow.analysis.residual_mass import residual_mass_findings
from quarkstream.workflow.analysis.reweighting import Factors, reweighted
from quarkstream.workflow.analysis.scales import scale_findings
from quarkstream.workflow.analysis.three_point import three_point_findings
from quarkstream.workflow.analysis.two_point import fit_tag, key, parse_tag
from quarkstream.workflow.analysis.values import Finding
from quarkstream.workflow.fitting import MassFit
from quarkstream.workflow.schema import unknown

ANALYSES: dict[str, Callable[[Data, Choices], Offers]] = {
    "levels": level_findings,
    "dispersion": dispersion_findings,
    "axial": axial_findings,
    "residual_mass": residual_mass_findings,
    "three_point": three_point_findings,
    "loops": loop_findings,
    "scales": scale_findings,
}


@dataclass(frozen=True)
class Analysis:
    configurations: int
    plaquette: tuple[float, float]  # with its error
    fits: dict[str, MassFit]  # by tag
    notes: list[str]  # what was left out, and reasons to doubt the errors
    findings: dict[str, dict[str, Finding]]  # by kind and name


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _selector(names: Sequence[str], patterns: Sequence[str]) -> Callable[..., bool]:
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in names):
            known = dict.fromkeys([*(name.split(".")[0] for name in names), *names[:20]])
            unknown(f"correlator {pattern!r}", pattern, known)
    return lambda *names: not patterns or any(_matches(name, pattern) for name in names for pattern in patterns)


def analyse(
    path: str | os.PathLike[str],
    tags: Sequence[str] = (),
    window: tuple[int, int] | None = None,
    *,
    states: int | None = None,
    reweight: Factors | None = None,
    reference_time: int | None = None,
    ca: float = 0.0,
    margin: int | None = None,
) -> Analysis:
    """Masses, and whatever else follows from the output of `run`, `merge` or `spectrum`.

    `tags` picks correlators and findings by pattern or by their start, such as "pion". `window` and `states` are those
    of `fit_mass`. `reweight` has a factor for each configuration. `reference_time` is the t0 of the generalised
    eigenvalue problem, and `ca` improves the axial current. On open fields, the flow's scales and the quark loops
    leave out `margin` time slices at each end: by default a quarter of all.
    """
    path, t0 = Path(path), None if reference_time is None else whole_number("the reference time", reference_time)
    choices = Choices(window, states, t0, real_number("ca", ca, -10, 10))
    data = read_data(path, reweight if isinstance(reweight, str) else None)
    data = without_copies(data if reweight is None else reweighted(data, reweight))
    if data.is_open:
        choices = choices._replace(margin=open_margin(data.dims[3], margin, least=1))
    estimator, fits, findings = data.estimator, {}, dict[str, dict[str, Finding]]()
    with naming(path):
        correlators = data.group("correlators")
        work = [(kind, name, find) for kind, offer in ANALYSES.items() for name, find in offer(data, choices)]
        if not (correlators or work):
            raise InputError("the file has nothing to analyse")
        names = [*correlators, *(each for kind, name, _ in work for each in (kind, name))]
        is_chosen = _selector(names, [tags] if isinstance(tags, str) else tags)
        correlators, partial = list(filter(is_chosen, correlators)), []
        work = [(kind, name, find) for kind, name, find in work if is_chosen(kind, name)]
        for done, name in enumerate(correlators, 1):
            known = data.having([key(tag := parse_tag(name))])
            partial += [f"{name} is on {len(known.names)}"] * (known is not data)
            if known.names:
                fits[name] = fit_tag(known, tag, window, states)
            progress.report("fitting", done / (len(correlators) + len(work)))
        for done, (kind, name, find) in enumerate(work, len(correlators) + 1):
            if finding := find():
                findings.setdefault(kind, {})[name] = finding
            progress.report("fitting", done / (len(correlators) + len(work)))
    count, plaquettes = len(data.names), data.samples("configurations/plaquette")
    notes = list(dict.fromkeys(data.notes))
    if partial:
        notes.append(f"{len(partial)} correlators are not on all configurations: {partial[0]}")
    taus = [fit.tau_int for fit in fits.values()]
    taus += [value.tau_int for some in findings.values() for each in some.values() for value in each.values.values()]
    if count < MIN_CHAIN:
        notes.append(f"autocorrelation cannot be estimated from fewer than {MIN_CHAIN} configurations")
    elif any(count < 20 * tau for tau in taus):
        notes.append("the chain is shorter than 20 autocorrelation times, so the errors are rough")
    return Analysis(count, (float(plaquettes.mean()), estimator(plaquettes).error), fits, notes, findings)
