"""NCCL and CUDA graphs for ranks that are threads on the CPU. It enforces NCCL's rule that ranks capture together."""

import ctypes
import queue
import threading
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import threaded

from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.steps import captured_when_worthwhile


class _Rank(threading.local):
    graph = None  # the number of the one that is running, among those that hold messages
    graphs = 0


_rank = _Rank()


class GraphingCpu(CpuDevice):
    """It captures programs when a GPU would."""

    def __init__(self):
        super().__init__()
        self.lanes = self.tile = 4  # so that, as on a GPU, a box of four slices has an interior to launch

    def fuse(self, steps):
        def capture(step):
            _rank.graphs += (is_shared := any(hasattr(step, "is_collective") for step in steps))
            number = _rank.graphs if is_shared else 0

            def launch():
                _rank.graph = number
                step()
                _rank.graph = None

            return launch

        return captured_when_worthwhile(steps, super().fuse(steps), capture)


class _Stream:
    ptr = 0

    def __init__(self, **_):
        self.record = self.wait_event = lambda _: None

    def is_capturing(self):
        return _rank.graph is not None


class MockCuda:
    """Stands for `cupy.cuda`. Rank `broken` cannot start its communicator."""

    Stream = Event = get_current_stream = _Stream
    NCCL_UINT8, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_SUM = np.uint8, np.float32, np.float64, None

    def __init__(self, broken=None):
        self.nccl, self.broken, self.counts = self, broken, Counter()
        self.groupStart = self.groupEnd = lambda: None
        self._mail, self._lock = defaultdict(queue.SimpleQueue), threading.Lock()

    def get_unique_id(self):
        return b"address"

    def _box(self, source, target):
        with self._lock:
            return self._mail[source, target]

    def _take(self, source, target):
        has_turn = not threading.current_thread().daemon
        if has_turn:
            threaded.TURN.release()
        try:
            graph, data = self._box(source, target).get(timeout=threaded.PATIENCE)
        finally:
            if has_turn:
                threaded.TURN.acquire()
        assert graph == _rank.graph, f"rank {source} is in graph {graph}, and rank {target} in {_rank.graph}"
        self.counts["direct" if graph is None else "in graphs"] += 1
        return data

    def NcclCommunicator(self, size, _, rank):
        if rank == self.broken:
            raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")

        def send(pointer, count, kind, peer, _=0):
            self._box(rank, peer).put((_rank.graph, ctypes.string_at(pointer, count * kind().itemsize)))

        def recv(pointer, count, _kind, peer, _):
            data = self._take(peer, rank)
            assert len(data) == count
            ctypes.memmove(pointer, data, count)

        def all_reduce(source, target, count, kind, *_):
            for peer in range(size):
                send(source, count, kind, peer)
            total = sum(np.frombuffer(self._take(peer, rank), kind) for peer in range(size))
            ctypes.memmove(target, total.tobytes(), total.nbytes)

        def abort():
            for peer in range(size):
                self._box(peer, rank).put(("aborted", b""))

        return SimpleNamespace(send=send, recv=recv, allReduce=all_reduce, abort=abort)
