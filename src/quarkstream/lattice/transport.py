"""Moves device arrays between ranks, in steps that a program can record."""

import socket
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quarkstream.devices.device import Device, Step
from quarkstream.devices.steps import on_host
from quarkstream.lattice.ranks import Messages, Ranks


def share_cards(ranks: Ranks, device: Device) -> None:
    """Ranks on one card divide its memory from now on. All ranks call this together."""
    cards = ranks.gather(own := (socket.gethostname(), device.slot))
    if device.slot:
        device.sharers = max(cards.count(own), device.sharers)


class Transport:
    """By MPI, through the host's memory."""

    name = "MPI"

    def __init__(self, ranks: Ranks, device: Device) -> None:
        self.ranks, self.device = ranks, device
        self._space = [device.empty(0, np.uint8)] * 2

    def space(self, outgoing: int, incoming: int) -> list[Any]:
        """Bytes to send from and to receive into. All exchanges share them, since each ends before the next starts."""
        sizes = (max(outgoing, 16), max(incoming, 16))
        self._space = [a if len(a) >= n else self.device.empty(n, np.uint8) for a, n in zip(self._space, sizes)]
        return self._space

    def exchange(self, outgoing: Messages, incoming: Messages) -> tuple[Step, Step]:
        """Steps that start the messages and that wait for them. Launches between the two run meanwhile."""
        device, in_place = self.device, self.device.xp is np
        pending: list[tuple[Callable[[], None], Messages, Messages]] = []

        def start() -> None:
            sent = [(peer, device.to_host(array)) for peer, array in outgoing]
            landing = incoming if in_place else [(peer, np.empty(a.shape, a.dtype)) for peer, a in incoming]
            pending.append((self.ranks.post(sent, landing), sent, landing))

        def finish() -> None:
            wait, _, landing = pending.pop()
            wait()
            for (_, target), (_, arrived) in () if in_place else zip(incoming, landing):
                target.set(arrived)

        return on_host(start), on_host(finish)

    def total(self, arrays: Sequence[Any]) -> Step:
        """A step that replaces each flat array of reals by its sum over the ranks."""

        def step() -> None:
            totals = self.ranks.sum(np.concatenate([self.device.to_host(array) for array in arrays]))
            for array, values in zip(arrays, np.split(totals, np.cumsum([len(array) for array in arrays]))):
                array[...] = self.device.asarray(values)

        return on_host(step)
