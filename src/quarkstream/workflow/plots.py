"""Plots of effective masses, and of the other findings of an analysis."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.errors import naming
from quarkstream.files import atomic_path
from quarkstream.workflow.analysis.values import Finding
from quarkstream.workflow.fitting import MassFit
from quarkstream.workflow.statistics import show_value

_PER_PLOT, _MOST_POINTS = 6, 100


def plot_masses(path: Path, fits: Mapping[str, MassFit], title: str) -> None:
    """Each correlator's effective mass, and its fit as a band over the window. The suffix picks the image format."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure((7, 4.4 + 0.1 * len(fits)), 130, layout="constrained")
    axes, visible = figure.subplots(), []
    for index, (tag, fit) in enumerate(fits.items()):
        colour, marker = f"C{index % 10}", "osD^v"[index % 5]
        t = np.arange(len(fit.effective_mass)) + 0.5 + 0.3 * ((index + 0.5) / len(fits) - 0.5)
        masses, errors = fit.effective_mass, np.nan_to_num(fit.effective_error)
        label = f"{tag}: {show_value(fit.mass, fit.error)}" + ", poor fit" * (not fit.plateau)
        axes.errorbar(t[1:], masses[1:], errors[1:], fmt=marker, color=colour, ms=4.5, capsize=2, lw=1, label=label)
        clear = (errors < 0.3 * masses) & (t > 1)  # noise must not set the scale
        visible += [*(masses - errors)[clear], *(masses + errors)[clear]]
        if fit.window:
            axes.plot(fit.window, [fit.mass] * 2, color=colour, lw=1)
            axes.fill_between(fit.window, fit.mass - fit.error, fit.mass + fit.error, color=colour, alpha=0.25, lw=0)
    axes.set(xlabel="$t/a$", ylabel=r"$a\,m_\mathrm{eff}$")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _finish(path, axes, visible, title, min(len(fits), 2))


def plot_finding(path: Path, finding: Finding, title: str) -> None:
    """Its curves as points, or as bands if they are dense, and the values that follow from them."""
    from matplotlib.figure import Figure

    axes, visible = Figure((7, 4.8), 130, layout="constrained").subplots(), []
    typical = np.nanmedian(np.concatenate([[0], *(curve.error for curve in finding.curves.values())]))
    for index, (name, (x, y, error)) in enumerate((finding.curves | finding.lines).items()):
        colour, error = f"C{index % 10}", np.nan_to_num(error)
        if name in finding.lines or len(x) > _MOST_POINTS or finding.marks:
            axes.plot(x, y, color=colour, lw=1, label=name)
            axes.fill_between(x, y - error, y + error, color=colour, alpha=0.25, lw=0)
        else:
            axes.errorbar(x, y, error, fmt="osD^v"[index % 5], color=colour, ms=4.5, capsize=2, lw=1, label=name)
        clear = np.isfinite(y) & (error <= 4 * typical)
        visible += [*(y - error)[clear], *(y + error)[clear]]
    for index, name in enumerate((*finding.levels, *finding.marks), len(finding.curves)):
        colour = f"C{(list(finding.curves).index(name) if name in finding.curves else index) % 10}"
        value, error = finding.values[name].value, np.nan_to_num(finding.values[name].error)
        if np.isfinite(value):
            span = axes.axhspan if name in finding.levels else axes.axvspan
            span(value - error, value + error, color=colour, alpha=0.3, label=f"{name} = {show_value(value, error)}")
            visible += [value - error, value + error] * (name in finding.levels)
    axes.set(xlabel=finding.axes[0], ylabel=finding.axes[1])
    _finish(path, axes, visible, title, 3)


def _finish(path: Path, axes: Any, visible: list[float], title: str, columns: int) -> None:
    if visible:
        margin = 0.1 * np.ptp(visible) + 0.01 * max(map(abs, visible)) + 1e-12
        axes.set_ylim(min(visible) - margin, max(visible) + margin)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.grid(alpha=0.25)
    axes.figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
    with naming(path), atomic_path(path) as temporary:
        axes.figure.savefig(temporary, format=path.suffix[1:].lower() or "png")


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name.replace("*", ""))


def plot_findings(folder: Path, findings: Mapping[str, Mapping[str, Finding]], title: str) -> list[Path]:
    pages = [(f"{kind}.{name}", finding) for kind, some in findings.items() for name, finding in some.items()]
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{_file_name(name)}.png" for name, _ in pages]
    for done, (path, (name, finding)) in enumerate(zip(paths, pages), 1):
        plot_finding(path, finding, f"{name}\n{title}")
        progress.report("plotting", done / len(pages))
    return paths


def plot_analysis(folder: Path, fits: Mapping[str, MassFit], title: str) -> list[Path]:
    """A plot for each hadron and its quarks, which compares the sources, sinks and momenta."""
    groups = defaultdict(list)
    for tag in fits:
        groups[_file_name(".".join(tag.split(".")[:2]))].append(tag)
    pages = {
        folder / f"{name}{f'.{start // _PER_PLOT + 1}' * bool(start)}.png": tags[start : start + _PER_PLOT]
        for name, tags in groups.items()
        for start in range(0, len(tags), _PER_PLOT)
    }
    folder.mkdir(parents=True, exist_ok=True)
    for done, (path, tags) in enumerate(pages.items(), 1):
        plot_masses(path, {tag: fits[tag] for tag in tags}, title)
        progress.report("plotting", done / len(pages))
    return list(pages)
