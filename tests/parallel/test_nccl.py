"""Every feature over real NCCL, between ranks that share one card. Run it without xdist: it fills the cores itself."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from features import FEATURES
from mpi_jobs import MPIEXEC, TESTS, launch

from quarkstream.launcher import share_of_cores

pytest.importorskip("mpi4py")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")]
PROGRAM = TESTS / "nccl_job.py"
# NCCL accepts two ranks on a card if it takes them for different hosts, which then talk through sockets.
SOCKETS = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0", "NCCL_DEBUG": "WARN"}
SOCKETS |= dict.fromkeys(("NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE"), "1")


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    """With the results and logs of the selected tests. The jobs of each size run side by side."""
    folder = tmp_path_factory.mktemp("nccl")
    chosen = [item.callspec.params for item in request.session.items if item.module is request.module]

    def prepare(name):
        with open(folder / f"{name}.log", "w") as log:
            subprocess.run([sys.executable, PROGRAM, "prepare", folder, name], stderr=log, timeout=300)

    def compare(ranks, names):
        while names := [name for name in names if not (folder / f"{name}.{ranks}.result").exists()]:
            job = launch(ranks, PROGRAM, "compare", folder, *names, **SOCKETS)
            if failed := [name for name in names if not (folder / f"{name}.{ranks}.result").exists()][:1]:
                (folder / f"{failed[0]}.{ranks}.result").write_text(f"failed\n{job.stdout}{job.stderr}")
            elif job.returncode:
                pytest.fail(f"{ranks} ranks did not end cleanly:\n{job.stdout}{job.stderr}")

    with ThreadPoolExecutor(max(share_of_cores(), 3)) as pool:
        names = [name for name in reversed(FEATURES) if any(test["name"] == name for test in chosen)]
        list(pool.map(prepare, names))  # the solvers, which take longest, start first
        jobs = {ranks: [test["name"] for test in chosen if test["ranks"] == ranks] for ranks in (2, 3, 4)}
        list(pool.map(compare, jobs, jobs.values()))
    return folder


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("name", sorted(FEATURES, key=lambda name: name != "multishift"))
def test_ranks_over_nccl_agree_with_one(folder, name, ranks):
    report = (folder / f"{name}.{ranks}.result").read_text()
    assert report.startswith("NCCL"), report + (folder / f"{name}.log").read_text()
    assert float(report.split()[1]) < 1e-10
