"""How much memory this process may still take."""

from contextlib import suppress
from pathlib import Path

import psutil

# For versions 2 and 1 of control groups: the controller's name, its limit's file, and its word for what is in use.
_CONTROLLERS = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))


def _control_group_room() -> list[int]:
    """Under each limit of a container or batch job. Cached files count as free, since the kernel drops them."""
    rooms = []
    for controller, limit_file, in_use in _CONTROLLERS:
        with suppress(OSError, KeyError):
            paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
            own = Path(f"/sys/fs/cgroup/{controller}/{paths[controller]}")
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                    limit = int((group / limit_file).read_text())
                    used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                    rooms.append(limit - int(used[in_use]))
    return rooms


def available_memory() -> int:
    rooms, process = [psutil.virtual_memory().available, *_control_group_room()], psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(limit - process.memory_info().vms)
    return int(max(min(rooms), 0))
