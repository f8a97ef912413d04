"""This process's place in its job and its share of the machine, from the launcher until MPI has started."""

import os
from collections import Counter

# The variables with a process's rank and with the job's size. Slurm's come late, as mpiexec may run inside srun.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMI_ID", ""),  # mpiexec -pmi-port
    ("PALS_RANKID", ""),
    ("ALPS_APP_PE", ""),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", ""),
)
_LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE")


class Process:
    """What this process may use, to tell the other ranks on its machine."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.cores = set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
        self.groups = _control_groups()


_joined: dict[int, tuple[int, int, int, list[Process]]] = {}  # by pid, as a forked process is no rank


def has_joined(rank: int, size: int, local_rank: int, on_node: list[Process]) -> None:
    """Note what MPI says, which replaces what the launcher said."""
    _joined[os.getpid()] = rank, size, local_rank, on_node
    os.environ["QUARKSTREAM_RANK_PID"] = str(os.getpid())


def _first(*names: str, default: int) -> int:
    # Slurm lists tasks per node as in "4(x2),3".
    settings = (os.environ.get(name, "").replace("(", ",").split(",")[0] for name in names)
    return next((int(setting) for setting in settings if setting.isdecimal()), default)


def _announced() -> tuple[int, int] | None:
    """The rank and the job's size, or 0 for a size that the launcher does not tell."""
    # A rank's own subprocesses inherit its environment, but are no part of the job.
    if os.environ.get("QUARKSTREAM_RANK_PID", str(os.getpid())) != str(os.getpid()):
        return None
    for rank_name, size_name in _LAUNCHERS:
        rank, size = _first(rank_name, default=-1), _first(size_name, default=0)
        if rank_name == "SLURM_PROCID" and "PMIX_RANK" not in os.environ:
            is_shell = rank == 0 and "SLURM_PTY_PORT" in os.environ  # srun --pty gives one task the terminal
            if is_shell or not size:  # a batch script has a rank, but is no step
                continue
        if rank >= 0:
            return rank, size
    return None


def _in_job() -> tuple[int, int] | None:
    if joined := _joined.get(os.getpid()):
        return joined[:2]
    return None if os.environ.get("QUARKSTREAM_ALONE", "0") not in ("", "0") else _announced()


def is_launched() -> bool:
    """Whether there may be other ranks."""
    return (place := _in_job()) is not None and place[1] != 1


def launched_ranks() -> int:
    """The number of processes in this job; or the least there can be, if neither the launcher nor MPI has told."""
    rank, size = _in_job() or (0, 1)
    return size or max(rank + 1, _first(*_LOCAL_SIZES, default=1))


def launched_rank() -> int:
    return (_in_job() or (0, 1))[0]


def place_on_node() -> tuple[int, int]:
    """This process's number among the job's processes on its machine, and how many of them there are."""
    if joined := _joined.get(os.getpid()):
        return joined[2], len(joined[3])
    if not (place := _announced()) or place[1] == 1:
        return 0, 1
    return _first(*_LOCAL_RANKS, default=0), _first(*_LOCAL_SIZES, "SLURM_STEP_TASKS_PER_NODE", default=1)


def on_node() -> list[Process]:
    """The job's processes on this machine. Without MPI, the others are taken to be like this one."""
    joined = _joined.get(os.getpid())
    return joined[3] if joined else [Process()] * place_on_node()[1]


def read_words(path: str) -> list[str]:
    """Those of a file of the kernel's, or none if it has no such file."""
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _control_groups() -> set[str]:
    """The folders of the groups that may limit this process's memory or time, in versions 1 and 2."""
    found = set()
    for line in read_words("/proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if {"", "memory", "cpu"} & set(controllers.split(",")):
            parts = path.split("/")
            found |= {os.path.join("/sys/fs/cgroup", controllers, *parts[: n + 1]) for n in range(len(parts))}
    return {os.path.normpath(folder) for folder in found}


def _quota(group: str) -> float:
    """The cores' worth of time that a container or batch job may take."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    words = [word for name in names for word in read_words(f"{group}/{name}")]
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdecimal() else float("inf")


def share_of_cores() -> int:
    """Each core, and each quota of time, is shared evenly by the ranks that may use it."""
    own, everyone = Process(), on_node()
    if os.getpid() in _joined:
        users = Counter(core for process in everyone for core in process.cores)
        cores = sum(1 / max(users[core], 1) for core in own.cores)
    else:
        cores = min(len(own.cores), (os.cpu_count() or 1) / len(everyone))
    quotas = [_quota(group) / max(sum(group in other.groups for other in everyone), 1) for group in own.groups]
    return max(int(min([cores, *quotas]) + 1e-6), 1)
