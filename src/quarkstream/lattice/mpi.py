"""The ranks of an MPI job, and how the job ends when one of them fails."""

import atexit
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

import numpy as np
from threadpoolctl import threadpool_limits

from quarkstream.errors import DeviceError
from quarkstream.lattice.ranks import Messages, Ranks, T
from quarkstream.launcher import Process, has_joined, launched_ranks, share_of_cores

_WORKING, _FINISHED, _FAILED, _RECOVERING = range(4)
_SPIN_SECONDS = 1e-3  # a longer wait sleeps between polls, and leaves the core to ranks that share it
_GRACE_SECONDS = 2  # how long a failed rank waits for the others to fail alike, so that one message serves all
_COPIES = "For independent copies, set QUARKSTREAM_ALONE=1"


class MpiRanks(Ranks):
    """Every collective call opens with a roll call, which a rank that ends or fails also answers. So none hangs."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise DeviceError(f"several ranks need mpi4py and an MPI library ({error}). {_COPIES}") from error
        if launched_ranks() > MPI.COMM_WORLD.size:
            raise DeviceError(
                f"{launched_ranks()} or more processes were launched, but MPI sees {MPI.COMM_WORLD.size}: use the"
                f" mpiexec of the MPI library that mpi4py loads, or srun with --mpi=pmix or --mpi=pmi2. {_COPIES}"
            )
        self._mpi, self._comm = MPI, MPI.COMM_WORLD.Dup()  # apart from the script's own messages
        self.rank, self.size = self._comm.rank, self._comm.size
        node = self._comm.Split_type(MPI.COMM_TYPE_SHARED, self.rank)
        has_joined(self.rank, self.size, node.rank, node.allgather(Process()))
        node.Free()
        threadpool_limits(share_of_cores(), "blas")
        sys.excepthook = self._uncaught
        atexit.register(self._leave)

    def sum(self, array: Any) -> Any:
        total = np.array(array, order="C")
        total = total.astype(np.int64) if total.dtype == bool else total
        self.barrier()
        self._wait([self._comm.Iallreduce(self._mpi.IN_PLACE, total.reshape(-1))])
        return total[()]

    def gather(self, value: T) -> list[T]:
        self.barrier()
        return self._comm.allgather(value)

    def broadcast(self, value: T) -> T:
        self.barrier()
        return self._comm.bcast(value)  # type: ignore[no-any-return]

    def barrier(self) -> None:
        if set(self._roll_call(_WORKING)) != {_WORKING}:
            threading.Event().wait()  # the rank that stopped prints why, and ends the job

    def post(self, outgoing: Messages, incoming: Messages) -> Callable[[], None]:
        requests = [self._comm.Irecv(array, peer) for peer, array in incoming]
        requests += [self._comm.Isend(array, peer) for peer, array in outgoing]

        def wait() -> None:
            self._wait(requests)

        return wait

    def recover(self, error: Exception) -> None:
        self._abort_unless_all(_RECOVERING, 10 * _GRACE_SECONDS, f"error: {error}")

    def fail(self, message: str) -> NoReturn:
        atexit.unregister(self._leave)
        self._abort_unless_all(_FAILED, _GRACE_SECONDS, message)
        messages = self._comm.allgather(message)
        for distinct in dict.fromkeys(messages) if self.is_root else ():
            prefix = f"rank {messages.index(distinct)}: " * (len(set(messages)) > 1)
            print(prefix + distinct, file=sys.stderr, flush=True)
        self._wait([self._comm.Ibarrier()])
        sys.exit(1)

    def _wait(self, requests: list[Any], give_up: Callable[[], bool] = lambda: False) -> bool:
        start = time.monotonic()
        while not self._mpi.Request.Testall(requests):
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            elif give_up():
                return False
            else:
                time.sleep(min(waited / 50, 0.01))
        return True

    def _roll_call(self, state: int, give_up: Callable[[], bool] = lambda: False) -> list[int]:
        """The state of every rank, or nothing after giving up."""
        states = np.full(self.size, state, np.int8)
        answered = self._wait([self._comm.Iallgather(self._mpi.IN_PLACE, states)], give_up)
        return states.tolist() if answered else []

    def _abort_unless_all(self, state: int, seconds: float, message: str) -> None:
        deadline = time.monotonic() + seconds
        if set(self._roll_call(state, lambda: time.monotonic() > deadline)) != {state}:
            self._abort(f"rank {self.rank}: {message}")

    def _abort(self, message: str) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.write(message + "\n")
        sys.stderr.flush()
        time.sleep(0.1)  # the launcher drops what it has not yet forwarded
        self._mpi.COMM_WORLD.Abort(1)

    def _uncaught(self, kind: type[BaseException], error: BaseException, where: TracebackType | None) -> None:
        self.fail("".join(traceback.format_exception(kind, error, where)).rstrip())

    def _leave(self) -> None:
        """A halo that arrives now, or a rank that answers the roll call at work, was counting on this rank."""
        if self._mpi.Is_finalized():
            return
        states = self._roll_call(_FINISHED, self._comm.Iprobe)
        if {_FAILED, _RECOVERING} & set(states):
            threading.Event().wait()
        if set(states) != {_FINISHED}:
            self._abort(f"error: rank {self.rank} ended while other ranks were waiting for it")
