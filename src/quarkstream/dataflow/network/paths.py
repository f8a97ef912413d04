"""The physical links that one packet crosses, and the choice among equal paths."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from quarkstream.dataflow.network.description import Network
from quarkstream.errors import InputError

FAILURES = ("port", "uplink", "cable")
REMEMBERED = 8  # good paths, for each port and destination
End = tuple[int, int]  # a level, 0 for chips, and a number within it


@dataclass(eq=False, slots=True)
class Wire:
    """One direction of one physical link, and the queue before it."""

    rate: float
    delay: float  # of a pause frame, from its far end
    free_at: float = 0
    busy: float = 0
    dead: bool = False
    back: Wire = field(init=False, repr=False)  # the other direction


class Wiring:
    """Makes wires as packets first need them."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._bundles: dict[tuple[End, End], list[Wire]] = {}

    def _bundle(self, start: End, end: End, links: int, rate: float, delay: float) -> list[Wire]:
        if (start, end) not in self._bundles:
            for ends in ((start, end), (end, start)):
                self._bundles[ends] = [Wire(rate, delay) for _ in range(links)]
            for there, back in zip(self._bundles[start, end], self._bundles[end, start]):
                there.back, back.back = back, there
        return self._bundles[start, end]

    def wires(self) -> list[Wire]:
        return [wire for bundle in self._bundles.values() for wire in bundle]

    def uplinks(self, level: int, chip: int) -> list[Wire]:
        """The wires up to a tier, on the way from `chip`."""
        tier, unit = self.network.tiers[level], chip // self.network.spans[level]
        ends = (level, unit), (level + 1, chip // tier.chips)
        return self._bundle(*ends, tier.links, tier.link_rate, tier.latency / (2 * level + 2))

    def cables(self, chip: int, destination: int) -> tuple[list[Wire], int]:
        """The first wires on the way to a chip of the same tray, and the chip that they reach."""
        network, first = self.network, chip - chip % self.network.tray
        _, end, links = network.edges[network.next_edge[chip - first, destination - first]].tolist()
        return self._bundle((0, chip), (0, first + end), links, network.cable_rate, network.cable_latency), first + end

    def path(self, source: int, destination: int, wired: bool, port: int, entropy: int) -> tuple[list[Wire], float]:
        """The wires from the sender's `port`, and their latency. Switches choose by `entropy`, within one plane."""
        network, wires = self.network, list[Wire]()
        if wired:
            while source != destination:
                bundle, source = self.cables(source, destination)
                alive = [wire for wire in bundle if not wire.dead]  # a chip sees the state of its own links
                wires.append(alive[entropy % len(alive)] if wires else bundle[port])
            return wires, len(wires) * network.cable_latency
        rising, falling, plane = [], [], port % network.planes
        for level, (tier, span) in enumerate(zip(network.tiers, network.spans)):
            if source // span == destination // span:
                break
            entropy, choice = divmod(entropy, tier.links // network.planes)
            index, latency = plane + network.planes * choice, tier.latency
            rising.append(self.uplinks(level, source)[index if level else port])
            falling.append(self.uplinks(level, destination)[index].back)
        return rising + falling[::-1], latency

    def fail(self, link: str) -> None:
        """Cut chip 0's first switch `port`, the first `uplink` of its switch, or the first `cable` of its tray."""
        network = self.network
        if link not in FAILURES:
            raise InputError(f"the link to fail must be one of {', '.join(FAILURES)}, not {link!r}")
        level = FAILURES.index(link)
        if not (network.cables if link == "cable" else network.tiers[level:]):
            raise InputError(f"this machine's network has no {link} to fail")
        bundle = self.cables(*network.cables[0][:2])[0] if link == "cable" else self.uplinks(level, 0)
        if len(bundle) <= (1 if link == "cable" else network.planes):
            raise InputError(f"that {link} has no twin on this machine, so its failure would cut chips off")
        bundle[0].dead = bundle[0].back.dead = True


class GoodPaths:
    """REPS. Each clean acknowledgement buys one more packet on its path; without any, a packet tries a new path.

    After a time-out, which may mean a dead link, packets keep to the paths that last worked for a while.
    """

    def __init__(self) -> None:
        self.unused: deque[int] = deque(maxlen=REMEMBERED)
        self.recent: deque[int] = deque(maxlen=REMEMBERED)
        self.frozen_until = 0.0

    def next(self, now: float) -> int | None:
        if self.unused:
            return self.unused[0]
        return self.recent[0] if self.recent and now < self.frozen_until else None

    def use(self) -> None:
        if self.unused:
            self.unused.popleft()
        else:
            self.recent.rotate()
