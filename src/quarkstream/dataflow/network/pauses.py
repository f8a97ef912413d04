"""Priority flow control (PFC): a full buffer pauses the link that fills it, and so everything queued for that link."""

from collections import Counter
from collections.abc import Callable
from math import inf

from quarkstream.dataflow.faults import Deadlock
from quarkstream.dataflow.network.paths import Wire

RESUME = 0.75  # a paused link goes on when its buffer has drained to this share of the limit


class FlowControl:
    """Counts the bytes from each wire that wait at its far end. `at(time, action, *arguments)` plans an event."""

    def __init__(self, limit: int | None, at: Callable[..., None], resume: Callable[[Wire], None]) -> None:
        self._limit, self._at, self._resume = limit or inf, at, resume
        self._held = Counter[Wire]()
        self._full: set[Wire] = set()  # as the far end sees it; the near end learns it a frame's flight later
        self.paused: dict[Wire, float] = {}  # since when
        self.pauses, self.paused_seconds, self.fullest = 0, 0.0, 0

    def hold(self, wire: Wire, size: int, now: float) -> None:
        held = self._held[wire] = self._held[wire] + size
        if held > self.fullest:
            self.fullest = held
        if held > self._limit and wire not in self._full:
            self._full.add(wire)
            self.pauses += 1
            self._at(now + wire.delay, self.paused.__setitem__, wire, now + wire.delay)

    def release(self, wire: Wire, size: int, now: float) -> None:
        self._held[wire] -= size
        if wire in self._full and self._held[wire] <= RESUME * self._limit:
            self._full.remove(wire)
            self._at(now + wire.delay, self._go_on, wire, now + wire.delay)

    def _go_on(self, wire: Wire, now: float) -> None:
        self.paused_seconds += now - self.paused.pop(wire)
        self._resume(wire)

    def require_none_paused(self) -> None:
        """Call this once nothing moves. Chips that pass packets on can pause each other in a circle."""
        if self.paused:
            raise Deadlock(
                f"{len(self.paused)} links are paused, each until another drains, so their packets never arrive. "
                "Send less at once over several cables, or raise network.pause_bytes"
            )
