"""Keeps what is costly to make."""

import threading
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar

from quarkstream.devices import rehearsal
from quarkstream.devices.device import Device

Item = TypeVar("Item")
_MISSING: Any = object()
_WORKSPACE_SHARE = 1 / 64  # of the free memory


class Memo:
    """Items that are made once, on first use, by whichever thread needs them. Their launches run at once."""

    def __init__(self, device: Device, lock: Any = None) -> None:
        """Memos whose items are made from each other's must share a `lock`."""
        self.device, self.lock = device, lock or threading.RLock()
        self.items: dict[Hashable, Any] = {}  # an item comes after those that it was made from

    def find(self, key: Hashable, default: Any = None) -> Any:
        return self.items.get(key, (rehearsal.scratch() or {}).get((self, key), default))

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        scratch = rehearsal.scratch()
        with self.lock, self.device.immediately() if scratch is None else nullcontext():
            item: Item = self.find(key, _MISSING)
            if item is not _MISSING:
                return item
            item = make()
            if scratch is None:
                self.items[key] = item
            else:
                scratch[self, key] = item
            return item


class Workspaces(threading.local):
    """A thread's latest scratch spaces with their recorded launches, as far as they are small beside the free memory.

    On a small lattice, making them takes as long as a solve.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self._kept: dict[Hashable, tuple[float, Any]] = {}

    def get(self, key: Hashable, size: float, make: Callable[[], Item]) -> Item:
        if rehearsal.scratch() is not None:
            return make()
        kept = self._kept.pop(key, None)
        if kept is None:
            room = _WORKSPACE_SHARE * self.device.free_bytes() - size
            while self._kept and sum(taken for taken, _ in self._kept.values()) > room:
                del self._kept[next(iter(self._kept))]
            kept = size, make()
            if room < 0:
                return kept[1]  # type: ignore[no-any-return]
        self._kept[key] = kept
        return kept[1]  # type: ignore[no-any-return]

    def clear(self) -> None:
        self._kept.clear()
