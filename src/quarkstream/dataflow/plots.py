"""Plots of predictions: curves and rooflines."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.dataflow.machine import Machine
from quarkstream.errors import InputError
from quarkstream.files import atomic_path


@contextmanager
def log_axes(path: str | os.PathLike[str], title: str, across: str, up: str) -> Iterator[Any]:
    """Axes to draw on, which are then saved with a grid and a legend."""
    form = Path(path).suffix.lower()[1:]
    if form not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: a plot's name ends in .png, .svg or .pdf")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel=across, ylabel=up)
    axes.set_title(f"{title}, simulated", parse_math=False)
    yield axes
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=form, dpi=150)


def plot_curves(
    path: str | os.PathLike[str],
    title: str,
    across: str,
    up: str,
    x: Sequence[float],
    curves: Mapping[str, Sequence[float]],
    reference: str,
) -> None:
    """The curve named `reference` is drawn as a dotted line."""
    with log_axes(path, title, across, up) as axes:
        for name, y in curves.items():
            axes.plot(x, y, "k:" if name == reference else "o-", markersize=4, label=name)


def plot_roofline(
    machine: Machine, points: Mapping[str, tuple[float, float, float]], path: str | os.PathLike[str]
) -> None:
    """The machine's roofs, and a point for each (flops, bytes of main memory, seconds).

    Work without arithmetic has no point, so it is drawn as the slope of the bandwidth that it reached.
    """
    roofs: dict[float, list[str]] = {}
    for dtype, peak in machine.roofline.teraflops.items():
        roofs.setdefault(peak, []).append(dtype)
    marked = [flops / size for flops, size, _ in points.values() if flops and size]
    ridge = max(roofs, default=1) * 1e12 / machine.bandwidth
    intensity = np.geomspace(min([0.25, *marked]) / 2, 4 * max([ridge, *marked]), 400)
    with log_axes(path, machine.name, "flop per byte of main memory", "Tflop/s") as axes:
        for peak, dtypes in roofs.items():
            roof = np.minimum(peak, intensity * machine.bandwidth / 1e12)
            axes.plot(intensity, roof, label=f"{', '.join(dtypes)} roof")
        for name, (flops, size, seconds) in points.items():
            if flops:
                axes.plot(flops / size if size else intensity[-1], flops / seconds / 1e12, "o", label=name)
            elif size:
                rate = size / seconds
                axes.plot(intensity, intensity * rate / 1e12, "k:", label=f"{name}: {rate / 1e9:.3g} GB/s")
