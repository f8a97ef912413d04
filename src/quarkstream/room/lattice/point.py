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
from quarkstream.room.lattice.launches import Launch, Workload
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

    def seconds(self, bytes_per_site: float) -> float:
        fabric, sizes = self.fabric, {mu: face * bytes_per_site for mu, face in self.faces.items()}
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
        parts["halo exchange"] = max(0, halos.seconds(launch.coverage * launch.halo) - work * cut.interior)
    if launch.summed and launch.coverage:
        parts["global sums"] = collective(network, "allreduce", prod(cut.grid), launch.summed).seconds
    return parts


def time_point(machine: Machine, network: Network, workload: Workload, cut: Cut, dims: tuple[int, ...]) -> Point:
    halos, flops, sent = _Halos(network, cut), 0.0, 0.0
    parts: dict[str, float] = Counter()  # type: ignore[assignment]
    for launch in workload.launches:
        for name, seconds in _launch_parts(machine, network, launch, cut, halos).items():
            parts[name] += launch.times * seconds
        flops += launch.times * launch.coverage * prod(dims) * launch.trace.flops
        sent += launch.times * launch.coverage * 2 * sum(cut.faces.values()) * launch.halo
    return Point(prod(cut.grid), cut, dims, dict(parts), flops, sent, cut.volume * workload.bytes_per_site)
