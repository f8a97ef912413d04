"""Priority flow control (PFC): a full buffer pauses the link that fills it, and so everything queued for that link."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from math import inf
from typing import Any

from quarkstream.dataflow.faults import Deadlock
from quarkstream.dataflow.network.paths import Wire

RESUME = 0.75  # a paused link goes on when its buffer has drained to this share of the limit


class FlowControl:
    """The queues of switches, and the bytes from each wire that wait at its far end.

    `at(time, action, *arguments)` plans an event, `cross` puts a packet on its next wire, and `resume` wakes a port.
    """

    def __init__(
        self, limit: int | None, at: Callable[..., None], cross: Callable[[Any], None], resume: Callable[[Wire], None]
    ) -> None:
        self._limit, self._at, self._cross, self._resume = limit or inf, at, cross, resume
        self._waiting: dict[Wire, deque[tuple[Any, Wire, float]]] = defaultdict(deque)  # packet, from where, since when
        self._planned: set[Wire] = set()  # whose first waiting packet has its turn
        self._held = Counter[Wire]()
        self._full: set[Wire] = set()  # as the far end sees it; the near end learns it a frame's flight later
        self.paused: dict[Wire, float] = {}  # since when
        self.pauses, self.paused_seconds, self.fullest = 0, 0.0, 0

    def pass_on(self, packet: Any, arrived_by: Wire, wire: Wire, now: float) -> None:
        if not self._waiting[wire] and wire.free_at <= now and wire not in self.paused:
            self._cross(packet)
            return
        self.hold(arrived_by, packet.size, now)
        self._waiting[wire].append((packet, arrived_by, now))
        self._plan_turn(wire, now)

    def _plan_turn(self, wire: Wire, now: float) -> None:
        if self._waiting[wire] and wire not in self._planned:
            self._planned.add(wire)
            self._at(max(now, wire.free_at), self._serve, wire, max(now, wire.free_at))

    def _serve(self, wire: Wire, now: float) -> None:
        self._planned.remove(wire)
        if wire not in self.paused:
            packet, arrived_by, since = self._waiting[wire].popleft()
            packet.queued += now - since
            self.release(arrived_by, packet.size, now)
            self._cross(packet)
            self._plan_turn(wire, now)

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
        self._plan_turn(wire, now)
        self._resume(wire)

    def require_none_paused(self) -> None:
        """Call this once nothing moves. Chips that pass packets on can pause each other in a circle."""
        if self.paused:
            raise Deadlock(
                f"{len(self.paused)} links are paused, each until another drains, so their packets never arrive. "
                "Send less at once over several cables, or raise network.pause_bytes"
            )
