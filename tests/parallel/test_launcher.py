"""A rank's place in its job, and its share of the machine."""

import os
from types import SimpleNamespace

import psutil
import pytest

from quarkstream import launcher
from quarkstream.devices import registry
from quarkstream.devices.cpu import limits

SRUN = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=4(x2)"
ALONE = (False, 1, 0, (0, 1))


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=5", (True, 8, 5, (0, 1))),
        (SRUN, (True, 8, 5, (1, 4))),
        (f"{SRUN} PMIX_RANK=5", (True, 8, 5, (1, 4))),
        (f"{SRUN} QUARKSTREAM_ALONE=1", (False, 1, 0, (1, 4))),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", ALONE),  # a batch script
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1", ALONE),  # an interactive shell
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMI_ID=2 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4", (True, 4, 2, (2, 4))),
        ("PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1", (True, 1, 0, (0, 1))),  # only MPI knows the size
        ("PMI_SIZE=1 PMI_RANK=0", ALONE),
        ("PMI_SIZE=8 PMI_RANK=5 QUARKSTREAM_RANK_PID=0", ALONE),  # a rank's subprocess
    ],
)
def test_launchers(monkeypatch, environment, expected):
    for assignment in environment.split():
        monkeypatch.setenv(*assignment.split("="))
    found = launcher.is_launched(), launcher.launched_ranks(), launcher.launched_rank(), launcher.place_on_node()
    assert found == expected


@pytest.fixture
def join(monkeypatch):
    """Makes this process the first of ranks on a 128-core machine that have these cores and control groups."""

    def join(all_cores, groups=()):
        everyone = [
            SimpleNamespace(pid=os.getpid() + rank, cores=set(cores), groups=set(map(str, groups)))
            for rank, cores in enumerate(all_cores)
        ]
        monkeypatch.setattr(os, "cpu_count", lambda: 128)
        monkeypatch.setattr(launcher, "_joined", {os.getpid(): (0, len(everyone), 0, everyone)})
        for module in (launcher, limits):
            monkeypatch.setattr(module, "Process", lambda: everyone[0])

    return join


@pytest.mark.parametrize(
    ("all_cores", "share"),
    [
        ([range(12)] * 3, 4),  # an allocation of 12
        ([range(8), range(8, 16)], 8),  # each is bound
        ([range(64), range(64), range(64, 128)], 32),  # bound to sockets
        ([range(2)] * 4, 1),
    ],
)
def test_ranks_share_the_cores_of_their_allocation(join, all_cores, share):
    join(all_cores)
    assert launcher.share_of_cores() == share


@pytest.mark.parametrize(
    ("files", "share"),
    [
        ({"cpu.max": "600000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.cfs_quota_us": "400000", "cpu.cfs_period_us": "100000"}, 2),
        ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_ranks_share_a_quota_of_time(join, tmp_path, files, share):
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    join([range(128)] * 2, [tmp_path])
    assert launcher.share_of_cores() == share


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("others_hold", [100, 900])
def test_a_ranks_memory_does_not_depend_on_who_allocates_first(join, monkeypatch, tmp_path, limited, others_hold):
    held, total = 100 + 3 * others_hold, 4000
    (tmp_path / "memory.max").write_text(f"{total if limited else 'max'}\n")
    (tmp_path / "memory.stat").write_text(f"anon {held}\nfile 500\n")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**6 if limited else total - held))
    monkeypatch.setattr(limits, "_held", lambda pid: 100 if pid == os.getpid() else others_hold)
    join([range(4)] * 4, [tmp_path])
    assert limits.available_memory() == total // 4 - 100


def test_a_rank_opens_only_its_own_card(monkeypatch):
    cupy, opened, choose = pytest.importorskip("cupy"), [], registry._open.__wrapped__
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 4)
    monkeypatch.setattr(registry, "place_on_node", lambda: (6, 8))
    monkeypatch.setattr(registry, "_open", opened.append)
    choose("cuda")
    assert opened == ["cuda:2"]
