"""Strong and weak scaling of the hop, the Krylov solvers and multigrid."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from math import prod

from quarkstream.arguments import show_dims
from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.plots import plot_curves
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.cost import costs_of
from quarkstream.room.lattice.launches import WORKS, Workload, record
from quarkstream.room.lattice.multigrid import record_multigrid
from quarkstream.room.lattice.placement import Cut, cuts, grown
from quarkstream.room.lattice.point import Point, time_point

FINALISTS = 3  # cuts that are routed over the network, of those with the least surface


@dataclass(frozen=True)
class Scaling:
    machine: Machine
    title: str
    points: list[Point]
    refused: dict[int, str]  # why each other number of chips cannot do the job

    def efficiency(self, point: Point) -> float:
        """Its rate for each chip, over that of the fewest chips."""
        first = self.points[0]
        return (point.flops / point.seconds / point.chips) / (first.flops / first.seconds / first.chips)

    def plot(self, path: str | os.PathLike[str]) -> None:
        chips, rates = [p.chips for p in self.points], [p.flops / p.seconds / 1e12 for p in self.points]
        curves = {"predicted": rates, "ideal": [rates[0] * count / chips[0] for count in chips]}
        plot_curves(path, f"{self.title} on {self.machine.name}", "chips", "Tflop/s", chips, curves, "ideal")


def _best_point(
    machine: Machine, network: Network, workload: Callable[[Cut], Workload], dims: Sequence[int], chips: int, weak: bool
) -> Point:
    options = [grown(dims, chips)] if weak else cuts(dims, chips)
    if not options:
        raise InputError(
            f"{show_dims(dims)} cannot be cut over {chips:,} chips, each with two slices in every direction"
        )
    fits = (cut for cut in options if cut.volume * workload(cut).bytes_per_site <= machine.memory_bytes)
    fitting = list(islice(fits, FINALISTS))
    if not fitting:
        raise OutOfMemoryError(
            f"a box of {show_dims(options[0].box)} on {chips:,} x {machine.name} needs "
            f"{options[0].volume * workload(options[0]).bytes_per_site / 1e9:.4g} GB a chip, and there are "
            f"{machine.memory_bytes / 1e9:.4g} GB"
        )
    whole = tuple(extent * (parts if weak else 1) for extent, parts in zip(dims, fitting[0].grid))
    return min((time_point(machine, network, workload(cut), cut, whole) for cut in fitting), key=lambda p: p.seconds)


def scaling(
    machine: Machine | str,
    dims: Sequence[int],
    chips: Sequence[int] | None = None,
    work: str = "bicgstab",
    weak: bool = False,
    precision: str = "fp32",
    columns: int = 12,
    variant: str | None = None,
) -> Scaling:
    """`dims` is the whole lattice, or with `weak` each chip's. By default `chips` doubles up to the whole machine."""
    machine = load_machine(machine)
    if len(dims) != 4 or any(not 2 <= extent <= 2**15 or extent % 2 for extent in dims):
        raise InputError(f"a lattice has four even extents from 2 to {2**15}, not {show_dims(dims)}")
    network = network_of(machine, variant)
    if not chips:
        most = network.max_chips if weak else min(network.max_chips, prod(dims) // 4**4)
        chips = [2**power for power in range(max(1, most.bit_length()))] + [most] * (most == network.max_chips)
    for count in chips:
        network.require(count)
    if work not in WORKS:
        raise InputError(f"the work must be one of {', '.join(WORKS)}, not {work!r}")

    @cache
    def workload(cut: Cut) -> Workload:
        """Multigrid's levels depend on the cut."""
        if work == "multigrid":
            return record_multigrid(cut, precision, columns, is_card=not machine.parts)
        return record(work, precision, columns)

    for dtype in {launch.dtype for launch in workload(Cut((1,) * 4, (8,) * 4)).launches if launch.coverage}:
        if dtype not in costs_of(machine).vector_flops:
            raise InputError(f"{work} in {precision} needs {dtype} arithmetic, which {machine.name} lacks")
    points, refusals = [], {}
    for count in sorted(set(chips)):
        try:
            points.append(_best_point(machine, network, workload, dims, count, weak))
        except (InputError, OutOfMemoryError) as refusal:
            refusals[count] = refusal
    if not points:
        raise refusals[max(refusals)]
    title = f"{work}, {columns} columns, {precision}, {show_dims(dims)}" + " a chip" * weak
    return Scaling(machine, title, points, {count: str(refusal) for count, refusal in refusals.items()})
