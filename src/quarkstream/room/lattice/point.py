"""The time of one hop or iteration, on a lattice that is cut over the chips in a given way."""

from collections import Counter
from dataclasses import dataclass
from math import prod

import numpy as np

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.network.collectives import collective
from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.fabric import fabric_of
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.kernels import Stencil
from quarkstream.room.lattice.launches import Blocks, Launch, Workload
from quarkstream.room.lattice.placement import Cut, place


@dataclass(frozen=True)
class Point:
    """One hop or iteration on a number of chips, for all columns. `parts` add up to its time."""

    chips: int
    cut: Cut
    dims: tuple[int, ...]
    parts: dict[str, float]
    flops: float  # of all chips
    halo_bytes: float  # that one chip sends
    memory_bytes: float  # on one chip
    levels: list[tuple[tuple[int, ...], float]]  # a chip's box on each level of multigrid, and the seconds spent there

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def bound(self) -> str:
        return max(self.parts, key=self.parts.__getitem__)


class _Halos:
    """The exchange of all faces at once, on the links that the boxes' placement gives them."""

    def __init__(self, network: Network, cut: Cut) -> None:
        self.fabric, self.faces, chips = fabric_of(network, prod(cut.grid)), cut.faces, place(network, cut)
        self.flows, trip = {}, 0.0
        for mu in self.faces:
            here, there = chips.ravel(), np.roll(chips, 1, mu).ravel()
            load, longest = self.fabric.load(here, there)
            self.flows[mu], trip = self.fabric.busiest(load + load[self.fabric.reverse]), max(trip, longest)
        self.latency = network.transport.launch_seconds + network.transport.trips * trip

    def seconds(self, cut: Cut, bytes_per_site: float) -> float:
        """`cut` may be that of a coarser level."""
        fabric, sizes = self.fabric, {mu: face * bytes_per_site for mu, face in cut.faces.items()}
        load = np.sum([flows * fabric.occupancy(sizes[mu]) for mu, flows in self.flows.items()], 0)
        late = fabric.unevenness(load, max(sizes.values()))
        return self.latency + float(np.max(load / fabric.rate + late))


def _launch_parts(machine: Machine, network: Network, launch: Launch, cut: Cut, halos: _Halos) -> dict[str, float]:
    """Pack the faces, send them while the interior runs, run the boundary, and add up the sums."""
    rates, sites = costs_of(machine), cut.volume * launch.coverage
    read, written = launch.trace.bytes - launch.written, launch.written
    if launch.neighbours:
        stencil = Stencil(sites, max(cut.box), launch.slots, launch.dtype, read, written, launch.neighbours)
        seconds, bound = rates.stencil(stencil)
    else:
        seconds, bound = rates.kernel(launch.slots * sites, launch.dtype, read * sites, written * sites)
    work = seconds - rates.start
    parts = {bound: work, "kernel starts": rates.start}
    if launch.halo and cut.faces:
        sent = 2 * sum(cut.faces.values()) * launch.coverage * launch.halo
        # Packing reads whole spinors and writes half ones, which the network reads, writes, and the boundary reads.
        parts["packing"] = 4 * sent / rates.read + 2 * sent / rates.write
        parts["kernel starts"] += 2 * rates.start
        parts["halo exchange"] = max(0, halos.seconds(cut, launch.coverage * launch.halo) - work * cut.interior)
    if launch.summed and launch.coverage:
        parts["global sums"] = collective(network, "allreduce", prod(cut.grid), launch.summed).seconds
    return parts


def _blocks_parts(machine: Machine, network: Network, blocks: Blocks, cut: Cut, halos: _Halos) -> dict[str, float]:
    """Gather the faces, send them while the interior runs, and run the boundary. Or gather the whole vector first."""
    rates, sites, chips = costs_of(machine), cut.volume * blocks.coverage, prod(cut.grid)
    row, flops = blocks.row_bytes, blocks.flops * sites
    if chip := machine.parts:  # dense products waste less of the vector unit than lattice kernels
        flops *= chip.vector.kernel_efficiency / chip.vector.matmul_efficiency
    read = (blocks.entries / blocks.columns + blocks.read) * row
    seconds, bound = rates.kernel(flops, blocks.dtype, read * sites, blocks.written * row * sites)
    work = seconds - rates.start
    parts = {bound: work, "kernel starts": rates.start}
    if chips > 1 and (blocks.halo or blocks.gathered):
        sent = 2 * sum(cut.faces.values()) * blocks.coverage * blocks.halo * row
        parts["packing"] = 3 * sent / rates.read + 2 * sent / rates.write
        parts["kernel starts"] += (1 + (bool(blocks.halo) and cut.interior > 0)) * rates.start
        if blocks.halo:
            exchange = halos.seconds(cut, blocks.coverage * blocks.halo * row)
            parts["halo exchange"] = max(0, exchange - work * cut.interior)
        else:
            parts["halo exchange"] = collective(network, "allgather", chips, blocks.gathered * row).seconds
    return parts


def time_point(machine: Machine, network: Network, workload: Workload, cut: Cut, dims: tuple[int, ...]) -> Point:
    halos, flops, sent = _Halos(network, cut), 0.0, 0.0
    cuts = [cut, *(cut._replace(box=box) for box in workload.boxes)]
    volumes = [prod(dims), *(prod(cut.grid) * each.volume for each in cuts[1:])]
    parts: dict[str, float] = Counter()  # type: ignore[assignment]
    spent = [0.0] * len(cuts)

    def add(work: Launch | Blocks, times: float, found: dict[str, float], site_flops: float, halo: float) -> None:
        nonlocal flops, sent
        for name, seconds in found.items():
            parts[name] += times * seconds
            spent[work.level] += times * seconds
        flops += times * work.coverage * volumes[work.level] * site_flops
        sent += times * work.coverage * 2 * sum(cuts[work.level].faces.values()) * halo

    for launch in workload.launches:
        found = _launch_parts(machine, network, launch, cuts[launch.level], halos)
        add(launch, launch.times, found, launch.trace.flops, launch.halo)
    for blocks, times in workload.products:
        found = _blocks_parts(machine, network, blocks, cuts[blocks.level], halos)
        add(blocks, times, found, blocks.flops, blocks.halo * blocks.row_bytes)
    levels = [(each.box, seconds) for each, seconds in zip(cuts, spent)]
    return Point(prod(cut.grid), cut, dims, dict(parts), flops, sent, cut.volume * workload.bytes_per_site, levels)
