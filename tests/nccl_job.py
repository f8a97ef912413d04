"""The two programs of parallel/test_nccl.py: `prepare FOLDER NAME`, and under mpiexec `compare FOLDER NAME...`."""

import faulthandler
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from features import DIMS, compute
from oracle import error
from threaded import on_ranks

import quarkstream as qs

DEVICE = os.environ.get("QUARKSTREAM_TEST_DEVICE", "cuda")
STALL_SECONDS = 15  # after this long without a sign of life, a rank prints its stack and ends
PREPARING_SECONDS = 35  # what is not compiled by then is left to the jobs


def scratch(folder, *labels):
    path = folder / "-".join(map(str, labels))
    path.mkdir(exist_ok=True)
    return path


def prepare(folder, name):
    """One rank's result. Ranks that are threads then compile the split kernels, for which no job has to wait."""
    deadline = time.monotonic() + PREPARING_SECONDS
    np.save(folder / f"{name}.npy", compute(name, scratch(folder, name), DEVICE))
    signal.alarm(max(int(deadline - time.monotonic()), 1))
    on_ranks(3, lambda: compute(name, scratch(folder, name, "threads"), DEVICE))


def watched(wait):
    """Whenever a wait for the other ranks or for the card ends, the job is alive."""

    def call(*arguments):
        result = wait(*arguments)
        faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
        return result

    return call


def compare(folder, *names):
    ranks = qs.world()
    os.environ["NCCL_HOSTID"] = f"host-of-rank-{ranks.rank}"
    faulthandler.dump_traceback_later(4 * STALL_SECONDS, exit=True)
    transport = qs.Lattice(DIMS, DEVICE).halos.transport.name
    device = qs.get_device(DEVICE)
    ranks.barrier, device.to_host = watched(ranks.barrier), watched(device.to_host)
    device.synchronize = watched(device.synchronize)
    for name in names:
        ranks.barrier()
        started = time.monotonic()
        results = ranks.gather(compute(name, scratch(folder, name, ranks.size), DEVICE))
        if ranks.is_root:
            difference = np.max([error(result, np.load(folder / f"{name}.npy")) for result in results])
            report = f"{transport} {difference:.1e} {time.monotonic() - started:.1f}s\n"
            (folder / f"{name}.{ranks.size}.result").write_text(report)


if __name__ == "__main__":
    {"prepare": prepare, "compare": compare}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
