"""How much memory this process may still take."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import psutil

from quarkstream.launcher import Process, on_node, read_words

# For versions 2 and 1 of control groups: the limit's file, and the word for what is in use.
_LIMITS = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))
_NO_LIMIT = 2**62  # version 1 says so by a number near 2^63


def _group_rooms(group: str) -> Iterator[int]:
    """Under the limit of a container or batch job. Cached files count as free, since the kernel drops them."""
    for name, in_use in _LIMITS:
        with suppress(IndexError, ValueError):  # there may be no such file, or the limit may be "max"
            if (limit := int(read_words(f"{group}/{name}")[0])) < _NO_LIMIT:
                words = read_words(f"{group}/memory.stat")
                yield limit - int(words[words.index(in_use) + 1])


def _held(pid: int) -> int:
    with suppress(psutil.Error):
        info = psutil.Process(pid).memory_info()
        return int(info.rss - getattr(info, "shared", 0))
    return 0


def _share(room: int, sharers: Sequence[Process]) -> int:
    """Ranks get equal parts of what is free or already theirs, so it does not matter which of them allocates first."""
    if len(sharers) < 2:
        return room
    pooled = room + sum(_held(process.pid) for process in sharers)
    return min(pooled // len(sharers) - _held(os.getpid()), room)


def available_memory() -> int:
    everyone, process = on_node(), psutil.Process()
    rooms = [_share(psutil.virtual_memory().available, everyone)]
    for group in Process().groups:
        sharers = [other for other in everyone if group in other.groups]
        rooms += [_share(room, sharers) for room in _group_rooms(group)]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(limit - process.memory_info().vms)
    return int(max(min(rooms), 0))
