"""What a machine's network is made of."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from quarkstream.errors import InputError


@dataclass(frozen=True)
class Tier:
    """One level of switches. `links` join it to each unit below: a chip, or the chips under one lower switch."""

    chips: int  # that reach each other without going higher
    links: int  # over all planes
    link_rate: float  # bytes a second, each way
    latency: float  # of a one-way trip that turns here


@dataclass(frozen=True)
class Transport:
    """How messages become packets. Sizes are in bytes."""

    payload: int = 4096
    header: int = 0
    encryption: int = 0  # nonce and tag of each packet
    control: int = 0  # an acknowledgement or an address, before encryption
    receiver_driven: bool = False  # the sender waits for the receiver's address
    message_seconds: float = 0  # the least time for which a message holds a link of its sender
    launch_seconds: float = 0  # to start a collective and to see its end
    timeout: float = 20e-6  # before a lost packet is sent again
    pause: int | None = None  # a link is paused once so much from it waits at its far end

    @property
    def trips(self) -> int:
        return 2 if self.receiver_driven else 1

    @property
    def control_packet(self) -> int:
        return self.control and self.control + self.encryption

    def packets(self, size: float) -> int:
        return max(1, ceil(size / self.payload))

    def wire_bytes(self, size: float) -> float:
        """What a message puts on a link, with the control packets of an equal one that runs the other way."""
        overhead = self.header + self.encryption + self.control_packet
        return size + self.packets(size) * overhead + self.receiver_driven * self.control_packet


@dataclass(frozen=True)
class Network:
    """Trays of chips that are wired to each other, under a tree of switches. Either may be absent."""

    tiers: tuple[Tier, ...] = ()
    planes: int = 1
    cables: tuple[tuple[int, int, int], ...] = ()  # in a tray: chip, chip, number of links
    cable_rate: float = 0
    cable_latency: float = 0
    transport: Transport = Transport()
    chunk_seconds: float = 0  # that the library spends on each chunk of a collective
    adding_seconds: float | None = None  # to start an allreduce in a first-tier switch, if that can add
    rings: bool = False  # among the nearest chips, all collectives but an all-to-all go round a ring

    @cached_property
    def tray(self) -> int:
        """Chips in a tray."""
        return 1 + max((max(a, b) for a, b, _ in self.cables), default=0)

    @property
    def max_chips(self) -> int:
        return self.tiers[-1].chips if self.tiers else self.tray

    @cached_property
    def edges(self) -> np.ndarray:
        """Each direction of each cable, as rows of (from, to, links)."""
        return np.array([*self.cables, *((b, a, links) for a, b, links in self.cables)], int).reshape(-1, 3)

    @cached_property
    def hops(self) -> np.ndarray:
        """Cables on the shortest way between two chips of a tray; infinite if there is none."""
        hops = np.where(np.eye(self.tray), 0, np.inf)
        while True:
            shorter = hops.copy()
            for a, b, _ in self.edges.tolist():
                np.minimum(shorter[a], shorter[b] + 1, out=shorter[a])
            if (shorter == hops).all():
                return hops
            hops = shorter

    @cached_property
    def next_edge(self) -> np.ndarray:
        """The edge by which a message at [here, destination] goes on. Equally short ways take turns."""
        table, everyone = np.zeros((self.tray, self.tray), int), np.arange(self.tray)
        for here in range(self.tray if self.cables else 0):
            leaving = np.flatnonzero(self.edges[:, 0] == here)
            closer = self.hops[self.edges[leaving, 1]] < self.hops[here]
            turn = (everyone + everyone // 2 + here) % np.maximum(1, closer.sum(0))
            table[here] = leaving[(closer.cumsum(0) > turn).argmax(0)]
        return table

    @property
    def spans(self) -> tuple[int, ...]:
        """For each tier, the chips in a unit below it."""
        return (1, *(tier.chips for tier in self.tiers))[: len(self.tiers)]

    def chip_rate(self, chips: int) -> float:
        """Bytes a second over all the links of one chip that lead to others of the first `chips`."""
        wired = self.edges[self.edges[:, :2].max(1) < chips]
        links = np.bincount(wired[:, 0], wired[:, 2], minlength=1).max()
        return float(links * self.cable_rate + sum(tier.links * tier.link_rate for tier in self.tiers[:1]))

    def least_latency(self, chips: int) -> float:
        """Of a small message over the nearest kind of link that can join so many chips."""
        return self.transport.trips * (self.cable_latency if chips <= self.tray else self.tiers[0].latency)

    def require(self, chips: int) -> None:
        if not 1 <= chips <= self.max_chips:
            raise InputError(f"this machine's network joins 1 to {self.max_chips:,} chips, not {chips:,}")
