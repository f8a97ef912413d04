"""How long a collective takes at the flow level, and which algorithm is fastest."""

import os
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from quarkstream.dataflow.network.description import Network
from quarkstream.dataflow.network.fabric import Fabric, fabric_of
from quarkstream.dataflow.network.schedules import ALGORITHMS, OPERATIONS, Schedule, Stage, schedules
from quarkstream.dataflow.plots import plot_curves
from quarkstream.errors import InputError

MOST_CHUNKS = 64


@dataclass(frozen=True)
class Plan:
    """A schedule, run on `chunks` parts of the buffer that follow each other through its stages."""

    schedule: Schedule
    chunks: int
    detours: tuple[float, ...]  # for each edge of a tray, the share of its bytes that goes through the switch
    parts: dict[str, float]  # seconds
    bound: str

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    def detour(self, network: Network, source: int, destination: int) -> float:
        """The share of a message inside a tray that goes through the switch."""
        tray = network.tray
        return self.detours[network.next_edge[source % tray, destination % tray]] if network.cables else 0

    def __str__(self) -> str:
        chunks = f", in {self.chunks} chunks" * (self.chunks > 1)
        return f"{self.schedule}{chunks}" + ", with detours through the switch" * any(self.detours)


@lru_cache(maxsize=256)
def _flows(fabric: Fabric, stride: int, size: int, ring: bool) -> tuple[np.ndarray, float]:
    """Messages of one round on the busiest link of each kind, and the longest one-way trip."""
    chips = np.arange(fabric.chips)
    successors = Stage("gather", stride, size, ring).peer(chips, 1)
    load, trip = fabric.load(chips, successors) if ring else fabric.load_of_all_pairs(stride, size)
    return fabric.busiest(load), trip


def _round_load(fabric: Fabric, stage: Stage, size: float, item: float) -> np.ndarray:
    flows, message = _flows(fabric, stage.stride, stage.size, stage.ring)[0], size * stage.share
    load = flows * fabric.occupancy(message)
    if item:  # the fullest of n links, each with a Poisson number of items, has about sqrt(2 mean log n) too many
        load = load + np.sqrt(2 * flows * message * item * np.log(fabric.links_of_kind))
    return load


def _pipeline(fabric: Fabric, busy: np.ndarray, waits: np.ndarray, chunks: int, message: float) -> tuple[float, float]:
    """Seconds of latency and of sending, from `busy[stage, kind of link]` and each stage's wait, for one chunk.

    For any run of stages, the first chunk must reach it, one link must carry all chunks through it, and the last
    chunk must then finish. The longest of these chains is the time.
    """
    first, last = np.nonzero(np.tri(len(busy), dtype=bool).T)

    def within(values: np.ndarray) -> np.ndarray:
        return values.cumsum(0)[last] - values.cumsum(0)[first] + values[first]

    carried, alone = np.maximum(0, chunks * within(busy)), busy.max(1)
    sending = (carried + fabric.unevenness(carried * fabric.rate, message)).max(1) + alone.sum() - within(alone)
    latency = waits.sum() - within(waits) + (waits[first] + waits[last]) / 2
    longest = (latency + sending).argmax()
    return float(latency[longest]), float(sending[longest])


def _plan(fabric: Fabric, schedule: Schedule, size: float, item: float, chunks: int, detour: bool) -> Plan:
    network, stages = fabric.network, schedule.stages
    loads = [stage.rounds * _round_load(fabric, stage, size / chunks, item / chunks) for stage in stages]
    trips = [_flows(fabric, stage.stride, stage.size, stage.ring)[1] for stage in stages]
    shares = np.zeros(len(network.edges))
    if detour:
        shares = fabric.detour_shares(np.sum(loads, 0))
        trips = [
            max(trip, network.tiers[0].latency) if shares @ load[: len(shares)] else trip
            for trip, load in zip(trips, loads)
        ]
        loads = [fabric.detoured(load, shares) for load in loads]
    busy = np.array(loads) / fabric.rate
    waits = network.transport.trips * np.multiply(trips, [stage.rounds for stage in stages])
    latency, sending = _pipeline(fabric, busy, waits, chunks, size / chunks * max(stage.share for stage in stages))
    # Few chunks leave the pipeline empty and many cost their starts. The best number loses this much.
    sending += 2 * (network.chunk_seconds * sending) ** 0.5
    is_one_allreduce = [stage.action for stage in stages] == ["scatter", "gather"]
    is_under_one_switch = network.tiers and fabric.chips <= network.tiers[0].chips
    if network.adding_seconds is not None and is_one_allreduce and is_under_one_switch:
        # The switch adds, so a chip sends its buffer and its share of the sum, not twice the others' shares.
        sending = min(sending, network.adding_seconds + sending * (fabric.chips + 1) / (2 * fabric.chips - 2))
    parts, bound = {"launch": network.transport.launch_seconds, "latency": latency, "sending": sending}, "latency"
    if sending > latency + parts["launch"]:
        kind = busy.sum(0).argmax()
        fullest = stages[busy[:, kind].argmax()].share * size / chunks
        slowed = fabric.occupancy(fullest)[kind] > 2 * max(fullest, 1)
        bound = f"{'message rate' if slowed else 'bandwidth'} of {fabric.names[kind]}"
    return Plan(schedule, chunks, tuple(shares.tolist()), parts, bound)


def _best_plan(fabric: Fabric, schedule: Schedule, size: float, item: float) -> Plan:
    network, plans = fabric.network, []
    pipelined = schedule.algorithm == "hierarchical" and not any(stage.ring for stage in schedule.stages)
    # The direct algorithm is the plain one: every message takes the shortest way.
    for detour in {False, bool(network.cables and network.tiers) and schedule.algorithm != "direct"}:
        best = _plan(fabric, schedule, size, item, 1, detour)
        while pipelined and best.chunks < MOST_CHUNKS:
            finer = _plan(fabric, schedule, size, item, 2 * best.chunks, detour)
            if finer.seconds > best.seconds * 0.997:
                break
            best = finer
        plans.append(best)
    return min(plans, key=lambda plan: plan.seconds)


@lru_cache(maxsize=1024)
def plans(network: Network, operation: str, chips: int, size: float, item: float = 0) -> dict[str, Plan]:
    """The best plan of each algorithm, fastest first. `size` is the whole buffer on one chip, in bytes.

    With `item`, an all-to-all's buffer is items of so many bytes that each go to a random chip, as the tokens of a
    mixture of experts do, and the unluckiest link sets the time.
    """
    if operation not in OPERATIONS:
        raise InputError(f"the operation must be one of {', '.join(OPERATIONS)}, not {operation!r}")
    if not 0 < size < 2**63:
        raise InputError(f"a collective needs a positive number of bytes, not {size}")
    fabric = fabric_of(network, chips)
    if chips == 1:
        return {"direct": Plan(Schedule("direct", ()), 1, (), {}, "nothing")}
    best: dict[str, Plan] = {}
    candidates = (_best_plan(fabric, schedule, size, item) for schedule in schedules(network, operation, chips))
    for plan in sorted(candidates, key=lambda plan: plan.seconds):
        best.setdefault(plan.schedule.algorithm, plan)
    return best


def collective(
    network: Network, operation: str, chips: int, size: float, algorithm: str = "auto", item: float = 0
) -> Plan:
    """The fastest plan, or the fastest of one algorithm."""
    if algorithm not in ("auto", *ALGORITHMS):
        raise InputError(f"the algorithm must be auto or one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    found = plans(network, operation, chips, size, item)
    if algorithm != "auto" and algorithm not in found:
        raise InputError(f"no {algorithm} algorithm fits {chips} chips, which cannot be arranged in rows")
    return next(iter(found.values())) if algorithm == "auto" else found[algorithm]


def speed_of_light(network: Network, operation: str, chips: int, size: float) -> float:
    """The longer of one small message and the bytes that a chip must receive over all its links."""
    if chips == 1:
        return 0.0
    received = size * (chips - 1) / chips * (2 if operation == "allreduce" else 1)
    return max(network.least_latency(chips), received / network.chip_rate(chips))


def uplink_limit(network: Network, chips: int, size: float) -> float:
    """The least time of an all-to-all by the bytes that must leave each switch, which a tapered tree makes large."""
    leaving = (span * size * (1 - span / chips) for span in network.spans)
    return max([0.0, *(load / (tier.links * tier.link_rate) for load, tier in list(zip(leaving, network.tiers))[1:])])


def plot_sizes(
    path: str | os.PathLike[str], title: str, network: Network, operation: str, chips: int, size: float, item: float = 0
) -> None:
    """Each algorithm's time, over sizes that take in `size`."""
    if chips == 1:
        raise InputError("a collective on one chip takes no time, so there is nothing to plot")
    sizes = np.geomspace(min(size, 2**10), max(size, 2**32), 23).tolist()
    found = [plans(network, operation, chips, each, min(item, each)) for each in sizes]
    curves = {name: [best[name].seconds for best in found] for name in found[0]}
    curves["speed of light"] = [speed_of_light(network, operation, chips, each) for each in sizes]
    plot_curves(path, title, "bytes on one chip", "seconds", sizes, curves, "speed of light")
