"""Moves arrays from GPU to GPU by NCCL, where that works."""

import ctypes
import os
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from quarkstream.devices.device import Device, Step
from quarkstream.devices.steps import collective
from quarkstream.errors import DeviceError
from quarkstream.lattice.ranks import Messages, Ranks
from quarkstream.lattice.transport import Transport, share_cards

_START_SECONDS = 120
_WAITING, _READY = "waiting", "ready"


class NcclTransport(Transport):
    """The host waits for nothing, so CUDA graphs hold these steps too. It starts on all ranks, or raises on all."""

    name = "NCCL"

    def __init__(self, ranks: Ranks, device: Device) -> None:
        super().__init__(ranks, device)
        self._nccl, self._stream = _cuda(device).nccl, _cuda(device).Stream(non_blocking=True, priority=-5)
        self._comm: Any = None
        self._state, address = _WAITING, None
        try:
            address = self._nccl.get_unique_id() if ranks.is_root else None
        except RuntimeError as error:
            self._state = str(error)
        if address := ranks.broadcast(address):
            # NCCL waits for ever for a rank that has failed, so the ranks keep in touch beside it.
            threading.Thread(target=self._connect, args=(address,), daemon=True).start()
        self._wait_for_all()

    def _connect(self, address: Any) -> None:
        """NCCL opens its connections on first use, so only a trial shows that they work."""
        rank, size = self.ranks.rank, self.ranks.size
        try:
            sent, received = (self.device.asarray(np.full(1, value)) for value in (1.0, 0.0))  # on this rank's card
            self._comm = self._nccl.NcclCommunicator(size, address, rank)
            # Destroying a communicator waits for every graph that uses it, which at exit is for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._comm))
            for step in self.exchange([((rank + 1) % size, sent)], [((rank - 1) % size, received)]):
                step()
            self._add_up([received])
            self._state = _READY if self.device.to_host(received)[0] == size else "a trial sum was wrong"
        except Exception as error:
            self._state = str(error)

    def _wait_for_all(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            is_late = self._state == _WAITING and time.monotonic() > deadline
            states = self.ranks.gather(f"no answer in {_START_SECONDS} s" if is_late else self._state)
            if set(states) == {_READY}:
                return
            for rank, state in enumerate(states):
                if state not in (_WAITING, _READY):
                    threading.Thread(target=self._abort, daemon=True).start()
                    raise DeviceError(f"NCCL could not start on rank {rank} ({state})")
            time.sleep(0.01)

    def _abort(self) -> None:
        """This ends a trial's kernel that is waiting for a failed rank."""
        with suppress(RuntimeError):
            if self._comm:
                self._comm.abort()

    def exchange(self, outgoing: Messages, incoming: Messages) -> tuple[Step, Step]:
        def start() -> None:
            self._order(self._current(), self._stream)
            self._nccl.groupStart()
            for call, messages in ((self._comm.send, outgoing), (self._comm.recv, incoming)):
                for peer, array in messages:
                    call(self.device.pointer(array), array.nbytes, self._nccl.NCCL_UINT8, peer, self._stream.ptr)
            self._nccl.groupEnd()

        return collective(start), collective(lambda: self._order(self._stream, self._current()))

    def total(self, arrays: Sequence[Any]) -> Step:
        def step() -> None:
            if not self._current().is_capturing():
                self.ranks.barrier()  # NCCL would not notice that a rank has ended
            self._add_up(arrays)

        return collective(step)

    def _add_up(self, arrays: Sequence[Any]) -> None:
        stream, nccl = self._current(), self._nccl
        nccl.groupStart()
        for array in arrays:
            kind = nccl.NCCL_FLOAT64 if array.dtype == np.float64 else nccl.NCCL_FLOAT32
            pointer = self.device.pointer(array)
            self._comm.allReduce(pointer, pointer, array.size, kind, nccl.NCCL_SUM, stream.ptr)
        nccl.groupEnd()

    def _current(self) -> Any:
        return _cuda(self.device).get_current_stream()

    def _order(self, first: Any, then: Any) -> None:
        event = _cuda(self.device).Event(disable_timing=True)
        event.record(first)
        then.wait_event(event)


def _cuda(device: Device) -> Any:
    return device.xp.cuda


def _card(device: Device) -> tuple[str, str] | None:
    """The host and the slot by which NCCL knows the device, if it is a GPU that NCCL can drive."""
    if device.xp is np:
        return None
    from cupy.cuda import nccl

    host = os.environ.get("NCCL_HOSTID") or socket.gethostname()
    return (host, _cuda(device).Device().pci_bus_id) if nccl.available else None


@cache
def best_transport(ranks: Ranks, device: Device) -> Transport:
    """NCCL if every rank has a GPU of its own and it starts, else MPI."""
    share_cards(ranks, device)
    cards = ranks.gather(_card(device))
    if all(cards) and len(set(cards)) == len(cards):
        try:
            return NcclTransport(ranks, device)
        except DeviceError as error:
            if ranks.is_root:
                print(f"warning: {error}, so messages go by MPI, which is slower", file=sys.stderr)
    return Transport(ranks, device)
