"""Ranks as threads that run one at a time, in a fixed order, so that what they write together is reproducible."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from quarkstream.dataflow import Deadlock

T = TypeVar("T")


class _Abandoned(BaseException):
    """Unwinds a rank after another has failed."""


class Turns:
    def __init__(self, count: int) -> None:
        self._turn = [threading.Semaphore(0) for _ in range(count)]
        self._brought: list[Any] = []
        self._occasion, self._outcome = "", None
        self._failure: BaseException | None = None

    def meet(self, rank: int, occasion: str, brought: Any, together: Callable[[list[Any]], T]) -> T:
        """Wait for all ranks. The last one calls `together` on what each has brought, and all get its result."""
        if rank == 0:
            self._occasion, self._brought = occasion, []
        elif occasion != self._occasion:
            raise Deadlock(f"chip 0 has reached {self._occasion}, but chip {rank} {occasion}")
        self._brought.append(brought)
        if rank == len(self._turn) - 1:
            self._outcome = together(self._brought)  # type: ignore[assignment]
        self._pass_on(rank)
        self._wait(rank)
        return self._outcome  # type: ignore[return-value]

    def _pass_on(self, rank: int) -> None:
        self._turn[(rank + 1) % len(self._turn)].release()

    def _wait(self, rank: int) -> None:
        if self._failure is None:
            self._turn[rank].acquire()
        if self._failure is not None:
            raise _Abandoned

    def run(self, work: Callable[[int], T]) -> list[T]:
        """Rank 0 is the calling thread, which reports progress and is interrupted."""
        results: dict[int, T] = {}

        def take_turns(rank: int) -> None:
            try:
                self._wait(rank)
                results[rank] = work(rank)
                self._pass_on(rank)
            except BaseException as error:
                self._failure = self._failure or error
                for turn in self._turn:
                    turn.release()

        threads = [threading.Thread(target=take_turns, args=(r,), daemon=True) for r in range(1, len(self._turn))]
        for thread in threads:
            thread.start()
        self._turn[0].release()
        take_turns(0)
        for thread in threads:
            thread.join()
        if self._failure is not None:
            raise self._failure
        return [results[rank] for rank in range(len(self._turn))]
