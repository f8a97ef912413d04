"""Where a job's sources sit on each configuration."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np

from quarkstream.arguments import show_dims
from quarkstream.errors import InputError
from quarkstream.workflow.job import Job, Source
from quarkstream.workflow.record import Record

Site = tuple[int, int, int, int]
_FIRST_RANDOM_HIT = 2**31


class Position(NamedTuple):
    site: Site
    hit: int  # picks a noise source's noise


def labels(source: Source) -> tuple[Site | int, ...]:
    """What names each position on every configuration: a fixed one's site, and a random one's number."""
    return (*(source.positions or ()), *range(source.random or 0))


def _extents(source: Source, dims: Sequence[int], is_open: bool) -> list[int]:
    """Of the box that random positions are drawn from."""
    return [*([1] * 3 if source.kind == "wall" else map(int, dims[:3])), 1 if is_open else int(dims[3])]


def _open_time(source: Source, dims: Sequence[int]) -> int:
    return source.positions[0][3] if source.positions else int(dims[3]) // 2


def positions(source: Source, record: Record) -> list[Position]:
    """Random ones follow from the seed and the configuration's checksum. More of them leave the first as they are."""
    dims, is_open = record["configurations/dims"], record["configurations/boundary"] == "open"
    extents, drawn = _extents(source, dims, is_open), dict[Site, None]()
    for attempt in count():
        if len(drawn) == min(source.random or 0, prod(extents)):
            break
        digest = sha256(f"{source.seed} {record['configurations/checksum']} {attempt}".encode()).hexdigest()
        x, y, z, t = map(int, np.unravel_index(int(digest, 16) % prod(extents), extents))
        drawn[x, y, z, _open_time(source, dims) if is_open else t] = None
    fixed = [Position(site, hit) for hit, site in enumerate(source.positions or ())]
    return fixed + [Position(site, hit) for hit, site in enumerate(drawn, _FIRST_RANDOM_HIT)]


def check_positions(job: Job, dims: Sequence[int], is_open: bool) -> None:
    for name, source in job.sources.items():
        for site in source.positions or ():
            if any(coordinate >= extent for coordinate, extent in zip(site, dims)):
                raise InputError(f"[sources.{name}]: position {list(site)} lies outside {show_dims(dims)}")
        if (source.random or 0) > (room := prod(_extents(source, dims, is_open))):
            raise InputError(f"[sources.{name}]: random is {source.random}, but there are only {room} positions")
        if is_open:
            _check_open(name, source, dims)
    for name, wanted in (job.three_point or {}).items():
        room = dims[3] - 1 - _open_time(job.sources[wanted.source], dims) if is_open else dims[3]
        if (longest := max(wanted.separations)) >= room:
            where = show_dims(dims) + ", between the source and the open edge" * is_open
            raise InputError(f"[three_point.{name}]: a separation of {longest} does not fit {where}")


def _check_open(name: str, source: Source, dims: Sequence[int]) -> None:
    time = _open_time(source, dims)
    if any(site[3] != time for site in source.positions or ()):
        raise InputError(f"[sources.{name}]: on an open field each time is different, so give each its own source")
    if not 0 < time < dims[3] - 1:
        raise InputError(
            f"[sources.{name}] is on time slice {time}, but quarks on this open field live on 1 to {dims[3] - 2}"
        )
