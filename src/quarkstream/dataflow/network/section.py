"""The [network] section of a machine file."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Annotated

import numpy as np

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.description import Network, Tier, Transport
from quarkstream.dataflow.parameters import Cycles, Size, read_section, unmarked
from quarkstream.errors import InputError

MOST_CHIPS = 2**20
MOST_IN_TRAY = 512
Links = Annotated[int, 1, 2**16]


@dataclass(frozen=True)
class _Section:
    """Each `tier_` list has an entry for each level of switches, lowest first."""

    tier_chips: tuple[Annotated[int, 1, MOST_CHIPS], ...] = ()
    tier_links: tuple[Links, ...] = ()
    tier_link_gigabytes_per_second: tuple[float, ...] = ()
    tier_microseconds: tuple[float, ...] = ()
    planes: int = 1
    cables: tuple[tuple[Annotated[int, 0, MOST_IN_TRAY - 1], ...], ...] = ()
    torus: tuple[Annotated[int, 1, MOST_IN_TRAY], ...] = ()
    cable_link_gigabytes_per_second: float | None = None
    cable_microseconds: float | None = None
    payload_bytes: int = 4096
    header_bytes: Size = 0
    encryption_bytes: Size = 0
    control_bytes: Size = 0
    receiver_driven: bool = False
    rings: bool = False
    adding_switch: bool = False
    adding_microseconds: Cycles = 0
    chunk_microseconds: Cycles = 0
    message_microseconds: Cycles = 0
    launch_microseconds: Cycles = 0
    timeout_microseconds: float = 20
    pause_bytes: int | None = None


def _torus_cables(extents: tuple[int, ...]) -> list[tuple[int, ...]]:
    chips = np.arange(prod(extents)).reshape(extents[::-1])
    cables: list[tuple[int, ...]] = []
    for axis, extent in enumerate(chips.shape):
        pairs = zip(chips.ravel().tolist(), np.roll(chips, -1, axis).ravel().tolist())
        cables += [(a, b, 1 + (extent == 2)) for a, b in pairs if extent > 2 or a < b]
    return cables


def _contradiction(given: _Section) -> str | None:
    lists = given.tier_chips, given.tier_links, given.tier_link_gigabytes_per_second, given.tier_microseconds
    if len(set(map(len, lists))) > 1:
        return "the four tier_ lists must have one entry for each tier"
    if any(upper % lower or upper == lower for lower, upper in zip(given.tier_chips, given.tier_chips[1:])):
        return "each entry of tier_chips must be a larger multiple of the one before"
    if any(links % given.planes for links in given.tier_links):
        return "tier_links must divide evenly between the planes"
    if (given.torus and given.cables) or prod(given.torus) > MOST_IN_TRAY:
        return f"give either cables or a torus, of at most {MOST_IN_TRAY} chips"
    if any(len(cable) != 3 or cable[0] == cable[1] or not cable[2] for cable in given.cables):
        return "each cable is [chip, another chip, number of links]"
    if len({frozenset(cable[:2]) for cable in given.cables}) < len(given.cables):
        return "two cables join the same chips: write them as one, with the sum of their links"
    if (given.cables or given.torus) and not (given.cable_link_gigabytes_per_second and given.cable_microseconds):
        return "cables need cable_link_gigabytes_per_second and cable_microseconds"
    return None


@lru_cache(maxsize=16)
def _read(machine: Machine, variant: str | None) -> Network:
    table = machine.table.get("network", {})
    if isinstance(table, dict):
        table = dict(table)
        variants = unmarked(table.pop("variants", {}))[0]
        known = [name for name in variants if isinstance(variants[name], dict)] if isinstance(variants, dict) else []
        if variant is not None and variant not in known:
            raise InputError(f"{machine.name} has no network variant {variant!r}; it has {', '.join(known) or 'none'}")
        table |= variants[variant] if variant else {}
    given = read_section(_Section, table, machine.file, "network")
    if problem := _contradiction(given):
        raise InputError(f"{machine.file}: [network]: {problem}")
    tiers = zip(given.tier_chips, given.tier_links, given.tier_link_gigabytes_per_second, given.tier_microseconds)
    network = Network(
        tuple(Tier(chips, links, rate * 1e9, latency * 1e-6) for chips, links, rate, latency in tiers),
        given.planes,
        tuple((a, b, links) for a, b, links in given.cables or _torus_cables(given.torus)),
        (given.cable_link_gigabytes_per_second or 0) * 1e9,
        (given.cable_microseconds or 0) * 1e-6,
        Transport(
            given.payload_bytes,
            given.header_bytes,
            given.encryption_bytes,
            given.control_bytes,
            given.receiver_driven,
            given.message_microseconds * 1e-6,
            given.launch_microseconds * 1e-6,
            given.timeout_microseconds * 1e-6,
            given.pause_bytes,
        ),
        chunk_seconds=1e-6 * given.chunk_microseconds,
        adding_seconds=1e-6 * given.adding_microseconds if given.adding_switch else None,
        rings=given.rings,
    )
    if np.isinf(network.hops).any():
        raise InputError(f"{machine.file}: [network]: the cables must connect chips 0 to {network.tray - 1}")
    if network.tiers and network.tiers[0].chips % network.tray:
        raise InputError(f"{machine.file}: [network]: tier_chips must be whole trays of {network.tray} chips")
    return network


def network_of(machine: Machine | str, variant: str | None = None) -> Network:
    """A machine's network, or one of its variants. A file without [network] describes a single chip."""
    return _read(load_machine(machine), variant)
