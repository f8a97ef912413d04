"""Collectives among chips that are not neighbours."""

from dataclasses import replace
from functools import lru_cache
from math import ceil, inf

from quarkstream.dataflow.network.collectives import collective
from quarkstream.dataflow.network.description import Network, Tier


@lru_cache(maxsize=256)
def every(stride: int, network: Network) -> Network:
    """What a group of every `stride`-th chip has of the network, while all other such groups use it too."""
    if stride == 1:
        return network
    if not network.tiers:
        return replace(network, cable_rate=network.cable_rate / stride)
    tiers: list[Tier] = []
    port = inf  # the least rate up to the first tier that joins two of the group
    for span, tier in zip(network.spans, network.tiers):
        rate, below = tier.links * tier.link_rate / min(stride, span), tiers[-1].chips if tiers else 1
        port = rate if tiers else min(port, rate)
        if (chips := ceil(tier.chips / stride / below) * below) > below:
            links = tier.links if tiers else network.tiers[0].links
            tiers.append(Tier(chips, links, port / links, tier.latency))
    return Network(tuple(tiers), network.planes, transport=network.transport)


def exchange(network: Network, operation: str, chips: int, size: float, stride: int = 1, item: float = 0) -> float:
    """Seconds of a collective of `size` bytes on each chip."""
    return collective(every(stride, network), operation, chips, size, item=item).seconds if chips > 1 and size else 0


def send(network: Network, size: float, stride: int, chips: int) -> float:
    """Seconds in which each of `chips` sends to the one `stride` further on, by the slowest link that any crosses."""
    transport = network.transport
    if chips <= network.tray:
        rate = min(links for *_, links in network.cables) * network.cable_rate
        latency = network.cable_latency
    else:
        crossed = [(span, tier) for span, tier in zip(network.spans, network.tiers) if span < chips]
        rate = min(tier.links * tier.link_rate / min(stride, span) for span, tier in crossed)
        latency = crossed[-1][1].latency
    return transport.launch_seconds + transport.trips * latency + transport.wire_bytes(size) / rate
