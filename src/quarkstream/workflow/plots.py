"""Effective-mass plots."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from quarkstream import progress
from quarkstream.errors import naming
from quarkstream.files import atomic_path
from quarkstream.workflow.fitting import MassFit
from quarkstream.workflow.statistics import show_value

_PER_PLOT = 6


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
        label = f"{tag}: {show_value(fit.mass, fit.error)}" + ", no plateau" * (not fit.plateau)
        axes.errorbar(t[1:], masses[1:], errors[1:], fmt=marker, color=colour, ms=4.5, capsize=2, lw=1, label=label)
        clear = (errors < 0.3 * masses) & (t > 1)  # noise must not set the scale
        visible += [*(masses - errors)[clear], *(masses + errors)[clear]]
        if fit.window:
            axes.plot(fit.window, [fit.mass] * 2, color=colour, lw=1)
            axes.fill_between(fit.window, fit.mass - fit.error, fit.mass + fit.error, color=colour, alpha=0.25, lw=0)
    if visible:
        margin = 0.1 * np.ptp(visible) + 0.01
        axes.set_ylim(min(visible) - margin, max(visible) + margin)
    axes.set(xlabel="$t/a$", ylabel=r"$a\,m_\mathrm{eff}$")
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=min(len(fits), 2), frameon=False, fontsize=8)
    with naming(path), atomic_path(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower() or "png")


def plot_analysis(folder: Path, fits: Mapping[str, MassFit], title: str) -> list[Path]:
    """A plot for each hadron and its quarks, which compares the sources, sinks and momenta."""
    groups = defaultdict(list)
    for tag in fits:
        groups[".".join(tag.split(".")[:2]).replace(":", "_").replace("*", "")].append(tag)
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
